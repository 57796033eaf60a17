"""The bundled models match the Python runtime's outputs on every host."""

import numpy as np
import pytest

from edgeser.audio import find_audio_files, read_audio
from edgeser.model import find_model
from firmware_notes.golden.make import get_tolerance


def assert_matches_python(hosts, host, model, pcm):
    results = hosts.run_host(host, pcm)
    assert hosts.compute_max_abs_error(results, model, pcm) < get_tolerance(model)


def test_c_on_real_speech(hosts, sanitized_build, bundled_model, shared_data):
    clips = [read_audio(path) for path in find_audio_files(shared_data / "emodb")[::200]]
    pcm = (32767 * np.concatenate(clips).clip(-1, 1)).astype(np.int16)
    assert_matches_python(
        hosts, [sanitized_build / "edgeser-listen", bundled_model], bundled_model, pcm
    )


def test_onnxruntime_1_17(hosts, bundled_model, speech_pcm):
    host = hosts.make_listen_command(hosts.OLDEST_PYTHON, bundled_model)
    assert_matches_python(hosts, host, bundled_model, speech_pcm)


def test_oldest_host_uses_onnxruntime_1_17(hosts):
    script = "import edgeser, onnxruntime; print(onnxruntime.__version__)"
    assert hosts.run_program([*hosts.OLDEST_PYTHON, "-c", script]).startswith("1.17.")


# Emulation is slow. benchmarks/targets.py measures the other models.
@pytest.mark.parametrize("name", ["default", "hcw"])
def test_python_on_aarch64(hosts, name, speech_pcm):
    model = find_model(name)
    host = hosts.make_listen_command(hosts.AARCH64_PYTHON, model)
    assert_matches_python(hosts, host, model, speech_pcm[:15_000])


def test_c_on_aarch64(hosts, speech_pcm):
    model = find_model("default")
    host = [*hosts.QEMU_AARCH64, hosts.build_aarch64_library() / "edgeser-listen", model]
    assert_matches_python(hosts, host, model, speech_pcm)


def test_exported_c_on_32_bit_arm(hosts, speech_pcm):
    model = find_model("default")
    host = [*hosts.QEMU_ARM, hosts.build_arm_library(model) / "edgeser-listen"]
    assert_matches_python(hosts, host, model, speech_pcm)


def test_comparison_detects_different_audio(hosts, sanitized_build, tiny_model, speech_pcm):
    results = hosts.run_host([sanitized_build / "edgeser-listen", tiny_model], speech_pcm // 2)
    with pytest.raises(ValueError, match="hops differ"):
        hosts.compute_max_abs_error(results, tiny_model, speech_pcm)
