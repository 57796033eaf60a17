"""The segment state machine. The C library and the JavaScript host implement the same one.

While no segment is open, the model runs only to detect speech. The first speech hop (the trigger)
zeroes the model state, and the model runs again from one hop earlier (the pre-roll). A segment
consists of hops of that second run, so its result depends on no audio outside it.
"""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from edgeser.call_planner import CallPlanner
from edgeser.contract import SAMPLE_RATE, SPEECH_THRESHOLD
from edgeser.errors import AudioError
from edgeser.labels import LabelSelection
from edgeser.model import Model
from edgeser.result import Result
from edgeser.samples import Float32Array
from edgeser.summary import SpeechPool, count_pause_hops

DEFAULT_PAUSE_S = 0.4
DEFAULT_MAX_SEGMENT_S = 30.0
_MIN_MAX_SEGMENT_HOPS = 2  # The pre-roll and the trigger.
_UNLIMITED_S = 1e12  # Replaces infinity, so that hop counts are integers.
_MAX_BUFFERED_SAMPLES = SAMPLE_RATE  # Bounds the inference that is left for `flush`.


@dataclass(frozen=True)
class SegmentOptions:
    pause_s: float = DEFAULT_PAUSE_S
    """The duration without speech that closes a segment. It is rounded up to whole hops."""
    speech_threshold: float = SPEECH_THRESHOLD
    """The speech score above which a hop is speech."""
    max_segment_s: float = DEFAULT_MAX_SEGMENT_S
    """The duration at which a segment is cut. It is rounded down to whole hops, at least 2."""

    def __post_init__(self) -> None:
        for name in ("pause_s", "max_segment_s"):
            value = getattr(self, name)
            if not (isinstance(value, Real) and float(value) > 0):
                raise AudioError(f"{name} is {value!r}; pass a number of seconds above 0")
        threshold: object = self.speech_threshold
        if not (isinstance(threshold, Real) and 0 < float(threshold) < 1):
            raise AudioError(f"speech_threshold is {threshold!r}; pass a number between 0 and 1")


@dataclass(slots=True)
class _OpenSegment:
    """Positions are sample indices on the stream's clock."""

    start: int
    trigger: int
    end: int  # The end of the last speech hop.
    pool: SpeechPool
    hop_count: int = 0
    pause_hop_count: int = 0


class SegmentProcessor:
    """Returns one result per segment. The results are independent of the call lengths."""

    def __init__(self, model: Model, selection: LabelSelection, options: SegmentOptions) -> None:
        self._model = model
        self._selection = selection
        self._threshold = float(options.speech_threshold)
        self._hop_samples, hop_s = model.info.hop_samples, model.info.hop_s
        self._pause_hops = count_pause_hops(min(options.pause_s, _UNLIMITED_S), hop_s)
        max_hops = math.floor(min(options.max_segment_s, _UNLIMITED_S) / hop_s + 1e-9)
        self._max_hops = max(_MIN_MAX_SEGMENT_HOPS, max_hops)
        self._position = 0  # The start of the next hop to run.
        self._segment: _OpenSegment | None = None
        self._reset_state()

    def _reset_state(self) -> None:
        self._state = self._model.create_state()
        self._previous_hop = np.zeros(0, np.float32)
        self._has_pre_roll = False  # Whether a previous hop exists and is not speech.

    @property
    def next_start_s(self) -> float:
        start = self._segment.start if self._segment else self._position - self._hop_samples
        return start / SAMPLE_RATE

    def count_required_hops(self) -> int:
        """Return the hops to buffer. One call for all of them costs less than one for each."""
        return max(1, min(self._count_hops_to_close(), _MAX_BUFFERED_SAMPLES // self._hop_samples))

    def process_hops(self, audio: Float32Array, padding: int = 0) -> list[Result]:
        origin = self._position - len(self._previous_hop)
        audio = np.concatenate((self._previous_hop, audio))
        end = origin + len(audio) - padding
        planner, hop_samples = CallPlanner(audio, self._hop_samples), self._hop_samples
        results = []
        while self._position < end:
            offset = self._position - origin
            safe_hop_count = self._count_hops_to_close() if self._segment else 0
            call_hops = planner.count_call_hops(offset // hop_samples, safe_hop_count)
            call_samples = min(call_hops * hop_samples, self._model.samples_per_call)
            call_audio = audio[offset : offset + call_samples]
            rows, speech_scores, self._state = self._model.run(call_audio, self._state)
            for row, speech_score in zip(rows, speech_scores, strict=True):
                if self._segment is None and speech_score > self._threshold:
                    self._open_segment()
                    break  # The remaining rows belong to the discarded state.
                sample_count = min(hop_samples, end - self._position)
                results += self._add_hop(row, speech_score, sample_count)
        self._previous_hop = audio[-hop_samples:].copy()
        return results

    def finish(self) -> list[Result]:
        """Close the open segment. The clock keeps running, and the next hop has no pre-roll."""
        self._reset_state()
        return self._close_segment(self._segment) if self._segment else []

    def _count_hops_to_close(self) -> int:
        """Return a lower bound on the hops until a segment closes."""
        segment = self._segment
        pause_hops = self._pause_hops - (segment.pause_hop_count if segment else 0)
        return min(pause_hops, self._max_hops - (segment.hop_count if segment else 1))

    def _open_segment(self) -> None:
        """Rewind from the trigger to the pre-roll, and zero the model state."""
        trigger = self._position
        if self._has_pre_roll:
            self._position -= self._hop_samples
        self._state = self._model.create_state()
        pool = SpeechPool(self._model.info, self._threshold)
        self._segment = _OpenSegment(self._position, trigger, self._position, pool)

    def _add_hop(self, row: list[float], speech_score: float, sample_count: int) -> list[Result]:
        is_speech = speech_score > self._threshold
        self._has_pre_roll = not is_speech
        self._position += sample_count
        if (segment := self._segment) is None:
            return []
        segment.pool.add_hop(row, speech_score, sample_count)
        segment.hop_count += 1
        if is_speech:
            segment.end, segment.pause_hop_count = self._position, 0
        elif self._position > segment.trigger:  # The pre-roll is not part of a pause.
            segment.pause_hop_count += 1
        if segment.pause_hop_count < self._pause_hops and segment.hop_count < self._max_hops:
            return []
        return self._close_segment(segment)

    def _close_segment(self, segment: _OpenSegment) -> list[Result]:
        self._segment = None
        if not (speech_sample_count := segment.pool.speech_sample_count):
            return []
        mean = segment.pool.compute_mean()
        return [self._selection.make_result(mean, segment.start, segment.end, speech_sample_count)]
