"""Division of one connection's Wyoming events into utterances, one per voice command."""

from wyoming.asr import Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.error import Error
from wyoming.event import Event

from edgeser.errors import AudioError, ModelError
from edgeser.serve.analysis import InferenceWorker, Utterance, log_skipped_utterance


class ConnectionHandler:
    """Submits each utterance's audio to `worker` in batches.

    An utterance ends at the client's `audio-stop`, at the server's response (a server with
    `requires_external_vad: false` responds without waiting for `audio-stop`), or at close.
    """

    def __init__(self, worker: InferenceWorker) -> None:
        self._worker = worker
        self._utterance: Utterance | None = None
        self._pcm_buffer = bytearray()
        self._is_skipping = False  # Ignore chunks until the next audio-start or audio-stop.
        self._has_response = False  # The server responded before this utterance's audio-stop.
        self._pending_response_count = 0  # Responses due for utterances that ended at audio-stop.

    def handle_client_event(self, event: Event) -> None:
        if AudioChunk.is_type(event.type):
            if not self._is_skipping:
                self._append_chunk(event)
        elif AudioStart.is_type(event.type):
            self.discard_utterance()
            self._is_skipping = self._has_response = False
        elif AudioStop.is_type(event.type):
            self.end_utterance()
            self._pending_response_count += not self._has_response
            self._is_skipping = self._has_response = False

    def handle_server_event(self, event: Event) -> None:
        if not (Transcript.is_type(event.type) or Error.is_type(event.type)):
            return
        if self._pending_response_count:
            self._pending_response_count -= 1
        elif self._utterance or self._is_skipping:
            self.end_utterance()
            # Chunks that are still in transit must not start another utterance.
            self._is_skipping = self._has_response = True

    def end_utterance(self) -> None:
        """Submit the open utterance, if there is one, for its result to be published."""
        if self._utterance:
            try:
                self._worker.submit_audio(self._utterance, bytes(self._pcm_buffer), is_last=True)
            except ModelError as error:
                log_skipped_utterance(error)
        self.discard_utterance()

    def discard_utterance(self) -> None:
        self._utterance = None
        self._pcm_buffer.clear()

    def _append_chunk(self, chunk: Event) -> None:
        """Buffer the audio of `chunk`. Invalid audio is logged, and its utterance is skipped."""
        audio_format = tuple(chunk.data.get(key) for key in ("rate", "width", "channels"))
        try:
            if self._utterance is None:
                self._utterance = Utterance(self._worker.recognizer, *audio_format)
            if audio_format != self._utterance.audio_format:
                raise AudioError("the audio format changed mid-utterance; send audio-start first")
            self._pcm_buffer += chunk.payload or b""
            self._submit_full_batches(self._utterance)
        except (AudioError, ModelError) as error:
            self.discard_utterance()
            self._is_skipping = True
            log_skipped_utterance(error)

    def _submit_full_batches(self, utterance: Utterance) -> None:
        if byte_count := len(self._pcm_buffer) - len(self._pcm_buffer) % utterance.batch_bytes:
            pcm = bytes(self._pcm_buffer[:byte_count])
            self._worker.submit_audio(utterance, pcm, is_last=False)
            del self._pcm_buffer[:byte_count]
