"""The files of a trained neural model: its weights in the run directory, and its ONNX export."""

from pathlib import Path

from edgeser.audio import SAMPLE, read_audio
from edgeser.contract import ModelInfo
from edgeser_training.families.base import FamilyConfig, ModelSummary
from edgeser_training.inference.streaming_outputs import StreamingModel

WEIGHTS_FILE_NAME = "weights.safetensors"


def export_streaming_model(
    model: StreamingModel,
    config: FamilyConfig,
    summary: ModelSummary,
    max_hops: int,
    path: Path,
    *,
    int8: bool,
) -> None:
    from edgeser_export.graph import export_model  # Loading the ONNX tools takes seconds.

    provenance, threshold = summary.provenance.to_metadata(), config.utterance_threshold
    info = ModelInfo(summary.labels, model.hop_samples, max_hops, provenance, threshold)
    export_model(model, info, path, int8=int8, audio=read_audio(SAMPLE))
