import numpy as np
import pytest
import torch

import edgeser
from edgeser.audio import read_audio
from edgeser_training.augmentation.channel import (
    OUTPUT_RMS,
    SEQUENCE_SAMPLES,
    ChannelAugmenter,
    ChannelConfig,
)
from edgeser_training.augmentation.channel_assets import prepare_channel_assets
from edgeser_training.augmentation.denoising import denoise_and_dereverberate
from edgeser_training.augmentation.voice_perturbation import perturb_waveforms, shift_formants
from edgeser_training.cache.run_directory import RunDirectory
from edgeser_training.data.manifest import Manifest
from edgeser_training.data.training_manifest import TrainingManifest

CPU = torch.device("cpu")


def test_formant_shift_preserves_the_pitch():
    time_s, harmonics_hz = np.arange(16000) / 16000, 100 * np.arange(1, 70)
    gains = 0.02 + np.exp(-(((harmonics_hz - 1500) / 300) ** 2))
    vowel = gains @ np.sin(2 * np.pi * harmonics_hz[:, None] * time_s) / gains.sum()
    shifted = shift_formants(torch.tensor(vowel).float()[None], torch.tensor([1.12]))[0].numpy()
    power = np.abs(np.fft.rfft(shifted)) ** 2
    assert power.argmax() in (1600, 1700)
    assert power[::100].sum() > 0.99 * power.sum()


def test_perturbation_is_reproducible_and_changes_the_audio():
    waveforms = [read_audio(edgeser.SAMPLE)[:64_000]]
    rngs = None, np.random.default_rng(1), np.random.default_rng(1)
    original, first, second = (perturb_waveforms(waveforms, rng, CPU).audio for rng in rngs)
    assert torch.equal(first, second)
    assert not torch.equal(first[:, :50], original[:, :50])


def test_sound_of_constant_level_is_normalized_without_clipping():
    tone = 0.1 * np.sin(2 * np.pi * 200 * np.arange(6400, dtype=np.float32) / 16000)
    batch = perturb_waveforms([tone, np.zeros_like(tone)], None, CPU)
    assert not batch.is_active.any()
    np.testing.assert_allclose(batch.audio[0].flatten(), tone / tone.std(), atol=1e-3)
    assert not batch.audio[1].any()


def test_denoising_suppresses_noise_and_reverberation_and_preserves_speech():
    rng, time_s = np.random.default_rng(0), np.arange(32000) / 16000
    tone = np.sin(2 * np.pi * 220 * time_s) * (abs(time_s - 0.6) < 0.1)
    reverb = np.convolve(tone, rng.normal(0, 0.01, 8000) * np.exp(-10 * time_s[:8000]))[:32000]
    noisy = torch.tensor(tone + reverb + rng.normal(0, 0.02, 32000)).float().expand(8, -1)
    torch.manual_seed(0)
    denoised = denoise_and_dereverberate(noisy)
    np.testing.assert_allclose(denoised.norm(dim=1), noisy.norm(dim=1), rtol=1e-3)
    for tail_or_pause in (slice(11800, 13000), slice(24000, 32000)):
        assert denoised[:, tail_or_pause].norm() < 0.5 * noisy[:, tail_or_pause].norm()
    assert min(np.corrcoef(row, tone)[0, 1] for row in denoised) > 0.8


def test_noise_is_mixed_at_the_configured_snr(tmp_path):
    disabled = dict.fromkeys(("room", "telephone", "equaliser_db", "clipping"), 0)
    config = ChannelConfig.from_table({"noise": 1, "snr_db": [10, 10.001], **disabled})
    augmenter = ChannelAugmenter(
        prepare_channel_assets(
            TrainingManifest((), Manifest((), ())), None, RunDirectory(tmp_path)
        ),
        CPU,
    )
    torch.manual_seed(0)
    speech = torch.randn(16, SEQUENCE_SAMPLES)
    noise = augmenter(speech, config) / OUTPUT_RMS - speech
    assert -10 * noise.square().mean(1).median().log10() == pytest.approx(10, abs=0.7)
