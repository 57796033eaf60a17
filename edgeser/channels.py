"""Recognition of each channel on its own, merged into one sequence."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from edgeser.contract import SAMPLE_RATE
from edgeser.crosstalk import CrosstalkDetector
from edgeser.processors import HopProcessor
from edgeser.result import Result
from edgeser.samples import Float32Array
from edgeser.stream import Stream


def process_channels(
    blocks: Iterable[Float32Array],
    create_processor: Callable[[], HopProcessor],
    hop_samples: int,
    *,
    drop_crosstalk: bool = False,
) -> Iterator[Result]:
    """Yield the results for 16 kHz `blocks` [frames, channels], ordered by start and channel."""
    blocks = iter(blocks)
    if (first_block := next(blocks, None)) is None:
        return
    processors = [create_processor() for _ in first_block.T]
    streams = [Stream(processor, hop_samples, SAMPLE_RATE) for processor in processors]
    detector = CrosstalkDetector(len(streams)) if drop_crosstalk else None
    heap: list[tuple[float, int, Result]] = []

    def push_results(channel: int, results: list[Result]) -> None:
        for result in results:
            if not (detector and detector.is_crosstalk(channel, result.start_s, result.end_s)):
                heapq.heappush(heap, (result.start_s, channel, replace(result, channel=channel)))

    for block in chain([first_block], blocks):
        channels = np.ascontiguousarray(block.T)
        if detector:
            detector.add_samples(channels)
        for channel, (stream, samples) in enumerate(zip(streams, channels, strict=True)):
            push_results(channel, stream.feed(samples))
        next_start_s = min(processor.next_start_s for processor in processors)
        if detector:
            detector.discard_frames(next_start_s)
        while heap and heap[0][0] < next_start_s:
            yield heapq.heappop(heap)[2]
    for channel, stream in enumerate(streams):
        push_results(channel, stream.flush())
    yield from (result for _, _, result in sorted(heap))
