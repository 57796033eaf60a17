"""The C library and its examples, under AddressSanitizer."""

import json
import random
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from edgeser import Recognizer

TEST_DIRECTORY = Path(__file__).parent


def build_test_program(hosts, sanitized_build, source):
    return hosts.compile_program(TEST_DIRECTORY / source, sanitized_build, hosts.SANITIZER_FLAGS)


def get_error_message(sanitized_build, model, audio=bytes(2000), directory=None):
    command = [sanitized_build / "edgeser-listen", model]
    process = subprocess.run(command, input=audio, capture_output=True, cwd=directory)
    [line] = process.stderr.decode().splitlines()
    assert (process.returncode, process.stdout) == (1, b"")
    return line


@pytest.mark.parametrize("sample_count", [100, 320, 16_000, 16_100])
def test_all_result_fields_match_python_including_the_partial_hop(
    hosts, sanitized_build, tiny_model, speech_pcm, sample_count
):
    pcm = speech_pcm[-sample_count:] // 2 + 3000
    results = hosts.run_host([sanitized_build / "edgeser-listen", tiny_model], pcm)
    assert hosts.compute_max_abs_error(results, tiny_model, pcm) < 1e-5
    expected = Recognizer(tiny_model).timeline(pcm, 16000)
    for result, reference in zip(results, expected, strict=True):
        assert (result.top, result.emotions) == (reference.top, reference.emotions)
        assert result.confidence == pytest.approx(reference.confidence, abs=1e-5)


def test_results_are_invariant_to_chunking_sample_type_reset_and_threads(
    hosts, sanitized_build, tiny_model, speech_pcm
):
    hops = list(Recognizer(tiny_model).timeline(speech_pcm[:16_100], 16000))
    program = build_test_program(hosts, sanitized_build, "api_check.c")
    value_count = hosts.run_program([program, tiny_model], speech_pcm.tobytes())
    assert int(value_count) == sum(1 + len(hop.probabilities) for hop in hops) > len(hops)


def parse_labels_in_python(text):
    try:
        labels = json.loads(text)
        if isinstance(labels, list) and all(label and "\0" not in label for label in labels):
            return [label.encode().hex() for label in labels]
    except (ValueError, TypeError, AttributeError):
        pass
    return []


def test_label_parser_matches_python_json(hosts, sanitized_build):
    rng, texts = random.Random(0), []
    for _ in range(3000):
        names = ["".join(rng.choices('au0"\\/\n\b é€😀,]', k=rng.randint(1, 4))) for _ in range(2)]
        text = json.dumps(names, ensure_ascii=rng.random() < 0.7)
        start = rng.randrange(len(text))
        texts += [text, text[:start], text[:start] + text[start + rng.randint(1, 6) :]]
    program = build_test_program(hosts, sanitized_build, "labels_check.c")
    lines = hosts.run_program([program], "\n".join([*texts, ""]).encode()).splitlines()
    assert [line.split() for line in lines] == [*map(parse_labels_in_python, texts)]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"format_version": None}, "not an edgeser model"),
        ({"format_version": "2"}, "newer"),
        ({"replace": ('"" : 17', '"" : 99')}, "newer"),
        ({"sample_rate": "8000"}, "contract"),
        ({"hop_samples": "99999999999999999999"}, "contract"),
        ({"hop_samples": "640"}, "contract"),
        ({"labels": None}, "contract"),
        ({"utterance_threshold": "1"}, "contract"),
        ({"utterance_threshold": "0.7x"}, "contract"),
        ({"utterance_threshold": "nan"}, "contract"),
        ({"labels": '["a", "b"]'}, "contract"),
        ({"labels": '["a", "b", "c", "d"]'}, "contract"),
        ({"replace": ("float[40] state", "float[S] state")}, "contract"),
        ({"replace": ("Softmax(logits)", "Div(logits, logits)")}, "contract"),
    ],
)
def test_invalid_model_is_rejected(sanitized_build, make_model, overrides, cause):
    assert cause in get_error_message(sanitized_build, make_model(**overrides))


def test_missing_or_truncated_file_is_rejected(sanitized_build, tiny_model, tmp_path):
    assert "cannot read" in get_error_message(sanitized_build, tmp_path / "absent.onnx")
    assert "cannot read" in get_error_message(sanitized_build, tmp_path)
    for length in (0, 5000):
        (tmp_path / "truncated.onnx").write_bytes(tiny_model.read_bytes()[:length])
        assert "not a complete" in get_error_message(sanitized_build, tmp_path / "truncated.onnx")


def test_external_weights_are_rejected(sanitized_build, tiny_model, tmp_path):
    path = tmp_path / "split.onnx"
    onnx.save(onnx.load(tiny_model), path, save_as_external_data=True, location="weights")
    assert "self-contained" in get_error_message(sanitized_build, path, directory=tmp_path)


def test_wav_or_empty_input_is_rejected(sanitized_build, tiny_model):
    assert "-t raw" in get_error_message(sanitized_build, tiny_model, b"RIFF" + bytes(2000))
    assert "no audio" in get_error_message(sanitized_build, tiny_model, b"")


def test_memory_does_not_grow_with_the_audio(hosts, tiny_model, speech_pcm):
    short, long = (
        hosts.time_c_host(tiny_model, np.resize(speech_pcm, seconds * 16000))
        for seconds in (10, 600)
    )
    assert long["peak_memory_mb"] - short["peak_memory_mb"] < 1
