"""Preparing the `TrainingData` of the student and window families."""

import logging
from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from edgeser.contract import SAMPLE_RATE
from edgeser.errors import DataError
from edgeser_training.augmentation.channel import (
    OUTPUT_RMS,
    SEQUENCE_SAMPLES,
    ChannelAugmenter,
    ChannelConfig,
)
from edgeser_training.augmentation.channel_assets import prepare_channel_assets
from edgeser_training.augmentation.denoising import denoise_and_dereverberate
from edgeser_training.augmentation.random_values import sample_uniform
from edgeser_training.cache.keys import compute_cache_key
from edgeser_training.cache.run_directory import Stage
from edgeser_training.data.label_names import get_standard_name
from edgeser_training.distillation.teacher_targets import load_or_compute_teacher_targets
from edgeser_training.distillation.teachers import (
    ClipModelTeacher,
    EncoderTeacher,
    Teacher,
)
from edgeser_training.distillation.training_data import TrainingData
from edgeser_training.families.base import TrainingInputs
from edgeser_training.families.clip import TrainedClipModel
from edgeser_training.families.streaming_config import TEACHER_MODEL_KEY, StreamingTrainingConfig
from edgeser_training.families.vad_training import train_vad
from edgeser_training.features.device import get_device
from edgeser_training.networks.student import Student
from edgeser_training.networks.vad import VoiceActivityDetector
from edgeser_training.sampling.audio_buffer import AudioBuffer
from edgeser_training.sampling.segments import load_segments

logger = logging.getLogger(__name__)

_DEGRADED_CHANNEL = ChannelConfig(
    reverb_probability=1,
    noise_probability=1,
    snr_db=(15, 30),
    telephone_probability=0,
    clipping_probability=0,
)


def prepare_training_data(config: StreamingTrainingConfig, inputs: TrainingInputs) -> TrainingData:
    manifest, run, device = inputs.manifest, inputs.stage.run, get_device()
    teacher, scratch_directory = _create_teacher(config, inputs), run.scratch_directory
    distillation = config.distillation
    neutral_weight = distillation.assumed_neutral_weight
    dataset = load_segments(manifest, device, run, neutral_weight)
    hours = dataset.waveforms.lengths.sum() / SAMPLE_RATE / 3600
    variant_count = int(np.clip(config.max_hours / hours, 1, config.variant_count))
    logger.info("Preparing %.2f h of audio in %d variant(s).", hours, variant_count)
    augmenter = ChannelAugmenter(prepare_channel_assets(manifest, dataset.waveforms, run), device)
    buffer = AudioBuffer(dataset, variant_count, scratch_directory)

    teacher_targets = None
    if teacher:
        # The key leaves out the student's settings, so that students share a teacher's targets.
        # The order of the examples depends on the device's batch size.
        key = compute_cache_key(
            manifest.sources,
            teacher,
            config.teacher,
            neutral_weight,
            variant_count,
            device.type,
        )
        teacher_targets = load_or_compute_teacher_targets(
            dataset, buffer, teacher, config.teacher, Stage("teacher", run, key)
        )

    # The teacher's input is the audio before these transforms.
    is_assumed_neutral = dataset.is_assumed_neutral[buffer.segment_indices]
    torch.manual_seed(config.loop.seed)
    uniform_samples = sample_uniform(0, 1, len(is_assumed_neutral), device=device)
    is_denoised = ~is_assumed_neutral & (uniform_samples < distillation.denoising_probability)
    buffer.apply_transform(is_denoised, denoise_and_dereverberate, "Denoising")
    is_degraded = is_assumed_neutral & distillation.degrade_assumed_neutral
    buffer.apply_transform(is_degraded, partial(_add_reverb_and_noise, augmenter), "Adding noise")
    return TrainingData(dataset, buffer, augmenter, teacher_targets, distillation)


def train_vad_stage(
    model: Student | VoiceActivityDetector,
    config: StreamingTrainingConfig,
    inputs: TrainingInputs,
    get_data: Callable[[], TrainingData],
) -> None:
    """The VAD ignores the teacher, so recipes with the same audio settings share its checkpoint."""
    distillation = config.distillation
    key = compute_cache_key(
        [tensor.cpu().numpy() for tensor in model.vad.state_dict().values()],
        inputs.manifest,
        config.vad,
        [config.variant_count, config.max_hours, config.loop.seed],
        [distillation.denoising_probability, distillation.degrade_assumed_neutral],
    )
    train_vad(model, get_data, config.vad, Stage("vad", inputs.stage.run, key))


def _create_teacher(config: StreamingTrainingConfig, inputs: TrainingInputs) -> Teacher | None:
    if not config.teacher.clip_model:
        return EncoderTeacher(config.teacher) if config.teacher.encoder else None
    model = cast(TrainedClipModel, inputs.dependencies[TEACHER_MODEL_KEY])
    teacher_labels = [get_standard_name(label) for label in model.summary.labels]
    student_labels = [get_standard_name(label) for label in inputs.manifest.labels]
    if absent := set(student_labels) - set(teacher_labels):
        raise DataError(
            f"teacher.model {config.teacher.clip_model!r} lacks the class {min(absent)!r}; "
            "train the teacher on all of the data's labels"
        )
    class_indices = [teacher_labels.index(label) for label in student_labels]
    return ClipModelTeacher(model.build_waveform_classifier(), class_indices, model.summary.key)


def _add_reverb_and_noise(augmenter: ChannelAugmenter, waveforms: Tensor) -> Tensor:
    padded = nn.functional.pad(waveforms, (0, SEQUENCE_SAMPLES - waveforms.shape[1]))
    return augmenter(padded, _DEGRADED_CHANNEL)[:, : waveforms.shape[1]] / OUTPUT_RMS
