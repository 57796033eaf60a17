"""The C library's segments match Python's, under AddressSanitizer."""

import math
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from edgeser import Recognizer
from edgeser.segments import SegmentOptions
from firmware_notes.golden.make import compute_segments, convert_to_vector

CHECK_SOURCE = Path(__file__).with_name("segments_check.c")
# A graded speech score that depends on the state, so that a segment's second run can differ.
GRADED_SPEECH = (
    "speech = Cast<to = 1>(is_speech)",
    """magnitudes = Abs(embedding)
    activation = ReduceMean<axes = [1], keepdims = 0>(magnitudes)
    drive = Add(level, activation)
    speech = Tanh(drive)""",
)


@pytest.fixture(scope="module")
def check_program(hosts, sanitized_build):
    return hosts.compile_program(CHECK_SOURCE, sanitized_build, hosts.SANITIZER_FLAGS)


@pytest.fixture(scope="module")
def graded_model(make_model):
    return make_model(GRADED_SPEECH, utterance_threshold="0.8")


@pytest.fixture(scope="module")
def noise_bursts():
    """Noise of random levels and lengths, from under one hop to over the 1 s utterance pause."""
    rng = np.random.default_rng(0)
    lengths = rng.choice([200, 500, 1500, 5000, 19_000], 60, p=[0.3, 0.3, 0.2, 0.12, 0.08])
    levels = np.where(np.arange(60) % 2, rng.uniform(1000, 8000, 60), 10)
    envelope = np.repeat(levels, lengths)[:160_000]
    return (envelope * rng.normal(size=len(envelope)) + 300).clip(-32768, 32767).astype(np.int16)


@pytest.fixture(scope="module")
def random_cases(graded_model, noise_bursts):
    rng, recognizer, cases = np.random.default_rng(1), Recognizer(graded_model), []
    for _ in range(24):
        options = SegmentOptions(
            pause_s=rng.choice([1e-12, 0.02, 0.05, 0.06, 0.5, 2.0, math.inf]),
            speech_threshold=rng.uniform(0.3, 0.8),
            max_segment_s=rng.choice([0.001, 0.06, 0.1, 1.0, 30.0, math.inf]),
        )
        early_flushes = np.sort(rng.integers(1, len(noise_bursts), rng.choice([0, 3, 20])))
        flush_samples = [*early_flushes.tolist(), len(noise_bursts)]
        segments = compute_segments(recognizer, noise_bursts, options, flush_samples)
        cases.append(
            {
                "options": asdict(options),
                "flush_samples": flush_samples,
                "segments": [*map(convert_to_vector, segments)],
            }
        )
    assert sum(len(case["segments"]) for case in cases) > 200
    return cases


def test_golden_vectors(assert_golden_segments_match, check_program, bundled_model):
    assert_golden_segments_match([check_program], bundled_model.stem, [bundled_model])


def test_random_options_and_flushes(
    assert_segments_match, check_program, graded_model, noise_bursts, random_cases
):
    assert_segments_match([check_program], random_cases, noise_bursts, 2e-5, [graded_model])


def test_random_options_and_flushes_with_an_exported_model_and_int16_audio(
    hosts, assert_segments_match, graded_model, noise_bursts, random_cases
):
    build = hosts.build_with_cmake(
        EDGESER_EXPORTED_MODEL=hosts.export_source(graded_model),
        EDGESER_INT16_AUDIO="ON",
        CMAKE_BUILD_TYPE="Debug",
        CMAKE_C_FLAGS=hosts.SANITIZER_FLAGS,
    )
    program = hosts.compile_program(CHECK_SOURCE, build, hosts.SANITIZER_FLAGS)
    assert_segments_match([program], random_cases[:8], noise_bursts, 1e-4)


def test_listen_example_uses_the_default_options(
    hosts, sanitized_build, graded_model, noise_bursts
):
    host = [sanitized_build / "edgeser-listen", "--segments", graded_model]
    actual, expected = (
        [(segment.start_s, segment.end_s, segment.emotions) for segment in segments]
        for segments in (
            hosts.run_host(host, noise_bursts),
            Recognizer(graded_model).segments(noise_bursts, 16000),
        )
    )
    assert actual == expected != []


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ("0 0.5 30", "pause_s"),
        ("nan 0.5 30", "pause_s"),
        ("0.5 0 30", "speech_threshold"),
        ("0.5 1 30", "speech_threshold"),
        ("0.5 nan 30", "speech_threshold"),
        ("0.5 0.5 -1", "max_segment_s"),
        ("0.5 0.5 nan", "max_segment_s"),
    ],
)
def test_invalid_option_is_rejected(hosts, check_program, tiny_model, tmp_path, options, name):
    (tmp_path / "input.pcm").write_bytes(bytes(2))
    with pytest.raises(RuntimeError, match=f"{name} must be"):
        hosts.run_program([check_program, tmp_path / "input.pcm", tiny_model], options.encode())
