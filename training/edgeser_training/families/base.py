"""What every model family receives and returns.

A family is a module with:

    CONFIG_CLASS: type[FamilyConfig]
    def train_model(config, inputs: TrainingInputs, model_directory: Path) -> None
    def load_model(config, summary: ModelSummary, model_directory: Path) -> TrainedModel

`train_model` writes all that `load_model` needs into `model_directory`. `load_model` never trains.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from edgeser.contract import SPEECH_THRESHOLD
from edgeser.errors import DataError
from edgeser_training.cache.run_directory import Stage
from edgeser_training.config import Config
from edgeser_training.data.manifest import Manifest
from edgeser_training.data.provenance import Provenance
from edgeser_training.data.training_manifest import SourcesConfig, TrainingManifest


class FamilyConfig(Config):
    """The top-level table of a recipe."""

    licence: str = ""
    """The licence to record in the model file."""
    utterance_threshold: Annotated[float, Field(ge=SPEECH_THRESHOLD, lt=1)] = SPEECH_THRESHOLD
    """The speech score that one hop of an utterance must exceed for it to get a result."""

    def get_sources(self) -> SourcesConfig:
        """Return the audio that training uses in addition to the user's data."""
        return SourcesConfig()

    def get_parent_model(self) -> str:
        """Return the name or path of the model file that training starts from, if any."""
        return ""

    def uses_bundled_vad(self) -> bool:
        """Return whether training reads the VAD weights of the default model."""
        return False

    def get_dependencies(self) -> dict[str, "Dependency"]:
        """Return the other models that training needs, by recipe key."""
        return {}

    def reset_post_training_settings(self) -> Self:
        """Return a copy without the settings that do not affect checkpoints."""
        return self.model_copy(update={"licence": "", "utterance_threshold": SPEECH_THRESHOLD})

    def check_int8_support(self) -> None:
        """Raise `DataError` if the model cannot be exported with 8-bit weights."""

    def check_export_support(self) -> None:
        """Raise `DataError` if the model cannot be exported at all."""


@dataclass(frozen=True)
class Dependency:
    """A recipe or a finished run directory, which must belong to one of `families`."""

    name: str
    families: tuple[str, ...]
    check_config: Callable[[Any], None] = lambda config: None

    def check_family(self, key: str, family: str) -> None:
        if family not in self.families:
            raise DataError(
                f"the setting {key} must name a {' or '.join(self.families)} model, "
                f"got {self.name!r}, which is a {family} model"
            )


@dataclass(frozen=True)
class ModelSummary:
    """What a trained model records apart from its weights."""

    key: str  # the cache key over everything that determined the weights
    labels: tuple[str, ...]
    provenance: Provenance


class TrainedModel(Protocol):
    @property
    def summary(self) -> ModelSummary: ...

    def predict(self, manifest: Manifest) -> NDArray[np.floating[Any]]:
        """Return the source model's probabilities [clips, classes]; zeros without speech."""

    def export(self, path: Path, *, int8: bool = False) -> None:
        """Write a model file, or raise `ModelError` if it disagrees with the source model."""


@dataclass(frozen=True)
class TrainingInputs:
    manifest: TrainingManifest
    stage: Stage  # Its key covers the other fields, and the settings that affect checkpoints.
    dependencies: Mapping[str, TrainedModel] = field(default_factory=dict)
