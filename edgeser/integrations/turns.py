"""One result per conversational turn, computed in worker threads for an asyncio application."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from edgeser.recognizer import Recognizer
from edgeser.result import Result, make_no_speech_result, make_speech_result
from edgeser.stream import Stream

BATCH_S = 1.8
"""Audio per inference job. A longer batch costs less CPU, and adds delay at the end of a turn."""
MAX_PAUSE_S = 6.0
"""Speech before a longer pause is not part of the turn. The frameworks wait at most 5 s."""
MAX_PENDING_JOBS = 32
"""While a session has this many jobs queued, its audio is dropped to bound memory."""
DEFAULT_TIMEOUT_S = 1.0

_BYTES_PER_SAMPLE = 2
_LOGGER = logging.getLogger(__name__)
# The loop's default executor may be saturated by the application's blocking calls.
_EXECUTOR = ThreadPoolExecutor(thread_name_prefix="edgeser")

_T = TypeVar("_T")
_Operation = Callable[[], Result | None]


async def run_in_worker(function: Callable[[], _T]) -> _T:
    """Call `function` in the thread pool that all sessions share."""
    return await asyncio.get_running_loop().run_in_executor(_EXECUTOR, function)


def check_recognizer(recognizer: object) -> None:
    if not isinstance(recognizer, Recognizer):
        raise TypeError(
            f"recognizer is {recognizer!r}; pass an edgeser.Recognizer, created once at start-up"
        )


@dataclass(frozen=True, slots=True)
class _Batch:
    """Interleaved 16-bit PCM, and its position on the session's audio clock."""

    pcm: bytes
    sample_rate: int
    channel_count: int
    start_s: float
    end_s: float


class TurnRecognizer:
    """Recognises the turns of one session. Call it from the event loop's thread only.

    No method runs inference in the calling thread. Inference errors are logged, never raised.
    """

    def __init__(self, recognizer: Recognizer, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        check_recognizer(recognizer)
        if not timeout_s > 0:
            raise ValueError(f"timeout_s must be positive, got {timeout_s!r}")
        self._timeout_s = timeout_s
        self._turn = _Turn(recognizer)
        self._buffer = bytearray()
        self._format = (0, 0)
        self._bytes_per_s = 1
        self._buffer_start_s = 0.0
        self._lock = asyncio.Lock()  # It is fair, so jobs run in the order of submission.
        self._jobs: set[asyncio.Task[Result | None]] = set()
        self._is_overloaded = False

    def feed(self, pcm: bytes | memoryview, sample_rate: int, channel_count: int = 1) -> None:
        """Append interleaved 16-bit PCM, in whole frames. The format may change between calls."""
        if (sample_rate, channel_count) != self._format:
            self.submit_buffer()
            self._format = (sample_rate, channel_count)
            # The stream rejects an invalid format. The minimum only prevents a division by zero.
            self._bytes_per_s = max(1, sample_rate * channel_count * _BYTES_PER_SAMPLE)
        self._buffer += pcm
        if len(self._buffer) >= BATCH_S * self._bytes_per_s:
            self.submit_buffer()

    def finish_turn(self) -> asyncio.Task[Result | None]:
        """End the turn at the audio fed so far. The task gives None after an error or timeout."""
        return self._request_result(self._turn.finish)

    def preview_turn(self) -> asyncio.Task[Result | None]:
        """Return the result of the turn so far, like `finish_turn`, and keep the turn open."""
        return self._request_result(self._turn.summarize)

    def discard_turn(self) -> None:
        """Exclude the audio fed so far from the next result."""
        self._submit_job(self._take_batch(), self._turn.finish)

    def _take_batch(self) -> _Batch:
        start_s = self._buffer_start_s
        self._buffer_start_s += len(self._buffer) / self._bytes_per_s
        batch = _Batch(bytes(self._buffer), *self._format, start_s, self._buffer_start_s)
        self._buffer.clear()
        return batch

    def submit_buffer(self) -> None:
        """Start inference on the buffered audio, so that less remains at the end of the turn."""
        batch = self._take_batch()
        if len(self._jobs) >= MAX_PENDING_JOBS:
            if not self._is_overloaded:
                _LOGGER.warning("dropping audio: inference is %d jobs behind", len(self._jobs))
            self._is_overloaded = True
        elif batch.pcm:
            self._submit_job(batch)

    def _submit_job(
        self, batch: _Batch, operation: _Operation | None = None
    ) -> asyncio.Task[Result | None]:
        job = asyncio.create_task(self._run_job(batch, operation))
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)
        return job

    async def _run_job(self, batch: _Batch, operation: _Operation | None) -> Result | None:
        async with self._lock:
            return await run_in_worker(lambda: self._turn.process_batch(batch, operation))

    def _request_result(self, operation: _Operation) -> asyncio.Task[Result | None]:
        return asyncio.create_task(self._wait_for(self._submit_job(self._take_batch(), operation)))

    async def _wait_for(self, job: asyncio.Task[Result | None]) -> Result | None:
        # `asyncio.wait` never cancels `job`, so a late job still ends its turn.
        done, _ = await asyncio.wait([job], timeout=self._timeout_s)
        if not done:
            _LOGGER.warning("no result for this turn within timeout_s=%g", self._timeout_s)
            return None
        return job.result()


