"""Detection of integer arrays that do not hold full-scale linear PCM."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeser.errors import AudioError
from edgeser.samples import compute_peak_amplitude

_MIN_MIRROR_ERROR = 128  # In samples. A smaller difference can be chance.
_MAX_INSPECTED_SAMPLES = 2**16
_IGNORED_CODES = (0x00, 0x55, 0xD5, 0xFF)  # Silence in G.711, and clipping in linear PCM.


def check_integer_format(samples: NDArray[Any]) -> None:
    """Raise `AudioError` for 16-bit values in int32, or G.711 in uint8.

    `samples` is [frames] or [frames, channels], and not empty.
    """
    if samples.dtype.str[1:] == "i4" and compute_peak_amplitude(samples) <= 2**15:
        # Left-aligned 24-bit samples can be this quiet, but their low byte is 0.
        if np.bitwise_or.reduce(samples, axis=None) & 0xFF:
            raise AudioError(
                "the int32 samples contain 16-bit values; pass samples.astype(np.int16)"
            )
    elif samples.dtype == np.uint8:
        channels = samples[:_MAX_INSPECTED_SAMPLES].reshape(-1, samples.size // len(samples))
        if _is_g711(channels[:, 0]):
            raise AudioError(
                "the uint8 samples are not linear PCM; "
                "pass mu-law or A-law to stream(sample_rate, encoding='mulaw' or 'alaw')"
            )


def _is_g711(codes: NDArray[np.uint8]) -> bool:
    """Compare the histogram's halves: G.711 repeats one, and linear PCM mirrors it about 128."""
    counts = np.bincount(codes[~np.isin(codes, _IGNORED_CODES)] >> 4, minlength=16)
    negative_counts, positive_counts = counts[:8], counts[8:]
    repeat_error = np.abs(positive_counts - negative_counts).sum()
    mirror_error = np.abs(positive_counts - negative_counts[::-1]).sum()
    return bool(mirror_error > max(2 * repeat_error, counts.sum() / 8, _MIN_MIRROR_ERROR))
