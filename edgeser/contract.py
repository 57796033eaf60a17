"""The interface between a model file and its host, as specified in docs/reference.md."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from edgeser.errors import ModelError

SAMPLE_RATE = 16_000
FORMAT_VERSION = 1
INPUTS = ("audio", "state")
OUTPUTS = ("probabilities", "speech", "next_state")
# The classifier's input [hops, width], an internal tensor of neural and handcrafted models.
EMBEDDING_TENSOR_NAME = "embedding"
FEATURES_TENSOR_NAME = "features"
SPEECH_THRESHOLD = 0.5
MIN_HOP_SAMPLES = SAMPLE_RATE // 100
MAX_HOP_SAMPLES = 30 * SAMPLE_RATE

_REQUIRED_KEYS = ("format_version", "labels", "sample_rate", "hop_samples", "max_hops")
_UTTERANCE_THRESHOLD_KEY = "utterance_threshold"


@dataclass(frozen=True)
class ModelInfo:
    """A model file's metadata. `provenance` contains the other keys, such as the recipe."""

    labels: tuple[str, ...]
    hop_samples: int
    max_hops: int
    provenance: Mapping[str, str] = field(default_factory=dict)
    utterance_threshold: float = SPEECH_THRESHOLD
    """An utterance counts only if its highest speech score exceeds this value."""

    @property
    def hop_s(self) -> float:
        return self.hop_samples / SAMPLE_RATE

    def scale_utterance_threshold(self, speech_threshold: float) -> float:
        """Return the utterance threshold that accompanies a caller's `speech_threshold`.

        The odds of the two thresholds keep their ratio, so one option moves both.
        """
        product = self.utterance_threshold * speech_threshold
        return product / (product + (1 - self.utterance_threshold) * (1 - speech_threshold))

    def to_metadata(self) -> dict[str, str]:
        optional = {_UTTERANCE_THRESHOLD_KEY: str(float(self.utterance_threshold))}
        return {
            **self.provenance,
            **(optional if self.utterance_threshold != SPEECH_THRESHOLD else {}),
            "format_version": str(FORMAT_VERSION),
            "labels": json.dumps(list(self.labels)),
            "sample_rate": str(SAMPLE_RATE),
            "hop_samples": str(self.hop_samples),
            "max_hops": str(self.max_hops),
        }

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> "ModelInfo":
        """Parse and validate untrusted `metadata`."""
        if "format_version" not in metadata:
            raise ModelError("not an edgeser model; use a file created by `edgeser train`")
        version = _parse_integer(metadata, "format_version", 1, 2**31)
        if version > FORMAT_VERSION:
            raise ModelError(
                f"the model has format_version {version}, newer than the supported "
                f"{FORMAT_VERSION}; upgrade edgeser"
            )
        _parse_integer(metadata, "sample_rate", SAMPLE_RATE, SAMPLE_RATE)
        return cls(
            labels=_parse_labels(metadata),
            hop_samples=_parse_integer(metadata, "hop_samples", MIN_HOP_SAMPLES, MAX_HOP_SAMPLES),
            max_hops=_parse_integer(metadata, "max_hops", 1, 2**31),
            provenance={
                key: metadata[key]
                for key in sorted(metadata.keys() - {*_REQUIRED_KEYS, _UTTERANCE_THRESHOLD_KEY})
            },
            utterance_threshold=_parse_utterance_threshold(metadata),
        )


def _parse_utterance_threshold(metadata: Mapping[str, str]) -> float:
    text = metadata.get(_UTTERANCE_THRESHOLD_KEY, str(SPEECH_THRESHOLD))
    with suppress(ValueError):
        if SPEECH_THRESHOLD <= float(text) < 1:
            return float(text)
    raise ModelError(
        f"the model's {_UTTERANCE_THRESHOLD_KEY} must be at least {SPEECH_THRESHOLD} and below 1, "
        f"got {text[:20]!r}; export it again"
    )


def _parse_integer(metadata: Mapping[str, str], key: str, minimum: int, maximum: int) -> int:
    text = metadata.get(key, "")
    if not (text.isdecimal() and len(text) < 12 and minimum <= int(text) <= maximum):
        expected = minimum if minimum == maximum else f"from {minimum} to {maximum}"
        raise ModelError(
            f"the model's {key} must be {expected}, got {text[:20]!r}; export it again"
        )
    return int(text)


def _parse_labels(metadata: Mapping[str, str]) -> tuple[str, ...]:
    try:
        labels = json.loads(metadata.get("labels", ""))
    except (ValueError, RecursionError):
        labels = None
    is_string_list = isinstance(labels, list) and all(
        isinstance(label, str) and label for label in labels
    )
    if not is_string_list or not 2 <= len(labels) == len(set(labels)):
        raise ModelError("the model's labels must be 2 or more unique strings; export it again")
    return tuple(labels)
