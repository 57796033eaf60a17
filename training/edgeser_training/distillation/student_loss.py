"""A student's training loss on a batch of sequences."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from edgeser.contract import SAMPLE_RATE, SPEECH_THRESHOLD
from edgeser.summary import FULL_WEIGHT_AFTER_S
from edgeser_export.streaming_state import StreamingState
from edgeser_training.augmentation.voice_perturbation import BLOCK_SAMPLES
from edgeser_training.distillation.detection_loss import (
    compute_detection_loss,
    compute_weighted_mean,
)
from edgeser_training.distillation.student_batches import StudentBatch
from edgeser_training.distillation.teacher_targets import FRAME_TARGET_SIZE
from edgeser_training.distillation.training_data import TrainingData
from edgeser_training.features.device import autocast_bfloat16
from edgeser_training.networks.student import Student, StudentOutput
from edgeser_training.optimization.losses import LabelLoss, mask_logits
from edgeser_training.sampling.sequences import (
    EXAMPLES_PER_SEQUENCE,
    SequenceBatch,
    split_sequences,
)

_TARGET_DELAY_BLOCKS = 2  # The teacher is not causal, so the student gets 80 ms of look-ahead.
_VERIFIER_LOSS_WEIGHT = 0.4


@dataclass(frozen=True)
class _HopAssignment:
    """The hops of each example in a sequence. P is the number of example positions."""

    membership: Tensor  # [batch, hops, P], one-hot
    hop_weights: Tensor  # [batch, hops, P], the weights that `predict` would use
    example_weights: Tensor  # [batch, P], each example's seconds of speech, up to 1

    def pool_log_probabilities(self, logits: Tensor) -> Tensor:
        """Average `logits` [batch, hops, 2, C] as probabilities, to [batch, P, 2, C]."""
        summed = torch.einsum("bhp,bhkc->bpkc", self.hop_weights, logits.softmax(-1))
        return (summed + 1e-8).log().log_softmax(-1)


class StudentTrainingModule(nn.Module):
    """A student with the auxiliary outputs that only training uses."""

    def __init__(self, student: Student, false_alarm_cost: float) -> None:
        super().__init__()
        self.student, self.false_alarm_cost = student, false_alarm_cost
        self.acted_head = nn.Linear(student.head.in_features, student.head.out_features)
        # A step of 80 ms predicts two blocks.
        step_feature_size = student.embedding_layer.in_features
        self.teacher_projection = nn.Linear(step_feature_size, 2 * FRAME_TARGET_SIZE)

    def compute_loss(
        self, prepared: StudentBatch, data: TrainingData, label_loss: LabelLoss
    ) -> Tensor:
        config, verifier = data.config, self.student.speech_verifier
        batch, copy_count = prepared.sequences, prepared.copy_count
        output = StudentOutput(
            *(
                split_sequences(x, prepared.sequences_per_input, config.batch_size)
                for x in self.student.encode_input(prepared.inputs, StreamingState())
            )
        )
        hops = self._assign_hops(output, batch)
        embedding = nn.functional.dropout(output.embedding, config.dropout)
        targets, class_mask = data.get_targets(batch.example_indices)
        loss = self._compute_label_loss(embedding, hops, targets, class_mask, label_loss)
        if copy_count:
            consistency_loss = self._compute_consistency_loss(output.embedding, hops, copy_count)
            loss = loss + config.consistency_loss_weight * consistency_loss
        if verifier is not None:
            # The VAD fits the training noise, so a verifier of its errors would learn nothing.
            logits, cost = verifier(output.step_features)[..., 0], self.false_alarm_cost
            detection_loss = compute_detection_loss(
                logits, batch, data.buffer, cost, is_concatenated=prepared.sequences_per_input > 1
            )
            loss = loss + _VERIFIER_LOSS_WEIGHT * detection_loss
        if data.teacher_targets is None:
            return loss
        delay = (_TARGET_DELAY_BLOCKS, -_TARGET_DELAY_BLOCKS)
        block_indices = nn.functional.pad(batch.block_indices, delay)
        with autocast_bfloat16(batch.audio.device):
            predicted = self.teacher_projection(output.step_features)
        predicted = predicted.reshape(*block_indices.shape, -1).float()
        return loss + data.compute_frame_loss(predicted, block_indices)

    def _compute_logits(self, embedding: Tensor) -> Tensor:
        return torch.stack([self.student.head(embedding), self.acted_head(embedding)], -2)

    def _assign_hops(self, output: StudentOutput, batch: SequenceBatch) -> _HopAssignment:
        hop_blocks = self.student.hop_samples // BLOCK_SAMPLES
        hop_centers = slice(hop_blocks // 2, None, hop_blocks)
        membership = nn.functional.one_hot(
            batch.positions[:, hop_centers], EXAMPLES_PER_SEQUENCE
        ).float()
        is_detected = (output.speech > SPEECH_THRESHOLD) & ~batch.is_muted[:, hop_centers]
        is_speech = membership * is_detected[..., None]
        speech_s = is_speech.cumsum(1) * (self.student.hop_samples / SAMPLE_RATE)
        hop_weights = is_speech * speech_s.clamp(max=FULL_WEIGHT_AFTER_S)
        return _HopAssignment(membership, hop_weights, speech_s[:, -1].clamp(max=1))

    def _compute_label_loss(
        self,
        embedding: Tensor,
        hops: _HopAssignment,
        targets: Tensor,
        class_mask: Tensor,
        label_loss: LabelLoss,
    ) -> Tensor:
        """Return the mean of the hop-level and the example-level losses."""
        logits = mask_logits(
            self._compute_logits(embedding), hops.membership @ class_mask.float() > 0
        )
        hop_losses = label_loss(logits, torch.einsum("bhp,bpkc->bhkc", hops.membership, targets))
        example_losses = label_loss(hops.pool_log_probabilities(logits), targets)
        hop_loss = compute_weighted_mean(hop_losses.mean(-1), hops.hop_weights.sum(-1))
        return (hop_loss + compute_weighted_mean(example_losses.mean(-1), hops.example_weights)) / 2

    def _compute_consistency_loss(
        self, embedding: Tensor, hops: _HopAssignment, copy_count: int
    ) -> Tensor:
        """Return the symmetric KL divergence between sequences and their delayed copies."""
        log_probabilities = hops.pool_log_probabilities(self._compute_logits(embedding))
        original, delayed = log_probabilities[:copy_count], log_probabilities[-copy_count:]
        divergences = ((original.exp() - delayed.exp()) * (original - delayed)).sum(-1).mean(-1)
        weights = torch.minimum(
            hops.example_weights[:copy_count], hops.example_weights[-copy_count:]
        )
        # The delay truncates a sequence, so only examples that another one follows are complete.
        return compute_weighted_mean(divergences[:, :-1], weights[:, :-1] * (weights[:, 1:] > 0))
