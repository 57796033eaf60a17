"""Training the voice activity detector."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from edgeser_export.streaming_state import StreamingState
from edgeser_training.augmentation.channel import ChannelConfig
from edgeser_training.cache.run_directory import Stage
from edgeser_training.config import Config
from edgeser_training.distillation.detection_loss import compute_detection_loss
from edgeser_training.distillation.training_data import BatchSize, TrainingData
from edgeser_training.features.front_end import FrameFeatures, FrontEnd
from edgeser_training.networks.student import Student
from edgeser_training.networks.vad import VoiceActivityDetector
from edgeser_training.optimization.distributed import fork_seeded_rng
from edgeser_training.optimization.loop import Objective, run_training_loop
from edgeser_training.optimization.loop_config import (
    AuxiliaryLoopConfig,
    LearningRate,
    StepCount,
    WeightDecay,
)
from edgeser_training.sampling.sequences import (
    SequenceBatch,
    sample_sequences,
    split_sequences,
)

# Simulating a sequence costs many training steps, so each is reused from a pool for a while.
_BATCHES_PER_POOL, _STEPS_PER_POOL = 30, 300
_CROP_PROBABILITY = 0.4
_MUTE_PROBABILITY = 0.7
_LONG_INPUT_SEQUENCES = 5
_CHANNEL = ChannelConfig(noise_probability=0.8, snr_db=(2.0, 30.0), equalizer_db=5.0)


class VadLoopConfig(AuxiliaryLoopConfig):
    steps: StepCount = 3000
    learning_rate: LearningRate = 5e-3
    weight_decay: WeightDecay = 0.05


class VadConfig(Config):
    is_trained: Annotated[bool, Field(alias="learn")] = False
    """Train a new voice activity detector in place of the default model's."""
    batch_size: Annotated[BatchSize, Field(alias="rows")] = 120
    """Sequences of 7.68 s per batch."""
    false_alarm_cost: Annotated[float, Field(gt=0, le=1000)] = 3.0
    """The loss weight of audio without speech, for the VAD and for a student's speech verifier."""
    loop: VadLoopConfig = VadLoopConfig()

    def get_unused_keys(self) -> dict[str, str]:
        keys = () if self.is_trained else ("rows", "loop")
        return dict.fromkeys(keys, "unless gate.learn is true")


def train_vad(
    model: Student | VoiceActivityDetector,
    get_data: Callable[[], TrainingData],
    config: VadConfig,
    stage: Stage,
) -> None:
    """Speech often starts late in a sequence, and sequences are often concatenated.

    Otherwise the network would learn that a long silence continues, and miss late speech.
    """

    @functools.lru_cache(maxsize=1)
    def get_pool(pool_index: int) -> tuple[FrameFeatures, SequenceBatch]:
        with fork_seeded_rng(config.loop.seed, pool_index):
            return _sample_pool(model.front_end, get_data(), config.batch_size)

    def compute_loss(step: int) -> Tensor:
        pool_frames, pool = get_pool(step // _STEPS_PER_POOL)
        count = _LONG_INPUT_SEQUENCES if step % 3 == 2 else 1
        # Repeated rows fill the last long input.
        size = config.batch_size + -config.batch_size % count
        indices = torch.randint(len(pool.positions), (size,), device=pool.positions.device)
        frames = FrameFeatures(
            *(x[indices].reshape(size // count, -1, x.shape[-1]) for x in pool_frames)
        )
        logits = split_sequences(model.vad(frames, StreamingState()), count, size)[..., 0]
        batch = SequenceBatch(*(x[indices] for x in vars(pool).values()))
        return compute_detection_loss(
            logits, batch, get_data().buffer, config.false_alarm_cost, is_concatenated=count > 1
        )

    objective = Objective(compute_loss, prepare_data=get_data)
    run_training_loop(model.vad, objective, config.loop, stage)


@torch.no_grad()
def _sample_pool(
    front_end: FrontEnd, data: TrainingData, batch_size: int
) -> tuple[FrameFeatures, SequenceBatch]:
    """Return the features of many sequences, and those sequences without their audio."""
    features, batches = [], []
    for _ in range(_BATCHES_PER_POOL):
        batch = sample_sequences(data.buffer, batch_size, _CROP_PROBABILITY, _MUTE_PROBABILITY)
        features.append(front_end(data.augmenter(batch.audio, _CHANNEL), StreamingState()))
        batches.append(vars(replace(batch, audio=batch.audio.new_zeros(batch_size, 0))).values())
    return (
        FrameFeatures(*map(torch.cat, zip(*features, strict=True))),
        SequenceBatch(*map(torch.cat, zip(*batches, strict=True))),
    )
