"""The HCW and HCS feature sets of Grossi et al. (2024).

docs/handcrafted.md lists the details that the paper does not specify, and the values used here.
"""

import math

import numpy as np
import torch
from scipy import fft, signal
from torch import Tensor, nn

from edgeser.contract import SAMPLE_RATE, SPEECH_THRESHOLD
from edgeser.summary import UTTERANCE_PAUSE_S
from edgeser_export.streaming_state import StreamingState
from edgeser_training.features.front_end import HOP_SAMPLES, REFERENCE_PITCH_HZ, FrameFeatures
from edgeser_training.features.handcrafted.highpass import HighPassFilter
from edgeser_training.features.handcrafted.statistics import (
    Feature,
    compute_span_mask,
    gather_windows,
    normalize_weights,
)
from edgeser_training.features.mel import create_mel_filters
from edgeser_training.features.spectrum import PowerSpectrum, create_constant

_TRIM_ENERGY_FRACTION = 0.05
_ZERO_CROSSING_THRESHOLD = 1e-6  # Samples within rounding error of zero count as positive.
_MAX_UTTERANCE_S = 9.6
_WARMUP_FRAMES = 3  # Their windows or deltas extend before the start of the stream.
# Each functional, and the template of its feature group's name.
_FUNCTIONALS = {
    "mean": "average {}",
    "std": "{} variation",
    "min": "lowest {}",
    "max": "highest {}",
}
_PROSODY_GROUPS = {"energy": "loudness", "zero-crossing rate": "hiss", "pitch": "pitch"}


def _get_mfcc_groups(mfcc_count: int) -> dict[str, str]:
    """Map the name of each MFCC to the name of its feature group."""
    groups = ["loudness", "brightness", *["vowel colour"] * 3, *["fine timbre"] * (mfcc_count - 5)]
    return {f"MFCC {number}": group for number, group in enumerate(groups)}


