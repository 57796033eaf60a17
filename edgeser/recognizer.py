"""The public entry point: inference on files, arrays and streams."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from edgeser.channels import process_channels
from edgeser.contract import SAMPLE_RATE, SPEECH_THRESHOLD, ModelInfo
from edgeser.errors import AudioError
from edgeser.intervals import score_intervals, validate_intervals
from edgeser.labels import LabelSelection
from edgeser.model import BUNDLED_MODEL_DIRECTORY, EmbeddingModel, Model, find_model
from edgeser.pcm import PcmDecoder
from edgeser.processors import HopProcessor, PoolingProcessor, TimelineProcessor
from edgeser.result import Result
from edgeser.samples import Float32Array
from edgeser.segments import (
    DEFAULT_MAX_SEGMENT_S,
    DEFAULT_PAUSE_S,
    SegmentOptions,
    SegmentProcessor,
)
from edgeser.sources import Audio, read_source
from edgeser.stream import Stream


class Recognizer:
    """Recognises perceived emotion in speech. Threads and streams may share one instance.

    An `audio` argument is a path, encoded bytes, a binary file object, or an array of samples.
    Only an array takes a `sample_rate`, and requires it.
    """

    def __init__(
        self, model: str | os.PathLike[str] = "default", labels: Iterable[str] | None = None
    ) -> None:
        """Load a bundled model by name, or a model file by path.

        `labels` restricts the results to those classes, and renormalises their probabilities.
        """
        self._model = Model(find_model(model))
        self._selection = LabelSelection(self._model.info.labels, labels)
        self.path: Path = self._model.path
        self.labels: tuple[str, ...] = self._selection.labels
        self.info: ModelInfo = replace(self._model.info, labels=self.labels)

    def __repr__(self) -> str:
        labels = "" if self.info == self._model.info else f", labels={list(self.labels)!r}"
        return f"Recognizer({str(self.path)!r}{labels})"

    def __reduce__(self) -> tuple[Callable[..., "Recognizer"], tuple[object, ...]]:
        """Pickle the model's name or absolute path, not its weights."""
        path = self._model.absolute_path
        model = path.stem if path.parent == BUNDLED_MODEL_DIRECTORY else str(path)
        return _unpickle_recognizer, (model, self.labels)

    def predict(self, audio: Audio, sample_rate: int | None = None) -> Result:
        """Return one result for all of `audio`: the weighted mean of its speech hops."""
        return self._pool_hops(self._model, audio, sample_rate).make_result(self._selection)

    def embed(self, audio: Audio, sample_rate: int | None = None) -> Float32Array | None:
        """Return the classifier's input vector, pooled as in `predict`; None without speech."""
        pool = self._pool_hops(self._embedding_model, audio, sample_rate).pool
        return np.array(pool.compute_mean(), np.float32) if pool.speech_sample_count else None

    def timeline(
        self, audio: Audio, sample_rate: int | None = None, *, split_channels: bool = False
    ) -> Iterator[Result]:
        """Lazily yield one result per hop, or per hop and channel. The last hop may be shorter."""
        create_processor = partial(TimelineProcessor, self._model, self._selection)
        blocks = read_source(audio, sample_rate, split_channels=split_channels)
        if split_channels:
            return process_channels(blocks, create_processor, self.info.hop_samples)
        return self._feed_blocks(create_processor(), blocks)

    def segments(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        split_channels: bool = False,
        pause_s: float = DEFAULT_PAUSE_S,
        speech_threshold: float = SPEECH_THRESHOLD,
        max_segment_s: float = DEFAULT_MAX_SEGMENT_S,
        intervals: Iterable[Sequence[Any]] | None = None,
    ) -> Iterator[Result]:
        """Lazily yield one result per utterance, ordered by start.

        A segment closes after `pause_s` without a speech score above `speech_threshold`, or at a
        length of `max_segment_s`. `split_channels` segments each channel on its own, and drops
        segments that are leakage from another. `intervals` replaces the detection: each
        `Interval`, or tuple of its fields, yields one result, with or without speech.
        """
        options = SegmentOptions(pause_s, speech_threshold, max_segment_s)
        if intervals is None:
            create_processor = partial(SegmentProcessor, self._model, self._selection, options)
            blocks = read_source(audio, sample_rate, split_channels=split_channels)
            if split_channels:
                hop_samples = self.info.hop_samples
                return process_channels(blocks, create_processor, hop_samples, drop_crosstalk=True)
            return self._feed_blocks(create_processor(), blocks)
        if options != SegmentOptions(speech_threshold=speech_threshold):
            raise AudioError("pause_s and max_segment_s have no effect with intervals; omit them")
        validated = validate_intervals(intervals, split_channels=split_channels)
        has_channels = any(interval.channel is not None for interval in validated)
        blocks = read_source(audio, sample_rate, split_channels=has_channels)
        return score_intervals(blocks, validated, self._model, self._selection, speech_threshold)

    def stream(
        self,
        sample_rate: int | None = None,
        *,
        encoding: str | None = None,
        channels: int = 1,
        unit: Literal["hop", "segment"] = "hop",
        pause_s: float = DEFAULT_PAUSE_S,
        speech_threshold: float = SPEECH_THRESHOLD,
        max_segment_s: float = DEFAULT_MAX_SEGMENT_S,
    ) -> Stream:
        """Create a stream for audio at `sample_rate`, which is required.

        With an `encoding` (s16le, f32le, mulaw or alaw), `feed` takes bytes with `channels`
        interleaved channels; without one it takes arrays. With `unit="segment"`, the results and
        the remaining options are those of `segments`.
        """
        options = SegmentOptions(pause_s, speech_threshold, max_segment_s)
        if unit not in ("hop", "segment"):
            raise AudioError(f"unit is {unit!r}; pass 'hop' or 'segment'")
        if unit == "hop" and options != SegmentOptions():
            raise AudioError(
                "pause_s, speech_threshold and max_segment_s have no effect on hops; "
                "pass unit='segment'"
            )
        if encoding is None and channels != 1:
            raise AudioError(
                f"channels is {channels!r}, but applies only to bytes; "
                "pass encoding=..., or omit it and feed [samples, channels] arrays"
            )
        processor: HopProcessor = (
            TimelineProcessor(self._model, self._selection)
            if unit == "hop"
            else SegmentProcessor(self._model, self._selection, options)
        )
        decoder = None if encoding is None else PcmDecoder(encoding, channels)
        return Stream(processor, self.info.hop_samples, sample_rate, decoder)

    @cached_property
    def _embedding_model(self) -> EmbeddingModel:
        return EmbeddingModel(find_model(self._model.absolute_path))

    def _feed_blocks(
        self, processor: HopProcessor, blocks: Iterable[Float32Array]
    ) -> Iterator[Result]:
        stream = Stream(processor, self.info.hop_samples, SAMPLE_RATE)
        for block in blocks:
            yield from stream.feed(block)
        yield from stream.flush()

    def _pool_hops(self, model: Model, audio: Audio, sample_rate: int | None) -> PoolingProcessor:
        processor = PoolingProcessor(model)
        list(self._feed_blocks(processor, read_source(audio, sample_rate)))
        return processor


def _unpickle_recognizer(model: str, labels: tuple[str, ...]) -> Recognizer:
    """A process pool unpickles its callable for every task, so the loaded model is cached."""
    status = find_model(model).stat()
    return _load_recognizer(model, labels, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=4)
def _load_recognizer(model: str, labels: tuple[str, ...], file_version: object) -> Recognizer:
    return Recognizer(model, labels)
