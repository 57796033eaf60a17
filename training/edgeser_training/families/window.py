"""The window family: a classifier over a pretrained encoder, rerun on a sliding window."""

import json
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn

from edgeser.atomic import write_atomically
from edgeser_export.four_bit import apply_four_bit_codes, compute_four_bit_codes, get_packed_weights
from edgeser_training.distillation.training_data import TrainingData
from edgeser_training.families.base import ModelSummary, TrainingInputs
from edgeser_training.families.encoder_tuning import tune_encoder
from edgeser_training.families.model_files import WEIGHTS_FILE_NAME
from edgeser_training.families.streaming_data import prepare_training_data, train_vad_stage
from edgeser_training.families.streaming_model import (
    TrainedStreamingModel,
    calibrate_streaming_model,
    subsample_clips,
)
from edgeser_training.families.window_classifier import (
    extract_dev_features,
    extract_window_features,
    train_window_classifier,
)
from edgeser_training.families.window_config import PARTNER_KEY, WindowArchitecture, WindowConfig
from edgeser_training.features.device import get_device
from edgeser_training.features.encoders import EncoderFeatures
from edgeser_training.features.front_end import STEP_SAMPLES
from edgeser_training.networks.clip_classifiers import PooledMlp
from edgeser_training.networks.sliding_window import PooledEncoderNetwork, SlidingWindowModel
from edgeser_training.networks.student import Student, StudentArchitecture
from edgeser_training.networks.vad import VoiceActivityDetector, load_bundled_vad
from edgeser_training.optimization.calibration import interpolate_head
from edgeser_training.optimization.checkpoint import (
    add_name_prefix,
    read_tensors,
    select_by_prefix,
    write_tensors,
)
from edgeser_training.optimization.distributed import is_true_everywhere
from edgeser_training.optimization.losses import LabelLoss
from edgeser_training.sampling.windows import WINDOW_HOP_SAMPLES, WINDOW_HOPS

CONFIG_CLASS = WindowConfig

_QUANTIZATION_WINDOWS = 256
_MAX_CALIBRATION_CLIPS = 300  # Each clip takes several passes through the encoder.
_PARTNER_FILE_NAME = "partner.json"


def train_model(config: WindowConfig, inputs: TrainingInputs, model_directory: Path) -> None:
    get_data = cache(partial(prepare_training_data, config, inputs))
    streaming_model = _prepare_streaming_model(config, inputs, get_data)
    network_tensors = _load_or_train_network(config, inputs, get_data)
    get_data.cache_clear()
    network = _build_network(config, network_tensors)
    head, acted_head = (
        nn.Linear(config.network.width, len(inputs.manifest.labels)) for _ in range(2)
    )
    nn.ModuleList([head, acted_head]).load_state_dict(select_by_prefix(network_tensors, "heads/"))
    interpolate_head(head, acted_head, config.acted_weight)

    prior_correction = config.prior_correction
    if isinstance(streaming_model, Student):
        head = _combine_heads(head, streaming_model.head, config.partner_weight)
        prior_correction *= 1 - config.partner_weight  # The partner's head is already corrected.
        with write_atomically(model_directory / _PARTNER_FILE_NAME) as temporary_path:
            temporary_path.write_text(streaming_model.architecture.model_dump_json(), "utf-8")
    model = _assemble_model(network, head, streaming_model)
    dev = subsample_clips(inputs.manifest.dev, _MAX_CALIBRATION_CLIPS)
    calibrate_streaming_model(model, inputs.manifest.train, dev, prior_correction)

    tensors = network_tensors | add_name_prefix(head.state_dict(), "head/")
    tensors |= add_name_prefix(streaming_model.state_dict(), "streaming/")
    write_tensors(tensors, model_directory / WEIGHTS_FILE_NAME)