class _PaperFunctionals(nn.Module):
    """A high-pass filter, frames with 50 % overlap, MFCCs, and four functionals per descriptor."""

    hop_samples: int
    stride_samples: int
    descriptor_groups: dict[str, str]

    def __init__(
        self, sections: np.ndarray, window: str, radix: int, mel_band_count: int, mfcc_count: int
    ) -> None:
        super().__init__()
        window_samples, bin_count = 2 * self.stride_samples, self.stride_samples
        self.high_pass = HighPassFilter(sections)
        self.spectrum = PowerSpectrum(signal.get_window(window, window_samples), radix, bin_count)
        frequencies_hz = np.arange(bin_count) * SAMPLE_RATE / window_samples
        filters = create_mel_filters(frequencies_hz, mel_band_count, (0, SAMPLE_RATE / 2), "slaney")
        self.mel_filters = create_constant(self.spectrum.reorder_filters(filters))
        dct = fft.dct(np.eye(mel_band_count), norm="ortho")[:, :mfcc_count]
        self.dct = create_constant(10 / np.log(10) * dct)
        self.features = tuple(
            Feature(f"{name} {functional}", template.format(group))
            for functional, template in _FUNCTIONALS.items()
            for name, group in self.descriptor_groups.items()
        )

    def compute_descriptors(
        self, audio: Tensor, frames: FrameFeatures, state: StreamingState
    ) -> Tensor:
        """Return descriptors [frames, D]. Each window ends at a multiple of `stride_samples`."""
        blocks = self.high_pass(audio, state).reshape(-1, self.stride_samples)
        windows = state.stack_delayed_frames(blocks, (1,), self.stride_samples)
        power = self.spectrum(windows)
        mfccs = (power @ self.mel_filters).clamp(min=1e-10).log() @ self.dct
        energy, zero_crossing_rate = self._compute_waveform_descriptors(blocks, state)
        pitch_hz = REFERENCE_PITCH_HZ * (frames.pitch * math.log(2)).exp()
        remaining = self._compute_remaining_descriptors(pitch_hz, energy, power, mfccs, state)
        return torch.cat([energy, zero_crossing_rate, *remaining], -1)

    def _compute_waveform_descriptors(
        self, blocks: Tensor, state: StreamingState
    ) -> tuple[Tensor, Tensor]:
        """Return each window's energy and zero-crossing rate, from sums over its two blocks."""
        is_positive = (blocks > -_ZERO_CROSSING_THRESHOLD).float()
        crossings = (is_positive[:, 1:] - is_positive[:, :-1]).abs().sum(-1, keepdim=True)
        sums = [(blocks * blocks).sum(-1, keepdim=True), crossings, 1 - is_positive[:, -1:]]
        pairs = state.stack_delayed_frames(torch.cat(sums, -1), (1,), 3)
        first_energy, first_crossings, ends_negative, energy, *_ = torch.split(pairs, [1] * 6, -1)
        boundary_crossing = (1 - ends_negative - is_positive[:, :1]).abs()
        crossing_count = first_crossings + boundary_crossing + crossings
        return first_energy + energy, crossing_count / (2 * self.stride_samples)

    def compute_functionals(self, descriptors: Tensor, frame_mask: Tensor) -> Tensor:
        """Reduce `descriptors` [utterances, frames, D] over `frame_mask` to [utterances, F]."""
        frame_mask = self._trim_silence(descriptors, frame_mask)
        weights = normalize_weights(frame_mask)[:, None]
        mean = weights @ descriptors
        centered = descriptors - mean
        std = (weights @ (centered * centered)).sqrt()
        # Masked frames are set to the mean, which affects neither the minimum nor the maximum.
        centered = (centered * frame_mask[..., None]).transpose(1, 2)
        extrema = [centered.amin(-1) + mean[:, 0], centered.amax(-1) + mean[:, 0]]
        return torch.cat([mean[:, 0], std[:, 0], *extrema], -1)

    def forward(
        self, audio: Tensor, frames: FrameFeatures, speech: Tensor, state: StreamingState
    ) -> Tensor:
        """Return features [hops, F] over the current utterance, which starts at the VAD's onset."""
        hop_s = self.hop_samples / SAMPLE_RATE
        window_hops = round(_MAX_UTTERANCE_S / hop_s)
        descriptors = self.compute_descriptors(audio, frames, state)
        is_valid = state.prepend_history(torch.ones_like(descriptors[:, :1]), _WARMUP_FRAMES, 1)
        pause_hops = math.ceil(UTTERANCE_PAUSE_S / hop_s)
        is_speech = (speech > SPEECH_THRESHOLD).float()
        is_speech = gather_windows(is_speech, state, window_hops + pause_hops - 1, 1, 1)
        has_recent_speech = nn.functional.max_pool1d(is_speech.transpose(1, 2), pause_hops, 1)
        is_pause = 1 - has_recent_speech.transpose(1, 2)
        later_pause_count = is_pause.flip(1).cumsum(1).flip(1)
        hop_mask = (1 - later_pause_count).relu()
        return self._reduce_utterances(
            descriptors, is_valid[:-_WARMUP_FRAMES], hop_mask, window_hops, state
        )

    def _reduce_utterances(
        self,
        descriptors: Tensor,
        is_valid: Tensor,
        hop_mask: Tensor,
        window_hops: int,
        state: StreamingState,
    ) -> Tensor:
        """Reduce the valid frames of the hops in `hop_mask` [hops, window_hops, 1]."""
        hop_frames = self.hop_samples // self.stride_samples
        frame_mask = gather_windows(is_valid, state, window_hops, hop_frames, 1)
        frame_mask = frame_mask.reshape(-1, window_hops, hop_frames) * hop_mask
        descriptor_count = len(self.descriptor_groups)
        windows = gather_windows(descriptors, state, window_hops, hop_frames, descriptor_count)
        return self.compute_functionals(windows, frame_mask.flatten(1))

    def _compute_remaining_descriptors(
        self, pitch_hz: Tensor, energy: Tensor, power: Tensor, mfccs: Tensor, state: StreamingState
    ) -> list[Tensor]:
        """Return the descriptors that follow the energy and the zero-crossing rate."""
        raise NotImplementedError

    def _trim_silence(self, descriptors: Tensor, frame_mask: Tensor) -> Tensor:
        return frame_mask


