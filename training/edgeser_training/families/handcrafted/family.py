"""The `handcrafted` model family. A trained model is stored as its parity-checked ONNX graph."""

import itertools
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from edgeser import Recognizer
from edgeser.contract import SAMPLE_RATE, ModelInfo
from edgeser_training.cache.run_directory import RunDirectory
from edgeser_training.data.manifest import Manifest
from edgeser_training.families.base import ModelSummary, TrainingInputs
from edgeser_training.families.handcrafted.classifier_training import (
    MAX_PERMUTED_ROWS,
    fit_scaler,
    train_classifier,
)
from edgeser_training.families.handcrafted.config import HandcraftedConfig
from edgeser_training.families.handcrafted.examples import create_examples, filter_clips
from edgeser_training.families.handcrafted.extraction import (
    ClipVariant,
    ParallelFeatureExtractor,
    subsample_hops,
)
from edgeser_training.families.handcrafted.feature_extractor import FeatureExtractor
from edgeser_training.families.handcrafted.graph_composition import (
    create_classifier_function,
    split_model,
)
from edgeser_training.families.handcrafted.source_model import SourceModel, write_model
from edgeser_training.optimization import distributed

CONFIG_CLASS = HandcraftedConfig

_MODEL_FILE_NAME = "model.onnx"
_MAX_CALL_DURATION_S = 10


@dataclass(frozen=True)
class HandcraftedModel:
    config: HandcraftedConfig
    summary: ModelSummary
    graph: onnx.ModelProto
    info: ModelInfo  # its provenance has only the entries that this family adds

    def predict(self, manifest: Manifest) -> NDArray[np.float64]:
        feature_model, classifier_model = split_model(self.graph)
        extractor = ParallelFeatureExtractor(
            feature_model.SerializeToString(), self.info.hop_samples, self.config.job_count
        )
        classify = create_classifier_function(classifier_model)
        probabilities = np.zeros((len(manifest.clips), len(self.info.labels)))
        variants = [ClipVariant(clip) for clip in manifest.clips]
        for index, hops in enumerate(extractor.extract_features(variants)):
            if len(hops.weights):
                probabilities[index] = hops.compute_mean(classify(hops.values))
        return probabilities

    def export(self, path: Path, *, int8: bool = False) -> None:
        if int8:
            self.config.check_int8_support()
        provenance = self.summary.provenance.with_details(**self.info.provenance).to_metadata()
        write_model(self.graph, replace(self.info, provenance=provenance), path)


def train_model(config: HandcraftedConfig, inputs: TrainingInputs, model_directory: Path) -> None:
    """Train on the training and dev sets together, since the search holds out its own speakers."""
    manifest, stage = inputs.manifest, inputs.stage
    clips = manifest.train.clips + manifest.dev.clips
    corpus_weights = {}
    for other in manifest.sources[1:]:
        clips += tuple(replace(clip, corpus=other.name) for clip in other.manifest.clips)
        corpus_weights[other.name] = other.weight
    source = train_source_model(config, Manifest(manifest.labels, clips), stage.run, corpus_weights)
    if distributed.get_rank() == 0:
        for result in source.classifier.search_results:
            record = {"stage": "hyperparameter-search", "key": stage.key, **asdict(result)}
            stage.run.append_metrics(record)
    hyperparameters = json.dumps(source.classifier.best_result.hyperparameters)
    details = {
        "features": config.feature_set,
        "classifier": f"{config.classifier} {hyperparameters}",
    }
    hop_samples = source.extractor.hop_samples
    max_hops = _MAX_CALL_DURATION_S * SAMPLE_RATE // hop_samples
    info = ModelInfo(source.labels, hop_samples, max_hops, details, config.utterance_threshold)
    write_model(source.convert_to_onnx(), info, model_directory / _MODEL_FILE_NAME)


def load_model(
    config: HandcraftedConfig, summary: ModelSummary, model_directory: Path
) -> HandcraftedModel:
    path = model_directory / _MODEL_FILE_NAME
    info = Recognizer(path).info
    return HandcraftedModel(config, summary, onnx.load(path, load_external_data=False), info)


def train_source_model(
    config: HandcraftedConfig,
    manifest: Manifest,
    run: RunDirectory,
    corpus_weights: Mapping[str, float] | None = None,
) -> SourceModel:
    """Train on `manifest`. Only the sampled training rows of each clip stay in memory."""
    manifest = filter_clips(manifest, config)
    extractor = FeatureExtractor(config.feature_set)
    parallel_extractor = ParallelFeatureExtractor(
        extractor.trace_graph().SerializeToString(), extractor.hop_samples, config.job_count
    )
    variant_count = config.augmented_copy_count + 1
    variants = [
        ClipVariant(clip, index) for clip in manifest.clips for index in range(variant_count)
    ]
    variant_features = (
        subsample_hops(hops, config.rows_per_clip)
        for hops in parallel_extractor.load_or_extract_features(variants, run)
    )
    clip_features = [
        np.vstack(list(itertools.islice(variant_features, variant_count))) for _ in manifest.clips
    ]
    examples = create_examples(manifest, clip_features, config, corpus_weights)
    classifier = train_classifier(examples, fit_scaler(examples, config), config)
    training_sample = examples.subsample_rows(MAX_PERMUTED_ROWS)
    return SourceModel(manifest.labels, extractor, classifier, training_sample)
