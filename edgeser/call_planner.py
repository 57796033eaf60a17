"""The choice of model call lengths for segments. It affects CPU time, and never a result.

A call has an overhead of about two hops, and the hops that it runs after a trigger are discarded.
So a call is long, and ends one hop after the next onset in power, where a trigger is likely.
"""

from bisect import bisect_left

import numpy as np

from edgeser.samples import Float32Array

_MIN_PLANNED_HOPS = 6  # Shorter inputs have no onsets.
_MAX_HOPS_PER_CALL = 32
_ONSET_POWER_RATIO = 5.0  # Relative to the maximum of the three preceding hops.
_POWER_SAMPLE_STRIDE = 8


class CallPlanner:
    """Plans the calls for `audio`, which consists of whole hops."""

    def __init__(self, audio: Float32Array, hop_samples: int) -> None:
        self._onset_indices: list[int] = []
        if len(audio) >= _MIN_PLANNED_HOPS * hop_samples:
            hops = audio.reshape(-1, hop_samples)[:, ::_POWER_SAMPLE_STRIDE]
            power = np.concatenate((np.zeros(3), np.einsum("ij,ij->i", hops, hops)))
            preceding_power = np.maximum(np.maximum(power[:-3], power[1:-2]), power[2:-1])
            is_onset = power[3:] > _ONSET_POWER_RATIO * preceding_power
            self._onset_indices = np.flatnonzero(is_onset).tolist()

    def count_call_hops(self, hop_index: int, safe_hop_count: int) -> int:
        """Return the length of a call from `hop_index`, in hops.

        None of its first `safe_hop_count` hops can be a trigger.
        """
        position = bisect_left(self._onset_indices, hop_index + safe_hop_count)
        if position == len(self._onset_indices):
            return _MAX_HOPS_PER_CALL
        return min(_MAX_HOPS_PER_CALL, self._onset_indices[position] + 2 - hop_index)
