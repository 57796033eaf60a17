"""The clip family: teachers, chunk-LSTMs and BLSTM-FC, which classify a whole clip at once."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from edgeser.samples import Float32Array
from edgeser_training.data.manifest import Manifest
from edgeser_training.families.base import ModelSummary, TrainingInputs
from edgeser_training.families.clip_config import ClipConfig
from edgeser_training.families.clip_training import (
    build_trainable_stages,
    compute_embeddings,
    load_features,
    train_clip_classifier,
)
from edgeser_training.families.model_files import WEIGHTS_FILE_NAME, export_streaming_model
from edgeser_training.features.clip_stages import FeatureStages
from edgeser_training.features.device import get_device
from edgeser_training.features.feature_cache import build_frozen_stages, fill_feature_cache
from edgeser_training.features.front_end import HOP_SAMPLES
from edgeser_training.labels import normalize_rows
from edgeser_training.networks.clip_classifiers import ClipClassifier, build_network
from edgeser_training.networks.sliding_window import SlidingWindowModel
from edgeser_training.networks.vad import load_bundled_vad
from edgeser_training.optimization.calibration import calibrate_head
from edgeser_training.optimization.checkpoint import read_tensors, write_tensors

CONFIG_CLASS = ClipConfig

# An exported clip model runs every 480 ms, on the last 3.84 s at most.
_EXPORT_HOP_SAMPLES = 2 * HOP_SAMPLES
_EXPORT_WINDOW_HOPS = 8


@dataclass(frozen=True)
class TrainedClipModel:
    """The input of `classifier` is the output of the frozen stages, which is cached."""

    config: ClipConfig
    summary: ModelSummary
    classifier: ClipClassifier

    @torch.no_grad()
    def compute_logits(self, manifest: Manifest) -> Tensor:
        return self.classifier.head.forward(
            embed_clips(self.classifier, manifest, self.config)
        ).cpu()

    def predict(self, manifest: Manifest) -> Float32Array:
        return self.compute_logits(manifest).softmax(-1).numpy()

    def build_waveform_classifier(self) -> ClipClassifier:
        """Return the complete model, including the frozen stages."""
        frozen = build_frozen_stages(self.config.front_end, self.config.network.pooling)
        stages = FeatureStages([*frozen.to(get_device()), *self.classifier.stages])
        return ClipClassifier(stages, self.classifier.network, self.classifier.head).eval()

    def export(self, path: Path, *, int8: bool = False) -> None:
        self.config.check_export_support()
        classifier = self.build_waveform_classifier()
        model = SlidingWindowModel(
            classifier,
            classifier.head,
            load_bundled_vad(_EXPORT_HOP_SAMPLES),
            hop_samples=_EXPORT_HOP_SAMPLES,
            window_hops=_EXPORT_WINDOW_HOPS,
        )
        export_streaming_model(model, self.config, self.summary, 1, path, int8=int8)


def train_model(config: ClipConfig, inputs: TrainingInputs, model_directory: Path) -> None:
    classifier, input_width = train_clip_classifier(config, inputs.manifest, inputs.stage.run)
    calibrate_and_save(classifier, input_width, config, inputs.manifest.dev, model_directory)


def load_model(
    config: ClipConfig,
    summary: ModelSummary,
    model_directory: Path,
    build: Callable[[Tensor], nn.Module] | None = None,
) -> TrainedClipModel:
    """`build` replaces the recipe's network, given example frames of the right width."""
    weights = read_tensors(model_directory / WEIGHTS_FILE_NAME)
    examples = torch.zeros(1, int(weights.pop("input_width")))
    network = build(examples) if build else build_network(examples, config.network)
    head = nn.Linear(weights["head.weight"].shape[1], len(summary.labels))
    classifier = ClipClassifier(build_trainable_stages(config), network, head)
    classifier.load_state_dict(weights)
    return TrainedClipModel(config, summary, classifier.to(get_device()).eval())


def cache_features(manifest: Manifest, config: ClipConfig) -> None:
    """Compute the frozen features now, so that worker processes find them in the cache."""
    fill_feature_cache(manifest, config.front_end, config.network.pooling)


def embed_clips(classifier: ClipClassifier, manifest: Manifest, config: ClipConfig) -> Tensor:
    return compute_embeddings(classifier, load_features(manifest, config), config.batch_size)


def calibrate_and_save(
    classifier: ClipClassifier,
    input_width: int,
    config: ClipConfig,
    dev: Manifest,
    model_directory: Path,
) -> None:
    if config.is_calibrated:
        vote_distributions = torch.from_numpy(normalize_rows(dev.vote_counts()))
        calibrate_head(classifier.head, embed_clips(classifier, dev, config), vote_distributions)
    tensors = classifier.state_dict() | {"input_width": torch.tensor(input_width)}
    write_tensors(tensors, model_directory / WEIGHTS_FILE_NAME)
