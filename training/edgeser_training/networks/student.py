"""The streaming student: a trunk, an LSTM, and a decaying mean over the last seconds of speech."""

from typing import Annotated, ClassVar, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from edgeser_export.streaming_state import StreamingState
from edgeser_training.config import Config, LayerNumber, LayerWidth
from edgeser_training.features.device import autocast_bfloat16
from edgeser_training.features.encoder_files import get_encoder_identity
from edgeser_training.features.front_end import (
    HOP_STEPS,
    MEL_BAND_COUNT,
    STEP_FRAMES,
    STEP_SAMPLES,
    FrameFeatures,
    FrontEnd,
    regroup_frames,
)
from edgeser_training.features.spectrum import create_constant
from edgeser_training.networks.speech_mean import LOG_DECAY_PER_PAUSE_STEP, CausalSpeechMean
from edgeser_training.networks.trunks import CausalWhisperTrunk, ConvolutionalTrunk, EncoderTrunk
from edgeser_training.networks.vad import VadNetwork, compute_relative_log_mel, pool_speech_steps

FEATURE_COUNT = MEL_BAND_COUNT + 3
_MIN_STEP_WEIGHT = 0.003  # Without speech, the means are over all the audio.
MAX_STEPS_PER_CALL = 96  # 7.68 s, the longest input of the exported graph


class StudentArchitecture(Config):
    width: LayerWidth = 128
    """Channels of the convolutions at 50 and 25 frames per second."""
    step_width: LayerWidth = 192
    """Channels of the trunk's output, at 12.5 steps per second."""
    lstm_width: LayerWidth = 128
    """The LSTM's hidden size."""
    embedding_size: Annotated[LayerWidth, Field(alias="embedding")] = 160
    """The size of the pooled vector that the output layer reads."""
    hop_steps: Annotated[int, Field(ge=1, le=24)] = HOP_STEPS
    """Steps of 80 ms per hop. It must divide 96."""
    encoder: str = ""
    """A pretrained encoder to use as the trunk, in place of the convolutions."""
    encoder_depth: LayerNumber = 4
    """The number of its layers to keep."""
    attention_hops: Annotated[int, Field(ge=0, le=32)] = 0
    """Earlier hops that a Whisper encoder attends to, causally; 0 encodes each hop on its own."""
    verify_speech: bool = False
    """Add to the VAD's logit that of a second detector, which reads the LSTM's output."""

    @model_validator(mode="after")
    def _check_hop_steps(self) -> Self:
        if MAX_STEPS_PER_CALL % self.hop_steps:
            raise ValueError(f"hop_steps must divide {MAX_STEPS_PER_CALL}, got {self.hop_steps}")
        return self

    def get_unused_keys(self) -> dict[str, str]:
        if self.encoder:
            return {"width": "with shape.encoder"}
        return dict.fromkeys(("encoder_depth", "attention_hops"), "without shape.encoder")

    def get_encoder_depths(self) -> list[tuple[str, int]]:
        return [(self.encoder, self.encoder_depth)] if self.encoder else []

    def get_cache_identity(self) -> object:
        return {**dict(self), "encoder": get_encoder_identity(self.encoder)}


class StudentInput(NamedTuple):
    """What the front end and the VAD, which distillation does not train, compute from audio."""

    audio: Tensor  # [..., N]
    features: Tensor  # [..., frames, FEATURE_COUNT]
    level: Tensor  # [..., steps, 1]
    vad_logits: Tensor  # [..., steps, 1]
    step_weights: Tensor  # [..., steps, 1]
    log_decay: Tensor  # [..., steps, 1]


class StudentOutput(NamedTuple):
    step_features: Tensor  # [..., steps, step_width + lstm_width], the input of distillation
    embedding: Tensor  # [..., hops, embedding_size]
    speech: Tensor  # [..., hops]


class CausalNormalization(nn.Module):
    """Normalizes frames by the level and the pitch of the utterance's last 3.2 s."""

    def __init__(self) -> None:
        super().__init__()
        self.step_sum = create_constant(np.tile(np.eye(3), (STEP_FRAMES, 1)))
        self.moving_mean = CausalSpeechMean(np.minimum(np.arange(1, 41), 20) / 20, 2)

    def forward(
        self, frames: FrameFeatures, step_weights: Tensor, log_decay: Tensor, state: StreamingState
    ) -> tuple[Tensor, Tensor]:
        """Return the features [..., frames, FEATURE_COUNT], and the level [..., steps, 1]."""
        mel, amplitude, pitch, voicing = frames
        # Weighting by amplitude keeps short pauses out of the means.
        moments = torch.cat([amplitude * amplitude, amplitude * pitch, amplitude], -1)
        moments = (regroup_frames(moments, 3 * STEP_FRAMES) @ self.step_sum) * step_weights
        means = self.moving_mean(torch.cat([moments, log_decay], -1), state)
        level, mean_pitch = torch.split(means, [1, 1], -1)
        relative_pitch = (
            regroup_frames(regroup_frames(pitch, STEP_FRAMES) - mean_pitch, 1) * voicing
        )
        log_mel = compute_relative_log_mel(mel, level, 1e-4)
        return torch.cat([log_mel, pitch, voicing, relative_pitch], -1), level


