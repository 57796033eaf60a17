"""The result type of the recognizer."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

# Rounded from a fit on dev clips: `python -m benchmarks.confidence --fit`.
CONFIDENCE_SCALE = 1.0
CONFIDENCE_HALF_S = 0.25


@dataclass(frozen=True, slots=True)
class Result:
    """The prediction for an interval of audio. Without speech, the emotion fields are empty."""

    speech: bool
    probabilities: dict[str, float]
    """The expected fraction of listeners who perceive each emotion, in label order."""
    emotions: tuple[str, ...]
    """The labels with a probability above 1 / label count, in descending order of probability."""
    top: str | None
    start_s: float
    end_s: float
    confidence: float = 0.0
    """The estimated probability that `top` is correct."""
    speech_s: float = 0.0
    """The duration of the speech behind the result. For a hop: in its utterance so far."""
    channel: int | None = None
    """The 0-based channel index, if channels are split."""
    speaker: str | None = None
    """The speaker of the `Interval` that the caller supplied."""

    def to_dict(self) -> dict[str, Any]:
        """Return a copy of the fields that contains only JSON types."""
        record = {name: getattr(self, name) for name in _FIELD_NAMES}
        return record | {"probabilities": dict(self.probabilities), "emotions": list(self.emotions)}


_FIELD_NAMES = tuple(field.name for field in fields(Result))


def estimate_confidence(top_probability: float, label_count: int, speech_s: float) -> float:
    """Shrink `top_probability` towards 1 / `label_count`, more strongly for short speech."""
    chance = 1 / label_count
    reliability = CONFIDENCE_SCALE * speech_s / (speech_s + CONFIDENCE_HALF_S)
    return chance + (top_probability - chance) * reliability


def make_speech_result(
    labels: Sequence[str],
    probabilities: Sequence[float],
    start_s: float,
    end_s: float,
    speech_s: float | None = None,
) -> Result:
    """Return a result with speech. `speech_s` defaults to the length of the interval."""
    label_probabilities = dict(zip(labels, probabilities, strict=True))
    ranked_labels = sorted(labels, key=label_probabilities.__getitem__, reverse=True)
    threshold = 1 / len(labels)
    emotions = tuple([label for label in ranked_labels if label_probabilities[label] > threshold])
    top = ranked_labels[0]
    if speech_s is None:
        speech_s = end_s - start_s
    confidence = estimate_confidence(label_probabilities[top], len(labels), speech_s)
    return Result(True, label_probabilities, emotions, top, start_s, end_s, confidence, speech_s)


def make_no_speech_result(start_s: float, end_s: float) -> Result:
    return Result(False, {}, (), None, start_s, end_s)
