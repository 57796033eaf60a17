package edgeser.demo;

import android.media.AudioFormat;
import android.media.AudioRecord;
import android.media.MediaRecorder;
import edgeser.Result;
import edgeser.SegmentStream;
import java.util.List;

/** Feeds the microphone to a SegmentStream until the thread is interrupted. */
final class MicrophoneThread extends Thread {
    /** Its methods are called on the microphone thread. */
    interface Listener {
        void onResults(List<Result> results);

        /** {@code errorMessage} is null after an interrupt. */
        void onStopped(String errorMessage);
    }

    private static final int CHUNK_SAMPLES = SegmentStream.SAMPLE_RATE / 10;
    private static final int BUFFER_BYTES = SegmentStream.SAMPLE_RATE * Short.SIZE / Byte.SIZE;

    private final Listener listener;

    MicrophoneThread(Listener listener) {
        super("edgeser-microphone");
        this.listener = listener;
    }

    @Override
    public void run() {
        String errorMessage = null;
        AudioRecord recorder = null;
        try (SegmentStream stream = new SegmentStream(SegmentStream.SAMPLE_RATE)) {
            // VOICE_RECOGNITION disables gain control and noise suppression, which alter the voice.
            recorder = new AudioRecord(MediaRecorder.AudioSource.VOICE_RECOGNITION,
                    SegmentStream.SAMPLE_RATE, AudioFormat.CHANNEL_IN_MONO,
                    AudioFormat.ENCODING_PCM_16BIT, BUFFER_BYTES);
            feedUntilInterrupted(recorder, stream);
        } catch (IllegalArgumentException | IllegalStateException | SecurityException error) {
            errorMessage = error.getMessage();
        } finally {
            if (recorder != null) {
                recorder.release();
            }
        }
        listener.onStopped(errorMessage);
    }

    private void feedUntilInterrupted(AudioRecord recorder, SegmentStream stream) {
        if (recorder.getState() == AudioRecord.STATE_INITIALIZED) {
            recorder.startRecording();
        }
        if (recorder.getRecordingState() != AudioRecord.RECORDSTATE_RECORDING) {
            throw new IllegalStateException("Cannot record. The microphone may be in use.");
        }
        short[] chunk = new short[CHUNK_SAMPLES];
        while (!isInterrupted()) {
            int count = recorder.read(chunk, 0, chunk.length);
            if (count < 0) {
                throw new IllegalStateException("Recording failed with AudioRecord error " + count);
            }
            listener.onResults(stream.feed(chunk, 0, count));
        }
        listener.onResults(stream.flush());
    }
}