def load_model(
    config: WindowConfig, summary: ModelSummary, model_directory: Path
) -> TrainedStreamingModel:
    class_count, embedding_size = len(summary.labels), config.architecture.embedding_size
    streaming_model: Student | VoiceActivityDetector
    if config.partner:
        table = json.loads((model_directory / _PARTNER_FILE_NAME).read_bytes())
        streaming_model = Student(class_count, StudentArchitecture.from_table(table))
        embedding_size += streaming_model.head.in_features
    else:
        streaming_model = VoiceActivityDetector(WINDOW_HOP_SAMPLES // STEP_SAMPLES)
    tensors, head = (
        read_tensors(model_directory / WEIGHTS_FILE_NAME),
        nn.Linear(embedding_size, class_count),
    )
    head.load_state_dict(select_by_prefix(tensors, "head/"))
    streaming_model.load_state_dict(select_by_prefix(tensors, "streaming/"))
    model = _assemble_model(_build_network(config, tensors), head, streaming_model)
    return TrainedStreamingModel(model, config, summary, 1)


def _prepare_streaming_model(
    config: WindowConfig, inputs: TrainingInputs, get_data: Callable[[], TrainingData]
) -> Student | VoiceActivityDetector:
    if config.partner:
        partner = cast(TrainedStreamingModel, inputs.dependencies[PARTNER_KEY])
        return cast(Student, partner.model).cpu()
    if config.uses_bundled_vad():
        return load_bundled_vad(WINDOW_HOP_SAMPLES)
    torch.manual_seed(config.vad.loop.seed)
    detector = VoiceActivityDetector(WINDOW_HOP_SAMPLES // STEP_SAMPLES).to(get_device())
    train_vad_stage(detector, config, inputs, get_data)
    return detector.cpu()


def _load_or_train_network(
    config: WindowConfig, inputs: TrainingInputs, get_data: Callable[[], TrainingData]
) -> dict[str, Tensor]:
    """Return the tensors of the network, its four-bit codes, and its two heads."""
    path = inputs.stage.get_path(".network.safetensors")
    if not is_true_everywhere(path.exists()):
        write_tensors(_train_network(config, inputs, get_data()), path)
    return read_tensors(path)


def _train_network(
    config: WindowConfig, inputs: TrainingInputs, data: TrainingData
) -> dict[str, Tensor]:
    torch.manual_seed(config.loop.seed)
    encoder, codes = _load_encoder(config.architecture).to(get_device()), {}
    tune_encoder(encoder, data, config.tuning, inputs.stage)
    torch.manual_seed(config.loop.seed)
    # Quantization comes first, so that the classifier trains on the features that it will receive.
    if config.architecture.four_bit_encoder:
        run_examples = partial(extract_window_features, encoder, data, _QUANTIZATION_WINDOWS)
        codes = compute_four_bit_codes(encoder, run_examples)
        apply_four_bit_codes(encoder, codes)
    classifier, *heads = train_window_classifier(
        extract_window_features(encoder, data, config.window_count),
        extract_dev_features(encoder, inputs.manifest.dev),
        config.network,
        LabelLoss(config.loss, inputs.manifest.train.vote_counts()).to(get_device()),
        config.loop,
        inputs.stage,
    )
    network = PooledEncoderNetwork(encoder, classifier)
    packed = get_packed_weights(network)
    weights = {name: tensor for name, tensor in network.state_dict().items() if name not in packed}
    tensors = add_name_prefix(weights, "network/") | add_name_prefix(codes, "codes/")
    return tensors | add_name_prefix(nn.ModuleList(heads).state_dict(), "heads/")


def _build_network(config: WindowConfig, tensors: dict[str, Tensor]) -> PooledEncoderNetwork:
    encoder = _load_encoder(config.architecture)
    classifier = PooledMlp(torch.zeros(1, 2 * encoder.width), config.network)
    network = PooledEncoderNetwork(encoder, classifier)
    # Four-bit matrices are stored only as their codes.
    network.load_state_dict(select_by_prefix(tensors, "network/"), strict=False)
    apply_four_bit_codes(encoder, select_by_prefix(tensors, "codes/"))
    return network


def _load_encoder(architecture: WindowArchitecture) -> EncoderFeatures:
    features = EncoderFeatures(architecture.encoder, architecture.layers, normalize=True)
    features.encoder.limit_input_length(WINDOW_HOPS * WINDOW_HOP_SAMPLES)
    features.encoder.network.set_attn_implementation("eager")  # faster on short windows
    return features.eval()


def _assemble_model(
    network: PooledEncoderNetwork, head: nn.Linear, streaming_model: Student | VoiceActivityDetector
) -> SlidingWindowModel:
    return SlidingWindowModel(
        network, head, streaming_model, hop_samples=WINDOW_HOP_SAMPLES, window_hops=WINDOW_HOPS
    ).eval()


def _combine_heads(head: nn.Linear, partner_head: nn.Linear, partner_weight: float) -> nn.Linear:
    """Return a layer over both embeddings that interpolates the two heads' logits."""
    combined = nn.Linear(head.in_features + partner_head.in_features, head.out_features)
    weights = [(1 - partner_weight) * head.weight, partner_weight * partner_head.weight]
    combined.weight.data = torch.cat(weights, 1).detach()
    combined.bias.data = head.bias.lerp(partner_head.bias, partner_weight).detach()
    return combined