class _Turn:
    """The stream of a session and the segments of its open turn. One thread uses it at a time."""

    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer = recognizer
        self._stream: Stream | None = None
        self._stream_start_s = 0.0
        self._expected_batch = (0, 0, 0.0)  # Sample rate, channel count and start_s.
        self._segments: list[Result] = []
        self._start_s = self._end_s = 0.0
        self._has_failed = self._has_logged_error = False

    def process_batch(self, batch: _Batch, operation: _Operation | None) -> Result | None:
        """Feed `batch`. With an `operation`, close the open segment and return its result."""
        self._end_s = batch.end_s
        try:
            if batch.pcm:
                self._feed_stream(batch)
            if operation:
                self._flush_stream()
        except Exception:  # No error, whatever its type, may end the call.
            if not self._has_logged_error:
                _LOGGER.exception("emotion recognition failed; the call continues without it")
            self._has_failed = self._has_logged_error = True
            self._stream = None
        return operation() if operation else None

    def summarize(self) -> Result | None:
        if self._has_failed:
            return None
        self._drop_stale_segments(self._end_s)
        if not self._segments:
            return make_no_speech_result(self._start_s, self._end_s)
        return _pool_segments(self._segments)

    def finish(self) -> Result | None:
        result = self.summarize()
        self._segments, self._start_s, self._has_failed = [], self._end_s, False
        self._has_logged_error &= result is None
        return result

    def _feed_stream(self, batch: _Batch) -> None:
        audio_format = (batch.sample_rate, batch.channel_count)
        if self._stream is None or (*audio_format, batch.start_s) != self._expected_batch:
            self._flush_stream()
            self._stream = self._recognizer.stream(
                batch.sample_rate, encoding="s16le", channels=batch.channel_count, unit="segment"
            )
            self._stream_start_s = batch.start_s
        self._expected_batch = (*audio_format, batch.end_s)
        self._append_segments(self._stream.feed(batch.pcm))

    def _flush_stream(self) -> None:
        if self._stream:
            self._append_segments(self._stream.flush())

    def _append_segments(self, segments: list[Result]) -> None:
        for segment in segments:
            start_s = self._stream_start_s + segment.start_s
            end_s = self._stream_start_s + segment.end_s
            self._drop_stale_segments(start_s)
            self._segments.append(replace(segment, start_s=start_s, end_s=end_s))

    def _drop_stale_segments(self, time_s: float) -> None:
        if self._segments and time_s - self._segments[-1].end_s > MAX_PAUSE_S:
            self._segments.clear()


def _pool_segments(segments: list[Result]) -> Result:
    """Return the mean of `segments`, weighted by their `speech_s`."""
    weights = [segment.speech_s for segment in segments]
    rows = [list(segment.probabilities.values()) for segment in segments]
    mean = np.average(rows, axis=0, weights=weights).tolist()
    first, last = segments[0], segments[-1]
    labels = list(first.probabilities)
    return make_speech_result(labels, mean, first.start_s, last.end_s, sum(weights))