def _create_decay_pooling(
    architecture: StudentArchitecture, decay_start_step: int, decay_end_step: int
) -> CausalSpeechMean:
    """A hop's weight falls linearly from 1 to 0 between these two ages."""
    ages = np.arange(0, decay_end_step, architecture.hop_steps)[::-1]
    weights = np.interp(ages, [decay_start_step, decay_end_step], [1, 0])
    return CausalSpeechMean(weights, architecture.embedding_size)


def _build_trunk(architecture: StudentArchitecture) -> nn.Module:
    if not architecture.encoder:
        return ConvolutionalTrunk(FEATURE_COUNT, architecture.width, architecture.step_width)
    encoder = architecture.encoder, architecture.encoder_depth
    sizes = architecture.hop_steps * STEP_SAMPLES, architecture.step_width
    if architecture.attention_hops:
        return CausalWhisperTrunk(FEATURE_COUNT, *encoder, *sizes, architecture.attention_hops)
    return EncoderTrunk(FEATURE_COUNT, *encoder, *sizes)


class Student(nn.Module):
    """Maps audio [..., N] of whole hops to probabilities [..., hops, C] and speech [..., hops]."""

    STORED_NAMES: ClassVar = {"vad": "gate", "embedding_layer": "value"}

    def __init__(self, class_count: int, architecture: StudentArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.hop_samples = architecture.hop_steps * STEP_SAMPLES
        step_feature_size = architecture.step_width + architecture.lstm_width
        self.front_end = FrontEnd()
        self.vad = VadNetwork()
        self.normalization = CausalNormalization()
        self.trunk = _build_trunk(architecture)
        self.lstm = nn.LSTM(architecture.step_width, architecture.lstm_width)
        self.embedding_layer = nn.Linear(step_feature_size, architecture.embedding_size)
        self.speech_verifier = None
        if architecture.verify_speech:
            self.speech_verifier = nn.Linear(step_feature_size, 1)
            for parameter in self.speech_verifier.parameters():
                nn.init.zeros_(parameter)
        self.hop_sum = create_constant(np.ones((1, architecture.hop_steps)))
        self.training_pooling = _create_decay_pooling(architecture, 0, 30)
        # A slightly longer window at inference trades label switches for latency.
        self.pooling = _create_decay_pooling(architecture, 12, 35)
        self.head = nn.Linear(architecture.embedding_size, class_count)

    def compute_input(self, audio: Tensor, state: StreamingState) -> StudentInput:
        frames = self.front_end(audio, state)
        vad_logits = self.vad(frames, state)
        speech = vad_logits.sigmoid()
        step_weights = speech + _MIN_STEP_WEIGHT
        log_decay = LOG_DECAY_PER_PAUSE_STEP * (1 - speech)
        features, level = self.normalization(frames, step_weights, log_decay, state)
        return StudentInput(audio, features, level, vad_logits, step_weights, log_decay)

    def encode_input(self, inputs: StudentInput, state: StreamingState) -> StudentOutput:
        audio, features, level, speech_logits, step_weights, log_decay = inputs
        with autocast_bfloat16(audio.device, enabled=self.training):
            trunk_output = self.trunk(audio, features, level, state).float()
        step_features = torch.cat([trunk_output, state.run_lstm(self.lstm, trunk_output)], -1)

        hop_steps, width = self.architecture.hop_steps, self.architecture.embedding_size + 2
        with autocast_bfloat16(audio.device, enabled=self.training):
            values = self.embedding_layer(step_features).relu() * step_weights
        steps = torch.cat([values, step_weights, log_decay], -1)
        hops = self.hop_sum @ steps.reshape(*audio.shape[:-1], -1, hop_steps, width)
        pooling = self.training_pooling if self.training else self.pooling
        embedding = pooling(hops.reshape(*audio.shape[:-1], -1, width), state)
        if self.speech_verifier is not None:
            speech_logits = speech_logits + self.speech_verifier(step_features)
        hop_speech = pool_speech_steps(speech_logits.sigmoid(), hop_steps)
        return StudentOutput(step_features, embedding, hop_speech)

    def encode_audio(self, audio: Tensor, state: StreamingState) -> StudentOutput:
        return self.encode_input(self.compute_input(audio, state), state)

    def forward(self, audio: Tensor, state: StreamingState) -> tuple[Tensor, Tensor]:
        output = self.encode_audio(audio, state)
        return self.head(output.embedding).softmax(-1), output.speech