class PaperHCW(_PaperFunctionals):
    """70 descriptors of 40 ms frames, over the whole utterance."""

    hop_samples = HOP_SAMPLES
    stride_samples = 320
    descriptor_groups = (
        _PROSODY_GROUPS
        | {"spectral skewness": "bass emphasis", "spectral kurtosis": "spectral peakiness"}
        | _get_mfcc_groups(65)
    )

    def __init__(self) -> None:
        # The paper's upper band edge, 8 kHz, is the Nyquist frequency, which leaves a high-pass.
        sections = signal.cheby1(5, 1, 100, "highpass", output="sos", fs=SAMPLE_RATE)
        super().__init__(sections, "hann", radix=20, mel_band_count=80, mfcc_count=65)
        bin_mask = self.spectrum.reorder_filters(np.ones((self.stride_samples, 1)))[:, 0]
        self.bin_mask = create_constant(bin_mask)
        frequencies_khz = self.spectrum.bin_indices * SAMPLE_RATE / (2000 * self.stride_samples)
        self.frequencies_khz = create_constant(frequencies_khz)

    def _compute_remaining_descriptors(
        self, pitch_hz: Tensor, energy: Tensor, power: Tensor, mfccs: Tensor, state: StreamingState
    ) -> list[Tensor]:
        magnitude = power.clamp(min=1e-10).sqrt() * self.bin_mask
        distribution = magnitude / magnitude.sum(-1, keepdim=True)
        # onnxruntime multiplies a matrix by a vector several times more slowly than this.
        centroid_khz = (distribution * self.frequencies_khz).sum(-1, keepdim=True)
        offsets_khz = self.frequencies_khz - centroid_khz
        squares = distribution * offsets_khz * offsets_khz
        cubes = squares * offsets_khz
        variance = squares.sum(-1, keepdim=True)
        skewness = cubes.sum(-1, keepdim=True) / (variance * variance.sqrt())
        kurtosis = (cubes * offsets_khz).sum(-1, keepdim=True) / (variance * variance)
        return [pitch_hz, skewness, kurtosis, mfccs]

    def _reduce_utterances(
        self,
        descriptors: Tensor,
        is_valid: Tensor,
        hop_mask: Tensor,
        window_hops: int,
        state: StreamingState,
    ) -> Tensor:
        """No frame is trimmed, so each hop is reduced once, and an utterance combines the hops."""
        hop_frames, size = self.hop_samples // self.stride_samples, len(self.descriptor_groups)
        frame_mask = is_valid.reshape(-1, hop_frames)
        per_hop = self.compute_functionals(descriptors.reshape(-1, hop_frames, size), frame_mask)
        means, stds, minima, maxima = (
            gather_windows(part, state, window_hops, 1, size)
            for part in torch.split(per_hop, [size] * 4, -1)
        )
        frame_counts = gather_windows(frame_mask.sum(-1), state, window_hops, 1, 1) * hop_mask
        weights, mask = normalize_weights(frame_counts.transpose(1, 2)), frame_counts.clamp(max=1)
        mean = weights @ means
        offsets = means - mean
        std = (weights @ (stds * stds + offsets * offsets)).sqrt()
        minimum = ((minima - mean) * mask).amin(1, keepdim=True) + mean
        maximum = ((maxima - mean) * mask).amax(1, keepdim=True) + mean
        return torch.cat([mean, std, minimum, maximum], -1)[:, 0]


class PaperHCS(_PaperFunctionals):
    """43 descriptors of 100 ms Hamming segments, with leading and trailing silence trimmed."""

    hop_samples = 5 * HOP_SAMPLES  # the least multiple of HOP_SAMPLES that the stride divides
    stride_samples = 800
    descriptor_groups = (
        _PROSODY_GROUPS
        | {"RMS": "loudness"}
        | _get_mfcc_groups(13)
        | {
            f"{order} {name}": f"{group} change"
            for order in ("delta", "delta-delta")
            for name, group in _get_mfcc_groups(13).items()
        }
    )

    def __init__(self) -> None:
        sections = signal.butter(4, 300, "highpass", output="sos", fs=SAMPLE_RATE)
        super().__init__(sections, "hamming", radix=50, mel_band_count=40, mfcc_count=13)

    def _compute_remaining_descriptors(
        self, pitch_hz: Tensor, energy: Tensor, power: Tensor, mfccs: Tensor, state: StreamingState
    ) -> list[Tensor]:
        # Of every five pitch frames, the first and the third are at the centre of a segment.
        segment_pitch_hz = pitch_hz.reshape(-1, 5)[:, 0:3:2].reshape(-1, 1)
        extended = state.prepend_history(mfccs, 2, 13)
        deltas = extended[1:] - extended[:-1]
        rms = (energy / (2 * self.stride_samples)).sqrt()
        return [segment_pitch_hz, rms, mfccs, deltas[1:], deltas[1:] - deltas[:-1]]

    def _trim_silence(self, descriptors: Tensor, frame_mask: Tensor) -> Tensor:
        energy = descriptors[..., 0] * frame_mask
        is_loud = energy > _TRIM_ENERGY_FRACTION * energy.amax(-1, keepdim=True)
        return compute_span_mask(is_loud.float())
