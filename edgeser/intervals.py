"""Recognition of caller-supplied intervals, in one pass over the audio."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NamedTuple

from edgeser.contract import SAMPLE_RATE
from edgeser.errors import AudioError
from edgeser.labels import LabelSelection
from edgeser.model import Model
from edgeser.processors import PoolingProcessor
from edgeser.result import Result
from edgeser.samples import Float32Array
from edgeser.stream import Stream


class Interval(NamedTuple):
    """A part of a recording, for example from a diarizer or a transcript."""

    start_s: float
    end_s: float
    speaker: str | None = None
    channel: int | None = None
    """The 0-based channel to read. None reads the downmix."""


def validate_intervals(items: Iterable[Sequence[Any]], *, split_channels: bool) -> list[Interval]:
    """Return `items` as intervals sorted by start. Equal starts keep their order."""
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise AudioError(f"intervals is {items!r}; pass a list of (start_s, end_s) tuples")
    intervals = []
    for index, item in enumerate(items):
        try:
            interval = Interval(*item)
        except TypeError:
            expected: str | None = "(start_s, end_s), optionally followed by speaker and channel"
        else:
            expected = _describe_violation(interval, split_channels)
        if expected:
            raise AudioError(f"intervals[{index}] is {item!r}; pass {expected}")
        start_s, end_s, speaker, channel = interval
        channel = None if channel is None else int(channel)
        intervals.append(Interval(float(start_s), float(end_s), speaker, channel))
    return sorted(intervals, key=lambda interval: interval.start_s)


def _describe_violation(interval: Sequence[Any], requires_channel: bool) -> str | None:
    start_s, end_s, speaker, channel = interval
    is_numeric = isinstance(start_s, Real) and isinstance(end_s, Real)
    if not (is_numeric and 0 <= start_s <= end_s and math.isfinite(end_s * SAMPLE_RATE)):
        return "finite times with 0 <= start_s <= end_s"
    if not isinstance(speaker, str | None):
        return "a speaker that is a string or None"
    if channel is None:
        return "a channel, or omit split_channels" if requires_channel else None
    return None if isinstance(channel, Integral) and int(channel) >= 0 else "a channel index from 0"


class _IntervalScorer:
    """Feeds one interval's part of each block to a stream of its own."""

    def __init__(self, interval: Interval, model: Model, speech_threshold: float) -> None:
        self._interval = interval
        self._start, self.end = (round(time_s * SAMPLE_RATE) for time_s in interval[:2])
        self._processor = PoolingProcessor(model, speech_threshold)
        self._stream = Stream(self._processor, model.info.hop_samples, SAMPLE_RATE)

    def feed_block(self, block: Float32Array, block_start: int) -> None:
        frames = block[max(0, self._start - block_start) : self.end - block_start]
        if (channel := self._interval.channel) is not None:
            if channel >= block.shape[1]:
                raise AudioError(
                    f"the interval at {self._interval.start_s:g} s has channel {channel}, but the "
                    f"audio has channels 0 to {block.shape[1] - 1}; check the intervals"
                )
            frames = frames[:, channel]
        self._stream.feed(frames)

    def finish(self, selection: LabelSelection, audio_end_s: float = math.inf) -> Result:
        self._stream.flush()
        start_s, end_s, speaker, channel = self._interval
        result = self._processor.make_result(selection)
        end_s = min(end_s, audio_end_s)
        return replace(result, start_s=start_s, end_s=end_s, speaker=speaker, channel=channel)


def score_intervals(
    blocks: Iterable[Float32Array],
    intervals: Sequence[Interval],
    model: Model,
    selection: LabelSelection,
    speech_threshold: float,
) -> Iterator[Result]:
    """Yield one result for each of the sorted `intervals`. Decoding stops after the last one."""
    # Only an interval that crosses the end of the block keeps a model state.
    active: dict[int, _IntervalScorer] = {}
    finished: dict[int, Result] = {}
    started_count = yielded_count = position = 0

    def feed_scorer(index: int, scorer: _IntervalScorer, block: Float32Array) -> None:
        scorer.feed_block(block, position)
        if scorer.end <= position + len(block):
            finished[index] = scorer.finish(selection)
        else:
            active[index] = scorer

    for block in blocks:
        for index in list(active):
            feed_scorer(index, active.pop(index), block)
        block_end_s = (position + len(block)) / SAMPLE_RATE
        while started_count < len(intervals) and intervals[started_count].start_s <= block_end_s:
            scorer = _IntervalScorer(intervals[started_count], model, speech_threshold)
            feed_scorer(started_count, scorer, block)
            started_count += 1
        position += len(block)
        while yielded_count in finished:
            yield finished.pop(yielded_count)
            yielded_count += 1
        if yielded_count == len(intervals):
            return
    audio_end_s = position / SAMPLE_RATE
    finished |= {index: scorer.finish(selection, audio_end_s) for index, scorer in active.items()}
    yield from (finished[index] for index in sorted(finished))
    if started_count < len(intervals):
        raise AudioError(
            f"an interval starts at {intervals[started_count].start_s:g} s, but the audio ends at "
            f"{audio_end_s:g} s; check that the intervals belong to this recording"
        )
