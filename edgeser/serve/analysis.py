"""Inference on a worker thread, so that the model never delays a transcript."""

import logging
import math
import queue
import reprlib
import threading
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from wyoming.audio import AudioChunk, AudioChunkConverter

from edgeser.errors import AudioError, ModelError
from edgeser.recognizer import Recognizer
from edgeser.result import Result, make_no_speech_result
from edgeser.samples import MAX_CHANNELS
from edgeser.text import escape_control_characters

MAX_UTTERANCE_S = 300
MAX_BACKLOG_BYTES = 2**25
_BATCH_S = 0.96  # Inference takes less CPU time per hop when hops are batched.
_JOB_OVERHEAD_BYTES = 2**12  # Added per job, so that the backlog limit also bounds the job count.

_logger = logging.getLogger(__name__)


class InferenceWorker:
    """Runs the model on one thread, from a bounded queue of audio."""

    def __init__(self, recognizer: Recognizer, publish_result: Callable[[Result], None]) -> None:
        self.recognizer = recognizer
        self.publish_result = publish_result
        self._jobs: queue.SimpleQueue[tuple[Utterance, bytes, bool]] = queue.SimpleQueue()
        self._submitted_bytes = self._processed_bytes = 0  # Each has a single writer thread.
        threading.Thread(target=self._process_jobs, name="inference", daemon=True).start()

    def submit_audio(self, utterance: "Utterance", pcm: bytes, is_last: bool) -> None:
        if self._submitted_bytes - self._processed_bytes > MAX_BACKLOG_BYTES:
            raise ModelError(
                f"the inference backlog exceeds {MAX_BACKLOG_BYTES} bytes; "
                "use a smaller model or fewer streams"
            )
        self._submitted_bytes += len(pcm) + _JOB_OVERHEAD_BYTES
        self._jobs.put((utterance, pcm, is_last))

    def _process_jobs(self) -> None:
        while True:
            # A separate call, so that no local variable retains audio while the queue is empty.
            self._process_job(*self._jobs.get())

    def _process_job(self, utterance: "Utterance", pcm: bytes, is_last: bool) -> None:
        try:
            if not utterance.has_failed and (result := utterance.process_audio(pcm, is_last)):
                self.publish_result(result)
        except Exception as error:  # One failed utterance must not terminate the worker.
            utterance.has_failed = True
            log_skipped_utterance(error)
        self._processed_bytes += len(pcm) + _JOB_OVERHEAD_BYTES


class Utterance:
    """One voice command's stream. Only the worker thread calls `process_audio`."""

    def __init__(self, recognizer: Recognizer, rate: object, width: object, channels: object):
        if not (
            (type(rate) is int and type(width) is int and type(channels) is int)
            and (1 <= width <= 4 and 1 <= channels <= MAX_CHANNELS)
        ):
            raise AudioError(
                f"invalid (rate, width, channels) {reprlib.repr((rate, width, channels))}; "
                "send 8- to 32-bit PCM"
            )
        # Without a pause or length limit, there is at most one segment, which `flush` returns.
        self._stream = recognizer.stream(
            rate, unit="segment", pause_s=math.inf, max_segment_s=math.inf
        )
        self._frame_count = 0
        self.audio_format = rate, width, channels
        self.batch_bytes = round(_BATCH_S * rate) * width * channels
        self.has_failed = False

    def process_audio(self, pcm: bytes, is_last: bool) -> Result | None:
        """If `is_last`, return the result, whose interval is all of the command's audio."""
        rate, width, channels = self.audio_format
        aligned_pcm = pcm[: len(pcm) - len(pcm) % (width * channels)]
        # NumPy has no 24-bit type, and 8-bit PCM is unsigned; AudioChunkConverter widens both.
        output_width = 2 if width <= 2 else 4
        chunk = AudioChunkConverter(width=output_width).convert(
            AudioChunk(*self.audio_format, aligned_pcm)
        )
        samples = np.frombuffer(chunk.audio, f"<i{output_width}").reshape(-1, channels)
        self._frame_count += len(samples)
        duration_s = self._frame_count / rate
        if duration_s > MAX_UTTERANCE_S:
            raise AudioError(f"the utterance exceeds {MAX_UTTERANCE_S} s; send audio-stop sooner")
        self._stream.feed(samples)
        if not is_last:
            return None
        if segments := self._stream.flush():
            return replace(segments[0], start_s=0.0, end_s=duration_s)
        return make_no_speech_result(0.0, duration_s)


def log_skipped_utterance(error: Exception) -> None:
    _logger.warning("skipped an utterance: %s", escape_control_characters(error))
