package edgeser;

import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/** How one utterance sounds. Instances are immutable. */
public final class Result {
    /** The expected fraction of listeners who perceive each emotion, in the model's label order. */
    public final Map<String, Float> probabilities;
    /** The labels with a probability above 1 / label count, most probable first. */
    public final List<String> emotions;
    /** The most probable label. */
    public final String top;
    /** The estimated probability that {@link #top} is correct. */
    public final double confidence;
    /** The duration of the speech in the segment. */
    public final double speechSeconds;
    /** The start of the segment, from the stream's first sample. */
    public final double startSeconds;
    /** The end of the segment, from the stream's first sample. */
    public final double endSeconds;

    Result(List<String> labels, float[] values, int emotionCount, double confidence,
            double speechSeconds, double startSeconds, double endSeconds) {
        Map<String, Float> labelProbabilities = new LinkedHashMap<>();
        for (int index = 0; index < values.length; index++) {
            labelProbabilities.put(labels.get(index), values[index]);
        }
        probabilities = Collections.unmodifiableMap(labelProbabilities);
        List<String> rankedLabels = new ArrayList<>(labels);
        Collections.sort(rankedLabels, new Comparator<String>() {
            @Override
            public int compare(String left, String right) {
                return probabilities.get(right).compareTo(probabilities.get(left));
            }
        });
        emotions = Collections.unmodifiableList(rankedLabels.subList(0, emotionCount));
        top = rankedLabels.get(0);
        this.confidence = confidence;
        this.speechSeconds = speechSeconds;
        this.startSeconds = startSeconds;
        this.endSeconds = endSeconds;
    }

    @Override
    public String toString() {
        return String.format(Locale.ROOT, "%.2f-%.2f s: %s (confidence %.2f)", startSeconds,
                endSeconds, top, confidence);
    }
}
