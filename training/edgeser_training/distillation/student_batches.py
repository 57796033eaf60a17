"""A student's training batches, prepared as far as its trainable layers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from edgeser_export.streaming_state import StreamingState
from edgeser_training.distillation.training_data import TrainingData
from edgeser_training.networks.student import Student, StudentInput
from edgeser_training.optimization.distributed import fork_seeded_rng
from edgeser_training.sampling.sequences import (
    SequenceBatch,
    concatenate_sequences,
    sample_sequences,
)

MIN_BATCH_SIZE_FOR_COPIES = 4
_SEQUENCES_PER_DELAYED_COPY = 6
_LONG_INPUT_INTERVAL = 8  # in batches
_LONG_INPUT_SEQUENCES = 4
_MAX_COPY_DELAY_SAMPLES = 15_360
_VERIFIER_MUTE_PROBABILITY = 0.2
_BATCHES_PER_POOL = 64


@dataclass(frozen=True)
class StudentBatch:
    sequences: SequenceBatch
    inputs: StudentInput
    sequences_per_input: int
    copy_count: int  # The last sequences are delayed copies of the first.


def create_batch_loader(
    student: Student, get_data: Callable[[], TrainingData], reuse_count: int, seed: int
) -> Callable[[int], StudentBatch]:
    """Return a function from a step to its batch. Each batch serves `reuse_count` steps.

    On a CPU, preparing a batch costs as much as training on it (data echoing, Choi et al. 2019).
    """
    pool_size = _BATCHES_PER_POOL if reuse_count > 1 else 1

    @functools.lru_cache(maxsize=pool_size)
    def load_batch(batch_index: int) -> StudentBatch:
        with fork_seeded_rng(seed, batch_index):
            return _prepare_batch(student, get_data(), batch_index)

    return lambda step: load_batch(step // (pool_size * reuse_count) * pool_size + step % pool_size)


@torch.no_grad()
def _prepare_batch(student: Student, data: TrainingData, batch_index: int) -> StudentBatch:
    config = data.config
    copy_count = 0
    if config.consistency_loss_weight and config.batch_size >= MIN_BATCH_SIZE_FOR_COPIES:
        copy_count = max(config.batch_size // _SEQUENCES_PER_DELAYED_COPY, 1)
    mute_probability = 0 if student.speech_verifier is None else _VERIFIER_MUTE_PROBABILITY
    batch = sample_sequences(
        data.buffer, config.batch_size - copy_count, config.crop_probability, mute_probability
    )
    batch = replace(batch, audio=data.apply_channel(batch.audio))
    delay_samples = int(torch.randint(_MAX_COPY_DELAY_SAMPLES, ()))
    batch = batch.append_delayed_copies(copy_count, delay_samples)
    is_long = batch_index % _LONG_INPUT_INTERVAL == _LONG_INPUT_INTERVAL - 1
    sequences_per_input = _LONG_INPUT_SEQUENCES if is_long else 1
    audio = concatenate_sequences(batch.audio, sequences_per_input)
    inputs = student.compute_input(audio, StreamingState())
    if not student.architecture.encoder:  # Only an encoder reads the audio, which is large.
        inputs = inputs._replace(audio=audio.new_zeros(len(audio), 0))
    batch = replace(batch, audio=audio.new_zeros(config.batch_size, 0))
    return StudentBatch(batch, inputs, sequences_per_input, copy_count)
