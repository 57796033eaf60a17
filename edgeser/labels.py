"""Restriction of a model's classes to a subset of its labels."""

from collections.abc import Iterable, Sequence

from edgeser.contract import SAMPLE_RATE
from edgeser.errors import ModelError
from edgeser.result import Result, make_speech_result


class LabelSelection:
    """Converts rows of model output to results over `selected_labels`, or over every label."""

    def __init__(self, model_labels: Sequence[str], selected_labels: Iterable[str] | None) -> None:
        self.labels = tuple(model_labels if selected_labels is None else selected_labels)
        is_subset = all(label in model_labels for label in self.labels)
        if not is_subset or not 2 <= len(self.labels) == len(set(self.labels)):
            raise ModelError(
                f"labels is {selected_labels!r}; "
                f"pass a list of 2 or more distinct labels from: {', '.join(model_labels)}"
            )
        is_restricted = self.labels != tuple(model_labels)
        self._indices = list(map(model_labels.index, self.labels)) if is_restricted else None

    def make_result(
        self, probabilities: list[float], start: int, end: int, speech_sample_count: int
    ) -> Result:
        """Return the result for the samples from `start` to `end`, at 16 kHz."""
        if self._indices:
            selected = [probabilities[index] for index in self._indices]
            total = sum(selected)
            probabilities = [value / total if total else 1 / len(selected) for value in selected]
        return make_speech_result(
            self.labels,
            probabilities,
            start / SAMPLE_RATE,
            end / SAMPLE_RATE,
            speech_sample_count / SAMPLE_RATE,
        )
