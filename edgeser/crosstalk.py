"""Detection of segments that are only leakage of another channel's speech.

The voice activity detector is invariant to the level, so it accepts leakage as speech.
"""

import numpy as np

from edgeser.contract import SAMPLE_RATE
from edgeser.samples import Float32Array

_FRAME_SAMPLES = SAMPLE_RATE // 50
_MASKING_POWER_RATIO = 100.0  # 20 dB
_MIN_MASKED_FRACTION = 0.8


class CrosstalkDetector:
    """Keeps the power of each channel in 20 ms frames, from the last `discard_frames` onwards."""

    def __init__(self, channel_count: int) -> None:
        self._partial_frame = np.zeros((channel_count, 0), np.float32)
        self._power = np.zeros((channel_count, 0), np.float32)
        self._first_frame_index = 0

    def add_samples(self, channels: Float32Array) -> None:
        """Append `channels` [channels, samples] at 16 kHz."""
        samples = np.concatenate((self._partial_frame, channels), axis=1)
        frame_count = samples.shape[1] // _FRAME_SAMPLES
        frames, self._partial_frame = np.hsplit(samples, [frame_count * _FRAME_SAMPLES])
        power = frames.reshape(len(samples), frame_count, _FRAME_SAMPLES).var(axis=2)
        self._power = np.concatenate((self._power, power), axis=1)

    def is_crosstalk(self, channel: int, start_s: float, end_s: float) -> bool:
        """Return whether most of the interval's energy is 20 dB below another channel's."""
        power = self._power[:, self._get_frame_index(start_s) : self._get_frame_index(end_s)]
        is_masked = power.max(axis=0) > _MASKING_POWER_RATIO * power[channel]
        return bool(power[channel, is_masked].sum() > _MIN_MASKED_FRACTION * power[channel].sum())

    def discard_frames(self, before_s: float) -> None:
        frame_count = self._get_frame_index(before_s)
        self._power = self._power[:, frame_count:]
        self._first_frame_index += frame_count

    def _get_frame_index(self, time_s: float) -> int:
        return max(0, round(time_s * SAMPLE_RATE) // _FRAME_SAMPLES - self._first_frame_index)
