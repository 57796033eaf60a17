"""Validation of sample arrays, and their conversion to float32 in -1...1."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgeser.errors import AudioError

Float32Array = NDArray[np.float32]

MIN_SAMPLE_RATE = 4_000
MAX_SAMPLE_RATE = 768_000
MAX_CHANNELS = 64
# Float audio may exceed full scale, but values 30 dB above it are unscaled integer samples.
MAX_FLOAT_AMPLITUDE = 32.0
_INTEGER_TYPES = ("u1", "i1", "i2", "i4")


def validate_sample_rate(sample_rate: object) -> int:
    """Return `sample_rate` as an integer, or raise `AudioError`."""
    if sample_rate is None:
        raise AudioError("the sample rate is required; pass sample_rate=..., such as 48000")
    if not (
        isinstance(sample_rate, Real) and MIN_SAMPLE_RATE <= float(sample_rate) <= MAX_SAMPLE_RATE
    ):
        raise AudioError(
            f"the sample rate is {sample_rate!r}; "
            f"pass a rate from {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz"
        )
    return round(float(sample_rate))


def is_byte_buffer(value: object) -> bool:
    """Return whether `value` holds untyped bytes, as opposed to samples."""
    if isinstance(value, memoryview):
        return value.format in ("B", "c")
    return isinstance(value, bytes | bytearray)


def validate_samples(samples: ArrayLike) -> NDArray[Any]:
    """Return `samples` as a 1-D or 2-D array of a supported dtype and range."""
    if is_byte_buffer(samples):
        raise AudioError(
            "bytes have no sample format; create the stream with encoding='s16le', 'f32le', "
            "'mulaw' or 'alaw', or pass an encoded file to predict or segments"
        )
    array = np.asarray(samples)
    if array.dtype.kind != "f" and array.dtype.str[1:] not in _INTEGER_TYPES:
        raise AudioError(f"the sample dtype {array.dtype} is unsupported; pass int16 or floats")
    if array.ndim not in (1, 2) or (array.ndim == 2 and min(array.shape) > MAX_CHANNELS):
        raise AudioError(
            f"the samples have shape {array.shape}; pass [samples] or [samples, channels], "
            f"with at most {MAX_CHANNELS} channels"
        )
    if array.dtype.kind == "f":
        check_sample_range(array)
    return array


def check_sample_range(samples: NDArray[Any]) -> None:
    """Raise `AudioError` unless the float `samples` are finite and within the amplitude limit."""
    peak_amplitude = compute_peak_amplitude(samples)
    if not np.isfinite(peak_amplitude):
        raise AudioError("the audio has NaN or infinite samples; check the code that produced it")
    if peak_amplitude > MAX_FLOAT_AMPLITUDE:
        raise AudioError(
            f"float samples reach {peak_amplitude:.6g}, far outside -1...1; "
            "divide them by their full scale (32768 for 16 bits)"
        )


def compute_peak_amplitude(samples: NDArray[Any]) -> float:
    return max(float(samples.max(initial=0)), -float(samples.min(initial=0)))


def has_channels_first(array: NDArray[Any]) -> bool:
    """Return whether `array` is [channels, samples], the layout of librosa and torchaudio."""
    return array.ndim == 2 and len(array) <= MAX_CHANNELS < array.shape[1]


def convert_to_float32(samples: NDArray[Any]) -> Float32Array:
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    scaled = samples.astype(np.float32)
    scaled *= 2.0 ** (1 - 8 * samples.itemsize)
    if samples.dtype.kind == "u":
        scaled -= 1
    return scaled
