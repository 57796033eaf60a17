"""Validation, calibration and export of the student and window families' models."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from edgeser.contract import SAMPLE_RATE
from edgeser.progress import track_progress
from edgeser.samples import Float32Array
from edgeser_training.data.manifest import Manifest
from edgeser_training.data.parallel_decoding import decode_clips
from edgeser_training.families.base import ModelSummary
from edgeser_training.families.model_files import export_streaming_model
from edgeser_training.families.streaming_config import StreamingTrainingConfig
from edgeser_training.inference.streaming_outputs import (
    SpeechHopBatch,
    StreamingModel,
    compute_hop_embeddings,
)
from edgeser_training.optimization.calibration import apply_prior_correction, calibrate_head
from edgeser_training.sampling.segments import stack_vote_and_acted_targets

logger = logging.getLogger(__name__)

_MAX_VALIDATION_CLIPS = 256
_MAX_VALIDATION_SAMPLES = 10 * SAMPLE_RATE
# The dev loss is the lowest over these, since calibration will fit a temperature in any case.
VALIDATION_TEMPERATURES = (0.5, 0.7, 1.0, 1.4, 2.0, 2.8)


@dataclass(frozen=True)
class TrainedStreamingModel:
    model: StreamingModel
    config: StreamingTrainingConfig
    summary: ModelSummary
    max_hops: int

    @torch.no_grad()
    def predict(self, manifest: Manifest) -> Float32Array:
        head, rows = self.model.head, []
        for clip in compute_hop_embeddings(self.model, decode_clips(manifest.clips)):
            probabilities = head(torch.from_numpy(clip.values).to(head.weight)).softmax(-1)
            rows.append(clip.compute_mean(probabilities.cpu().numpy()))
        return np.array(rows, np.float32)

    def export(self, path: Path, *, int8: bool = False) -> None:
        int8 = int8 or self.config.int8
        export_streaming_model(
            self.model, self.config, self.summary, self.max_hops, path, int8=int8
        )


def subsample_clips(manifest: Manifest, max_count: int) -> Manifest:
    """Sample at random, because corpora list their classes cyclically and a stride would alias."""
    if len(manifest.clips) <= max_count:
        return manifest
    return manifest.subset(np.random.default_rng(0).permutation(len(manifest.clips))[:max_count])


def load_validation_set(dev: Manifest, device: torch.device) -> tuple[list[Float32Array], Tensor]:
    """Return a bounded sample of the dev waveforms, and their vote distributions."""
    dev = subsample_clips(dev, _MAX_VALIDATION_CLIPS)
    waveforms = [audio[:_MAX_VALIDATION_SAMPLES].copy() for audio in decode_clips(dev.clips)]
    return waveforms, stack_vote_and_acted_targets(dev)[:, 0].to(device)


def calibrate_streaming_model(
    model: StreamingModel, train: Manifest, dev: Manifest, prior_correction: float
) -> None:
    logger.info("Calibrating on %d dev clip(s).", len(dev.clips))
    waveforms = track_progress(decode_clips(dev.clips), "Calibrating", len(dev.clips))
    hops = SpeechHopBatch(list(compute_hop_embeddings(model, waveforms)), model.head.weight.device)
    class_counts = torch.from_numpy(train.vote_counts().sum(0))
    apply_prior_correction(model.head, class_counts, prior_correction)
    # Fitting a bias would restore the prior, so only the temperature is fitted after a correction.
    calibrate_head(
        model.head,
        hops.embeddings,
        stack_vote_and_acted_targets(dev)[:, 0],
        hops.compute_cross_entropy,
        fit_bias=prior_correction == 0,
    )
