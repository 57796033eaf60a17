import edgeser.Result;
import edgeser.SegmentStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.List;
import java.util.Scanner;

/** The protocol of segments_check.c over the Java API, and then checks of misuse. Needs -ea. */
public final class SegmentsCheck {
    private static short[] pcm;

    public static void main(String[] args) throws Exception {
        byte[] bytes = Files.readAllBytes(Paths.get(args[0]));
        pcm = new short[bytes.length / 2];
        ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN).asShortBuffer().get(pcm);
        Scanner input = new Scanner(System.in);
        for (int caseIndex = 0; input.hasNextLine(); caseIndex++) {
            for (Result result : runCase(input.nextLine().split(" "))) {
                printSegment(caseIndex, result);
            }
        }
        testInvalidArguments();
        testCloseDuringFeed();
    }

    private static List<Result> runCase(String[] fields) {
        List<Result> results = new ArrayList<>();
        try (SegmentStream stream = new SegmentStream(16000, Double.parseDouble(fields[0]),
                Double.parseDouble(fields[1]), Double.parseDouble(fields[2]))) {
            int chunkSize = Integer.parseInt(fields[3]);
            for (int position = 0, index = 4; index < fields.length; index++) {
                int end = Integer.parseInt(fields[index]);
                while (position < end) {
                    int count = Math.min(chunkSize, end - position);
                    results.addAll(stream.feed(pcm, position, count));
                    position += count;
                }
                results.addAll(stream.flush());
            }
        }
        return results;
    }

    private static void printSegment(int caseIndex, Result result) {
        assert new ArrayList<>(result.probabilities.keySet()).equals(SegmentStream.LABELS);
        assert result.top.equals(result.emotions.get(0));
        System.out.print(caseIndex + " " + result.startSeconds + " " + result.endSeconds + " "
                + result.speechSeconds + " " + result.confidence);
        for (String label : SegmentStream.LABELS) {
            float probability = result.probabilities.get(label);
            assert probability <= result.probabilities.get(result.top);
            boolean isAboveChance = probability > 1.0 / SegmentStream.LABELS.size();
            assert result.emotions.contains(label) == isAboveChance;
            System.out.print(" " + probability);
        }
        System.out.println();
    }

    private static void assertThrows(Class<?> expectedType, String expectedText, Runnable action) {
        try {
            action.run();
        } catch (RuntimeException error) {
            assert error.getClass() == expectedType : error;
            assert error.toString().contains(expectedText) : error;
            return;
        }
        throw new AssertionError("expected " + expectedType + ": " + expectedText);
    }

    private static void testInvalidArguments() {
        Class<?> invalid = IllegalArgumentException.class;
        assertThrows(invalid, "sampleRate=44100", () -> new SegmentStream(44100));
        assertThrows(invalid, "pause_s must", () -> new SegmentStream(16000, Double.NaN, 0.5, 30));
        assertThrows(invalid, "threshold must", () -> new SegmentStream(16000, 0.5, 1, 30));
        assertThrows(invalid, "max_segment_s must", () -> new SegmentStream(16000, 0.5, 0.5, -1));

        SegmentStream stream = new SegmentStream(16000);
        int[][] ranges = {{-1, 1}, {0, -1}, {0, 11}, {11, 0}, {5, Integer.MAX_VALUE}};
        for (int[] range : ranges) {
            assertThrows(IndexOutOfBoundsException.class, "offset=" + range[0],
                    () -> stream.feed(new short[10], range[0], range[1]));
        }
        assertThrows(NullPointerException.class, "", () -> stream.feed(null, 0, 0));
        assert stream.feed(new short[0]).isEmpty() && stream.flush().isEmpty();
        stream.close();
        stream.close();
        assertThrows(IllegalStateException.class, "closed", () -> stream.feed(pcm));
        assertThrows(IllegalStateException.class, "closed", stream::flush);
    }

    private static void testCloseDuringFeed() {
        SegmentStream stream = new SegmentStream(16000);
        new Thread(stream::close).start();
        assertThrows(IllegalStateException.class, "closed", () -> {
            while (true) {
                stream.feed(pcm, 0, 8000);
                Thread.yield();
            }
        });
    }
}
