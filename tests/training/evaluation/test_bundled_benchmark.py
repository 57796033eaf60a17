import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import joined_clips
from benchmarks.bundled_models.context import BenchmarkContext
from edgeser import Recognizer
from edgeser.result import make_no_speech_result, make_speech_result
from edgeser_training.evaluation.running import run_model


def make_timeline(top_labels):
    """Return 0.25 s hops from a string with one top label per hop, or a space for no speech."""
    spans = [(index / 4, (index + 1) / 4) for index in range(len(top_labels))]
    return [
        make_no_speech_result(*span)
        if top == " "
        else make_speech_result("ab", [top == "a", top == "b"], *span)
        for top, span in zip(top_labels, spans, strict=True)
    ]


@pytest.mark.parametrize(
    ("top_labels", "lag_s", "short_run_count", "switch_count"),
    [
        ("aaaabbbb", 0.25, 0, 0),
        ("aaaa  bb", 0.75, 0, 0),
        ("aaaababbbabb", 0.75, 3, 2),
        ("aaaaaaaa", math.inf, 0, 0),
    ],
)
def test_lag_and_switch_counts(top_labels, lag_s, short_run_count, switch_count):
    actual = joined_clips.measure_lag_and_switch_rate(make_timeline(top_labels), 1.0, "b", 0.25)
    assert (actual[0], actual[1], actual[3]) == (lag_s, short_run_count, switch_count)


def test_speech_is_found_by_its_energy():
    samples = np.random.default_rng(0).normal(0, 1e-3, 32000)
    samples[8000:24000] *= 100
    assert joined_clips.find_speech_span(samples) == (8000, 24000)


def test_stateless_model_has_one_hop_of_lag_and_no_drift(tone_model, tone_manifest):
    recognizer, predictions = Recognizer(tone_model), run_model(tone_model, tone_manifest)
    changes = joined_clips.measure_emotion_changes(recognizer, predictions, keep_pauses=True)
    assert changes["changes"] == 6 * 6
    assert changes["90th-percentile lag, s"] <= 0.24 + 1e-9
    drift = joined_clips.measure_drift(recognizer, predictions, duration_s=70)
    assert drift["mean of a clip's largest change in probability"] < 1e-6


def test_dev_mode_reads_no_test_data(shared_data, write_tone_model, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "benchmarks.bundled_models.context.run_model", lambda _model, manifest: manifest
    )
    model = write_tone_model(tmp_path / "m.onnx", corpora="crema-d, emodb")
    for use_dev, first_speaker in ((False, 1001), (True, 1019)):
        context = BenchmarkContext(model, shared_data, use_dev)
        assert context.predict_corpus("crema-d").speakers == tuple(
            f"crema-d/{first_speaker + offset}" for offset in range(18)
        )
    assert (context.unseen_corpora, context.get_directory("noise").name) == (["banglaser"], "train")


def test_the_command_imports_no_training_library(shared_data, tone_model, tmp_path):
    command = ["-m", "benchmarks.bundled_models", tone_model, shared_data, "--only", "ordinary"]
    process = subprocess.run(
        [sys.executable, "-X", "importtime", *command, "--json", tmp_path / "results.json"],
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"librosa", "xgboost", "matplotlib", "torch"}
    assert json.loads((tmp_path / "results.json").read_text())["ordinary"]["clips"] == 100
    assert "| clips | 100 |" in process.stdout
