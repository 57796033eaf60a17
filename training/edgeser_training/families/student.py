"""The student family: a streaming network, trained from scratch or from a model file."""

from functools import cache, partial
from pathlib import Path
from typing import Annotated, Self

import torch
from pydantic import Field
from torch import nn

from edgeser.model import find_model
from edgeser_export.int8 import has_weights, load_weights
from edgeser_training.config import LearningRateScale
from edgeser_training.distillation.student_batches import (
    MIN_BATCH_SIZE_FOR_COPIES,
    create_batch_loader,
)
from edgeser_training.distillation.student_loss import StudentTrainingModule
from edgeser_training.families.base import ModelSummary, TrainingInputs
from edgeser_training.families.model_files import WEIGHTS_FILE_NAME
from edgeser_training.families.streaming_config import StreamingTrainingConfig
from edgeser_training.families.streaming_data import prepare_training_data, train_vad_stage
from edgeser_training.families.streaming_model import (
    VALIDATION_TEMPERATURES,
    TrainedStreamingModel,
    calibrate_streaming_model,
    load_validation_set,
    subsample_clips,
)
from edgeser_training.features.device import get_device
from edgeser_training.inference.streaming_outputs import SpeechHopBatch, compute_hop_embeddings
from edgeser_training.networks.student import MAX_STEPS_PER_CALL, Student, StudentArchitecture
from edgeser_training.optimization.calibration import interpolate_head
from edgeser_training.optimization.checkpoint import read_tensors, write_tensors
from edgeser_training.optimization.loop import Objective, run_training_loop
from edgeser_training.optimization.losses import LabelLoss

_MAX_CALIBRATION_CLIPS = 2000


class StudentConfig(StreamingTrainingConfig):
    initial_model: Annotated[str, Field(alias="start")] = ""
    """A streaming model's name or file. Training starts from its weights, with a new head."""
    pretrained_rate_scale: Annotated[LearningRateScale, Field(alias="pretrained_rate")] = 0.1
    """The factor on the learning rate of pretrained weights."""
    speech_bias: Annotated[float, Field(ge=-10, le=10)] = 0.0
    """Added to the speech logit after training. Higher values trade misses for false alarms."""
    batch_reuse_count: Annotated[int, Field(ge=1, le=16, alias="batch_reuse")] = 1
    """Steps that train on each augmented batch. Above 1, a step on a CPU is faster."""
    architecture: Annotated[StudentArchitecture, Field(alias="shape")] = StudentArchitecture()

    def get_parent_model(self) -> str:
        return self.initial_model

    def uses_bundled_vad(self) -> bool:
        return not (self.initial_model or self.vad.is_trained)

    def reset_post_training_settings(self) -> Self:
        return super().reset_post_training_settings().model_copy(update={"speech_bias": 0.0})

    def get_cache_identity(self) -> object:
        """The recipe's identity covers the contents of the initial model."""
        return {**dict(self), "initial_model": bool(self.initial_model)}

    def get_unused_keys(self) -> dict[str, str]:
        unused = super().get_unused_keys()
        if not (self.initial_model or self.architecture.encoder):
            unused["pretrained_rate"] = "without start or shape.encoder"
        if self.architecture.verify_speech:
            unused.pop("gate.false_alarm_cost", None)
        else:
            unused["speech_bias"] = "without shape.verify_speech"
        distillation = self.distillation
        if (
            distillation.consistency_loss_weight
            and distillation.batch_size < MIN_BATCH_SIZE_FOR_COPIES
        ):
            unused["distil.steadiness"] = f"with distil.rows below {MIN_BATCH_SIZE_FOR_COPIES}"
        return unused


CONFIG_CLASS = StudentConfig


def train_model(config: StudentConfig, inputs: TrainingInputs, model_directory: Path) -> None:
    manifest, device = inputs.manifest, get_device()
    student = _initialize_student(len(manifest.labels), config)
    module = StudentTrainingModule(student, config.vad.false_alarm_cost).to(device)
    # Preparation takes minutes, and a run whose checkpoints are finished does not need it.
    get_data = cache(partial(prepare_training_data, config, inputs))
    get_validation_set = cache(partial(load_validation_set, manifest.dev, device))
    if config.vad.is_trained:
        train_vad_stage(student, config, inputs, get_data)
    student.vad.requires_grad_(False)

    def compute_dev_loss() -> float:
        waveforms, targets = get_validation_set()
        hops = SpeechHopBatch(list(compute_hop_embeddings(student, waveforms)), device)
        logits = student.head(hops.embeddings)
        losses = [hops.compute_cross_entropy(logits / t, targets) for t in VALIDATION_TEMPERATURES]
        return float(min(losses))

    label_loss = LabelLoss(config.loss, manifest.train.vote_counts()).to(device)
    pretrained = list(_get_backbone(student)) if config.initial_model else ["trunk.encoder"]
    load_batch = create_batch_loader(student, get_data, config.batch_reuse_count, config.loop.seed)
    objective = Objective(
        lambda step: module.compute_loss(load_batch(step), get_data(), label_loss),
        compute_dev_loss,
        get_data,
        {f"student.{name}.": config.pretrained_rate_scale for name in pretrained},
    )
    run_training_loop(module, objective, config.loop, inputs.stage)
    get_data.cache_clear()

    if student.speech_verifier is not None:
        student.speech_verifier.bias.data += config.speech_bias
    interpolate_head(student.head, module.acted_head, config.acted_weight)
    dev = subsample_clips(manifest.dev, _MAX_CALIBRATION_CLIPS)
    calibrate_streaming_model(student, manifest.train, dev, config.prior_correction)
    write_tensors(student.state_dict(), model_directory / WEIGHTS_FILE_NAME)


def load_model(
    config: StudentConfig, summary: ModelSummary, model_directory: Path
) -> TrainedStreamingModel:
    student = Student(len(summary.labels), config.architecture)
    student.load_state_dict(read_tensors(model_directory / WEIGHTS_FILE_NAME))
    max_hops = MAX_STEPS_PER_CALL // config.architecture.hop_steps
    return TrainedStreamingModel(student.to(get_device()).eval(), config, summary, max_hops)


def _initialize_student(class_count: int, config: StudentConfig) -> Student:
    torch.manual_seed(config.loop.seed)
    student = Student(class_count, config.architecture)
    if config.initial_model:
        path, backbone = find_model(config.initial_model), _get_backbone(student)
        # The verifier of a student whose file has none starts from zeros, which is no correction.
        if "speech_verifier" in backbone and not has_weights(path, "speech_verifier."):
            del backbone["speech_verifier"]
        load_weights(backbone, path)
    elif config.uses_bundled_vad():
        load_weights(student.vad, find_model("default"), Student.STORED_NAMES["vad"] + ".")
    return student


class _Backbone(nn.ModuleDict):
    STORED_NAMES = Student.STORED_NAMES


def _get_backbone(student: Student) -> _Backbone:
    """Return all of `student` but its head."""
    return _Backbone({name: child for name, child in student.named_children() if name != "head"})
