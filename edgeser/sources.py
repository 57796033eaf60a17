"""Conversion of any audio argument (a path, encoded bytes, a file object, an array) to blocks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgeser.audio import AudioSource, is_audio_source, read_blocks, read_channel_blocks
from edgeser.convert import AudioConverter
from edgeser.errors import AudioError
from edgeser.integer_format import check_integer_format
from edgeser.samples import (
    Float32Array,
    convert_to_float32,
    has_channels_first,
    is_byte_buffer,
    validate_sample_rate,
    validate_samples,
)


@dataclass(frozen=True)
class DecodedBlocks:
    """An audio argument for a caller that runs `read_blocks` or `read_channel_blocks` itself.

    Split channels, and intervals that name a channel, require `read_channel_blocks`.
    """

    blocks: Iterable[Float32Array]


Audio = AudioSource | DecodedBlocks | ArrayLike

_BLOCK_SAMPLES = 2**19  # Summed over channels.


def read_source(
    audio: Audio, sample_rate: int | None, *, split_channels: bool = False
) -> Iterator[Float32Array]:
    """Return lazy 16 kHz blocks: [frames], or [frames, channels] with `split_channels`.

    An array and `sample_rate` are validated immediately.
    """
    if isinstance(audio, DecodedBlocks):
        return iter(audio.blocks)
    # A memoryview with a sample format is an array.
    if is_audio_source(audio) and (is_byte_buffer(audio) or not isinstance(audio, memoryview)):
        if sample_rate is not None:
            raise AudioError(
                "sample_rate applies only to arrays; omit it for a file, or "
                "pass headerless PCM to stream(sample_rate, encoding=...)"
            )
        return read_channel_blocks(audio) if split_channels else read_blocks(audio)
    sample_rate = validate_sample_rate(sample_rate)
    frames = _validate_recording(audio)
    if not split_channels:
        return _convert_frames(frames, sample_rate, _BLOCK_SAMPLES // frames.shape[1])
    channels = [
        _convert_frames(channel[:, None], sample_rate, _BLOCK_SAMPLES // frames.shape[1])
        for channel in frames.T
    ]
    return (np.stack(blocks, axis=1) for blocks in zip(*channels, strict=True))


def _validate_recording(samples: Any) -> NDArray[Any]:
    """Return a complete recording as [samples, channels]."""
    array = validate_samples(samples)
    if not array.size:
        raise AudioError("the array is empty; pass at least one sample")
    frames = array.T if has_channels_first(array) else array.reshape(len(array), -1)
    check_integer_format(frames)
    return frames


def _convert_frames(
    frames: NDArray[Any], sample_rate: int, block_frames: int
) -> Iterator[Float32Array]:
    converter = AudioConverter(sample_rate, frames.shape[1])
    for start in range(0, len(frames), block_frames):
        samples = convert_to_float32(frames[start : start + block_frames].ravel())
        yield converter.convert_samples(samples, is_last=start + block_frames >= len(frames))
