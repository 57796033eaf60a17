"""Streaming input: validates chunks, converts them to 16 kHz mono and cuts them into hops."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgeser.contract import SAMPLE_RATE
from edgeser.convert import AudioConverter
from edgeser.errors import AudioError
from edgeser.integer_format import check_integer_format
from edgeser.pcm import PcmDecoder
from edgeser.processors import HopProcessor
from edgeser.result import Result
from edgeser.samples import (
    MAX_CHANNELS,
    MAX_FLOAT_AMPLITUDE,
    Float32Array,
    check_sample_range,
    convert_to_float32,
    has_channels_first,
    validate_sample_rate,
    validate_samples,
)

_BLOCK_SAMPLES = 2**18  # Longer chunks are converted block by block, to bound memory.
_MAX_FAST_PATH_SAMPLES = 8192  # Above this size, a dot product may use BLAS threads.
_FAST_PATH_DTYPES = frozenset(map(np.dtype, (np.int16, np.float32, np.float64)))
_MAX_FAST_PATH_ENERGY = MAX_FLOAT_AMPLITUDE**2
_AMBIGUOUS_DTYPES = frozenset(map(np.dtype, ("u1", "<i4", ">i4")))
_MIN_FORMAT_CHECK_S = 0.25  # Shorter audio is ambiguous.
_MAX_FORMAT_CHECK_S = 1.0
_EMPTY_AUDIO = np.zeros(0, np.float32)


class Stream:
    """Incremental recognition of one audio stream. Use it from one thread at a time."""

    def __init__(
        self,
        processor: HopProcessor,
        hop_samples: int,
        sample_rate: int | None,
        decoder: PcmDecoder | None = None,
    ) -> None:
        self.sample_rate = validate_sample_rate(sample_rate)
        self._processor = processor
        self._hop_samples = hop_samples
        self._decoder = decoder
        self._initial_frames: NDArray[Any] | None = _EMPTY_AUDIO
        self._reset_state()

    def _reset_state(self) -> None:
        self._converter = AudioConverter(SAMPLE_RATE, 1)  # Replaced at the first chunk.
        self._channel_count = 1
        self._has_channels_first = False
        self._dtype: np.dtype[Any] = np.dtype(np.float32)
        self._fast_path_format: object = None
        self._is_float = True
        self._input_buffer = bytearray()  # Unconverted input, until it may complete a hop.
        self._received_frame_count = 0
        self._required_frame_count = 0
        self._partial_hop = self._last_hop = _EMPTY_AUDIO
        self._processed_sample_count = 0

    def feed(self, chunk: ArrayLike) -> list[Result]:
        """Append audio of any length, and return a result for each hop or segment it completes.

        `chunk` is bytes if the stream has an encoding, and otherwise an array of samples.
        A `chunk` that raises `AudioError` leaves the stream unchanged.
        """
        if self._decoder:
            chunk = self._decoder.decode(chunk)
        # Fast path: a short chunk with the previous chunk's dtype and shape is only copied.
        if type(chunk) is not np.ndarray or (chunk.dtype, chunk.shape) != self._fast_path_format:
            return self._feed_slow_path(validate_samples(chunk))
        # A bound on the energy excludes NaN and out-of-range samples faster than the full check.
        if self._is_float and not (samples := chunk.ravel()).dot(samples) <= _MAX_FAST_PATH_ENERGY:
            check_sample_range(chunk)
        self._input_buffer += chunk.tobytes()
        self._received_frame_count += len(chunk)
        if self._received_frame_count < self._required_frame_count:
            return []
        return self._process_buffer()

    def flush(self) -> list[Result]:
        """Return the results for the buffered samples, and reset the model state.

        A hop stream restarts at 0 s. A segment stream closes its segment and keeps its clock.
        """
        results = self._process_buffer(is_last=True)
        if len(self._partial_hop):
            padding = self._hop_samples - len(self._partial_hop)
            # Pad with the DC offset, because zeros would introduce a step discontinuity.
            dc_offset = np.concatenate([self._last_hop, self._partial_hop])[-self._hop_samples :]
            padded_hop = np.full(self._hop_samples, dc_offset.mean(), np.float32)
            padded_hop[:-padding] = self._partial_hop
            results += self._processor.process_hops(padded_hop, padding)
        self._reset_state()
        return results + self._processor.finish()

    def _feed_slow_path(self, chunk: NDArray[Any]) -> list[Result]:
        if not chunk.size:
            return []
        if not self._received_frame_count:
            self._has_channels_first = has_channels_first(chunk)
        frames = chunk.T if self._has_channels_first else chunk
        if chunk.dtype in _AMBIGUOUS_DTYPES:
            self._check_integer_format(frames.reshape(len(frames), -1))
        self._set_input_format(frames.size // len(frames), frames.dtype)
        allows_fast_path = (
            chunk.size <= _MAX_FAST_PATH_SAMPLES
            and chunk.dtype in _FAST_PATH_DTYPES
            and not self._has_channels_first
        )
        self._fast_path_format = (chunk.dtype, chunk.shape) if allows_fast_path else None
        results = []
        block_frames = _BLOCK_SAMPLES // self._channel_count
        for start in range(0, len(frames), block_frames):
            block = frames[start : start + block_frames]
            self._input_buffer += block.tobytes()
            self._received_frame_count += len(block)
            if self._received_frame_count >= self._required_frame_count:
                results += self._process_buffer()
        return results

    def _check_integer_format(self, frames: NDArray[Any]) -> None:
        """Check the stream's non-zero chunks so far, until they reach `_MAX_FORMAT_CHECK_S`."""
        if (earlier := self._initial_frames) is None or not frames.any():
            return
        if (earlier.dtype, earlier.shape[1:]) == (frames.dtype, frames.shape[1:]):
            frames = np.concatenate((earlier, frames), dtype=frames.dtype)
        duration_s = len(frames) / self.sample_rate
        if duration_s >= _MIN_FORMAT_CHECK_S:
            check_integer_format(frames)
        self._initial_frames = frames.copy() if duration_s < _MAX_FORMAT_CHECK_S else None

    def _set_input_format(self, channel_count: int, dtype: np.dtype[Any]) -> None:
        if not self._received_frame_count and channel_count <= MAX_CHANNELS:
            self._converter = AudioConverter(self.sample_rate, channel_count)
            self._channel_count = channel_count
        if channel_count != self._channel_count:
            raise AudioError(
                f"the chunk has {channel_count} channels, but the stream has "
                f"{self._channel_count}; keep the channel count constant, or start a new stream"
            )
        if dtype != self._dtype:
            self._partial_hop = self._convert_buffer()
            self._dtype, self._is_float = dtype, dtype.kind == "f"

    def _convert_buffer(self, is_last: bool = False) -> Float32Array:
        """Empty the input buffer, and return all unprocessed samples as 16 kHz mono."""
        samples = convert_to_float32(np.frombuffer(self._input_buffer, self._dtype))
        self._input_buffer = bytearray()
        mono = self._converter.convert_samples(samples, is_last=is_last)
        return np.concatenate((self._partial_hop, mono)) if len(self._partial_hop) else mono

    def _process_buffer(self, is_last: bool = False) -> list[Result]:
        audio = self._convert_buffer(is_last)
        hop_samples = self._hop_samples
        aligned_length = len(audio) - len(audio) % hop_samples
        results = []
        if aligned_length:
            results = self._processor.process_hops(audio[:aligned_length])
            self._last_hop = audio[aligned_length - hop_samples : aligned_length]
            self._processed_sample_count += aligned_length
        self._partial_hop = audio[aligned_length:]
        required_samples = hop_samples * self._processor.count_required_hops()
        required_end = self._processed_sample_count + required_samples
        self._required_frame_count = self._converter.count_required_frames(required_end)
        return results
