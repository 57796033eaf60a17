"""Pooling of per-hop model outputs into one row."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edgeser.contract import SPEECH_THRESHOLD, ModelInfo

FULL_WEIGHT_AFTER_S = 2.0
UTTERANCE_PAUSE_S = 1.0


def count_pause_hops(pause_s: float, hop_s: float) -> int:
    """Return the number of hops that cover `pause_s`, at least 1."""
    return max(1, math.ceil(pause_s / hop_s - 1e-9))


class UtteranceCounter:
    """Counts the speech hops of the current utterance. A pause of `UTTERANCE_PAUSE_S` ends it."""

    def __init__(self, hop_s: float) -> None:
        self.speech_hop_count = 0
        self._hop_s = hop_s
        self._pause_hop_count = 0
        self._max_pause_hops = count_pause_hops(UTTERANCE_PAUSE_S, hop_s)

    def add_hop(self, is_speech: bool) -> float:
        """Return the hop's weight: the utterance's speech so far, up to `FULL_WEIGHT_AFTER_S`.

        A causal model has little context at an utterance's onset. Non-speech hops have weight 0.
        """
        if is_speech:
            self._pause_hop_count = 0
            self.speech_hop_count += 1
            return min(self.speech_hop_count * self._hop_s, FULL_WEIGHT_AFTER_S)
        self._pause_hop_count += 1
        if self._pause_hop_count >= self._max_pause_hops:
            self.speech_hop_count = 0
        return 0.0


class _WeightedSum:
    def __init__(self) -> None:
        self.values: list[float] = []
        self.weight = 0.0
        self.sample_count = 0

    def add(self, row: Sequence[float], weight: float, sample_count: int) -> None:
        totals = self.values or [0.0] * len(row)
        self.values = [total + weight * value for total, value in zip(totals, row, strict=True)]
        self.weight += weight
        self.sample_count += sample_count


class SpeechPool:
    """The weighted mean of the speech hops, in constant memory.

    An utterance counts only if one of its speech scores exceeds the utterance threshold.
    """

    def __init__(self, info: ModelInfo, speech_threshold: float = SPEECH_THRESHOLD) -> None:
        self._speech_threshold = speech_threshold
        self._utterance_threshold = info.scale_utterance_threshold(speech_threshold)
        self._counter = UtteranceCounter(info.hop_s)
        self._accepted = _WeightedSum()
        self._pending = _WeightedSum()  # The current utterance, until it exceeds the threshold.
        self._is_utterance_accepted = False

    @property
    def speech_sample_count(self) -> int:
        """The samples in the speech hops that count. If it is 0, there is no mean."""
        return self._accepted.sample_count

    def add_hop(self, row: Sequence[float], speech_score: float, sample_count: int) -> None:
        """Add a hop with the outputs `row` and `speech_score`, and `sample_count` real samples."""
        weight = self._counter.add_hop(speech_score > self._speech_threshold)
        if not weight:
            return
        if self._counter.speech_hop_count == 1:
            self._pending, self._is_utterance_accepted = _WeightedSum(), False
        if self._is_utterance_accepted:
            self._accepted.add(row, weight, sample_count)
            return
        pending = self._pending
        pending.add(row, weight, sample_count)
        if speech_score > self._utterance_threshold:
            self._is_utterance_accepted = True
            mean = [total / pending.weight for total in pending.values]
            self._accepted.add(mean, pending.weight, pending.sample_count)

    def compute_mean(self) -> list[float]:
        return [total / self._accepted.weight for total in self._accepted.values]


def compute_hop_weights(is_speech: NDArray[np.bool_], hop_s: float) -> NDArray[np.float64]:
    """Return the weight that `UtteranceCounter` gives each hop of `is_speech` [..., hops]."""

    def compute_row_weights(flags: NDArray[np.bool_]) -> NDArray[np.float64]:
        return np.fromiter(map(UtteranceCounter(hop_s).add_hop, flags.tolist()), np.float64)

    return np.apply_along_axis(compute_row_weights, -1, is_speech)


def compute_speech_hop_weights(is_speech: NDArray[np.bool_], hop_s: float) -> NDArray[np.float64]:
    """Return a weight for each speech hop in `is_speech` [hops]. The weights sum to 1."""
    weights = compute_hop_weights(is_speech, hop_s)[is_speech]
    return np.asarray(weights / weights.sum())
