package edgeser;

import java.io.Closeable;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/**
 * Splits 16 kHz mono PCM into utterances, and returns one {@link Result} for each.
 *
 * <p>Any thread may call any method. The model runs on the calling thread, so do not feed a stream
 * on the main thread. {@link #close} releases the native memory.
 */
public final class SegmentStream implements Closeable {
    public static final int SAMPLE_RATE = 16000;
    public static final double DEFAULT_PAUSE_SECONDS = 0.4;
    public static final double DEFAULT_SPEECH_THRESHOLD = 0.5;
    public static final double DEFAULT_MAX_SEGMENT_SECONDS = 30;

    /** The labels of the model that is compiled into the library. */
    public static final List<String> LABELS;

    static {
        System.loadLibrary("edgeser_jni");
        List<String> labels = new ArrayList<>();
        byte[] label;
        while ((label = nativeGetLabel(labels.size())) != null) {
            labels.add(new String(label, StandardCharsets.UTF_8));
        }
        LABELS = Collections.unmodifiableList(labels);
    }

    private long address; // 0 after close().
    private List<Result> results;

    /** Opens a stream with the default options. {@code sampleRate} must be 16000. */
    public SegmentStream(int sampleRate) {
        this(sampleRate, DEFAULT_PAUSE_SECONDS, DEFAULT_SPEECH_THRESHOLD,
                DEFAULT_MAX_SEGMENT_SECONDS);
    }

    /**
     * @param sampleRate the rate of the input audio in Hz, which must be 16000
     * @param pauseSeconds the duration without speech that ends a segment
     * @param speechThreshold the voice activity score above which a hop is speech
     * @param maxSegmentSeconds the length at which speech without a pause is split
     * @throws IllegalArgumentException if a value is out of range
     */
    public SegmentStream(
            int sampleRate, double pauseSeconds, double speechThreshold, double maxSegmentSeconds) {
        try {
            address = nativeOpen(sampleRate, pauseSeconds, speechThreshold, maxSegmentSeconds);
        } catch (IllegalArgumentException error) {
            throw new IllegalArgumentException(error.getMessage() + " (got sampleRate=" + sampleRate
                    + ", pauseSeconds=" + pauseSeconds + ", speechThreshold=" + speechThreshold
                    + ", maxSegmentSeconds=" + maxSegmentSeconds + ")");
        }
    }

    /** Appends all of {@code samples}, and returns the segments that ended. */
    public List<Result> feed(short[] samples) {
        return feed(samples, 0, samples.length);
    }

    /** Appends {@code count} samples from {@code offset}, and returns the segments that ended. */
    public synchronized List<Result> feed(short[] samples, int offset, int count) {
        checkOpen();
        if (offset < 0 || count < 0 || count > samples.length - offset) {
            throw new IndexOutOfBoundsException("offset=" + offset + " and count=" + count
                    + " must select a range of the " + samples.length + " samples");
        }
        results = new ArrayList<>();
        nativeFeed(address, samples, offset, count);
        return results;
    }

    /** Ends the current utterance, and returns its result, if any. Timestamps continue. */
    public synchronized List<Result> flush() {
        checkOpen();
        results = new ArrayList<>();
        nativeFlush(address);
        return results;
    }

    /** Releases the stream, and discards an unfinished utterance. Further calls have no effect. */
    @Override
    public synchronized void close() {
        if (address != 0) {
            nativeClose(address);
            address = 0;
        }
    }

    private void checkOpen() {
        if (address == 0) {
            throw new IllegalStateException("the stream is closed; open a new SegmentStream");
        }
    }

    /** Called from native code, during nativeFeed and nativeFlush. */
    private void addResult(float[] probabilities, int emotionCount, double confidence,
            double speechSeconds, double startSeconds, double endSeconds) {
        results.add(new Result(LABELS, probabilities, emotionCount, confidence, speechSeconds,
                startSeconds, endSeconds));
    }

    private static native byte[] nativeGetLabel(int index);

    private static native long nativeOpen(
            int sampleRate, double pauseSeconds, double speechThreshold, double maxSegmentSeconds);

    private native void nativeFeed(long address, short[] samples, int offset, int count);

    private native void nativeFlush(long address);

    private static native void nativeClose(long address);
}
