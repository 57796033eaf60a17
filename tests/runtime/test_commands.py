"""The predict, info and bench commands."""

import csv
import importlib
import json
import shutil
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest
import soundfile
from PIL import Image

from edgeser import SAMPLE
from edgeser.cli import COMMANDS

EDGESER_COMMAND = [sys.executable, "-m", "edgeser"]
SPECIAL_CHARACTER_LABELS = ["=1+1", "\x1b[2J[bold]$\\frac$", 'a,"b"\nc']


def test_json_contains_result_fields_and_file(run_cli, tiny_recognizer):
    status, (line,), errors = run_cli("predict", "--model", tiny_recognizer.path, "--json", SAMPLE)
    expected = {"file": str(SAMPLE), **asdict(tiny_recognizer.predict(SAMPLE))}
    assert (status, errors) == (0, [])
    assert json.loads(line) == expected | {"emotions": list(expected["emotions"])}


def test_csv_timeline_has_one_row_per_hop(run_cli, tiny_recognizer):
    _, lines, _ = run_cli("predict", "--model", tiny_recognizer.path, "--csv", "--timeline", SAMPLE)
    for row, hop in zip(csv.DictReader(lines), tiny_recognizer.timeline(SAMPLE), strict=True):
        assert (json.loads(row["speech"]), row["top"] or None) == (hop.speech, hop.top)
        assert float(row["end_s"]) == pytest.approx(hop.end_s, abs=1e-3)
        assert float(row["anger"] or 0) == pytest.approx(
            hop.probabilities.get("anger", 0), abs=1e-6
        )


def test_directory_results_are_ordered_and_skip_invalid_files(
    tiny_recognizer, make_chirp, tmp_path
):
    paths = [tmp_path / f"{index:02d}.wav" for index in range(40)]
    for index, path in enumerate(paths):
        soundfile.write(path, np.tile(make_chirp(16000), 30)[: 900_000 // (index + 1)], 16000)
    paths.pop(7).write_text("not audio")
    (tmp_path / "empty").mkdir()
    command = [
        "predict",
        "--json",
        "--model",
        tiny_recognizer.path,
        tmp_path,
        tmp_path / "empty",
        "absent",
    ]
    completed = subprocess.run([*EDGESER_COMMAND, *command], capture_output=True, text=True)
    rows = [json.loads(line) for line in completed.stdout.splitlines()]
    assert [(row["file"], row["probabilities"]) for row in rows] == [
        (str(path), tiny_recognizer.predict(path).probabilities) for path in paths
    ]
    causes = ["empty: no audio files", "07.wav: not an audio file", "absent: No such file"]
    assert all(
        cause in line for cause, line in zip(causes, completed.stderr.splitlines(), strict=True)
    )
    assert completed.returncode == 1


def test_file_names_and_labels_are_escaped(run_cli, make_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = make_model(labels=json.dumps(SPECIAL_CHARACTER_LABELS), recipe="\x1b]0;title\x07")
    name = "=A1,\x1b[31m\n\u202e\udcff.wav"
    shutil.copy(SAMPLE, name)
    _, lines, _ = run_cli("predict", "--model", model, "--csv", "--timeline", name)
    cells = [cell for row in csv.reader(lines) for cell in row]
    assert all(cell.isprintable() and not cell.startswith("=") for cell in cells)
    assert "'=1+1" in cells

    for command in (["predict", name], ["predict", f"no{name}"], ["info"]):
        _, lines, errors = run_cli(*command, "--model", model)
        assert all(line.isprintable() for line in lines + errors)
        assert "\\x1b" in "".join(lines + errors)

    _, (line,), _ = run_cli("predict", "--model", model, "--json", "--plot", "a.png", name)
    row = json.loads(line)
    assert (row["file"], list(row["probabilities"])) == (name, SPECIAL_CHARACTER_LABELS)


def test_plot_writes_image_and_prints_result(run_cli, tiny_recognizer, tmp_path):
    command = ["predict", "--model", tiny_recognizer.path, SAMPLE]
    assert run_cli(*command, "--plot", tmp_path / "a.png") == run_cli(*command)
    pixels = np.asarray(Image.open(tmp_path / "a.png").convert("RGB")).reshape(-1, 3)
    assert (pixels == (0x2F, 0x5F, 0xD6)).all(axis=1).mean() > 0.005  # The fill of sadness.


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["predict", "--model", SAMPLE, SAMPLE], "not a complete"),
        (["predict", "--plot", "a.png", SAMPLE, SAMPLE], "single file"),
        (["predict", "--plot", "a.wav", SAMPLE], ".png"),
        (["predict", "--plot", SAMPLE / "a.png", SAMPLE], "cannot be written"),
        (["predict", "--timeline", "absent.wav"], "No such file"),
        (["info", "absent.onnx"], "no such model"),
        (["bench", "--seconds", "nan"], "--seconds must be"),
        (["listen", "--stdin"], "--rate"),
        (["listen", "--rate", "8000"], "--stdin"),
        (["listen", "--encoding", "mulaw"], "--stdin"),
    ],
)
def test_invalid_arguments_produce_one_error_line(run_cli, arguments, cause):
    status, lines, (error,) = run_cli(*arguments)
    assert (status, lines) == (1, [])
    assert cause in error


def test_predict_reads_audio_from_pipe(tiny_recognizer):
    command = [*EDGESER_COMMAND, "predict", "--json", "--model", tiny_recognizer.path, "/dev/stdin"]
    line = subprocess.check_output(command, input=SAMPLE.read_bytes())
    assert json.loads(line)["probabilities"] == tiny_recognizer.predict(SAMPLE).probabilities


def test_closed_stdout_pipe_produces_no_error(tiny_recognizer):
    command = [
        *EDGESER_COMMAND,
        "predict",
        "--json",
        "--timeline",
        "--model",
        tiny_recognizer.path,
        *[SAMPLE] * 200,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["start_s"] == 0
        process.stdout.close()
        assert process.stderr.read() == b""


def test_info_json_contains_metadata(run_cli, tiny_recognizer):
    _, (line,), _ = run_cli("info", "--json", tiny_recognizer.path)
    properties = json.loads(line)
    assert (properties["labels"], properties["hop_s"]) == (list(tiny_recognizer.labels), 0.24)
    assert (properties["state_floats"], properties["provenance"]) == (1, {"recipe": "tiny"})


def test_info_truncates_long_provenance_only_in_text_output(run_cli, make_model):
    digests, licence = " ".join(f"{index:08x}" for index in range(3000)), "Apache-2.0, " * 10
    model = make_model(training_recordings=digests, licence=licence)
    _, lines, _ = run_cli("info", model)
    values = dict(line.split(maxsplit=1) for line in lines)
    assert (
        values["training_recordings"] == f"{digests[:40]}... (26999 characters; --json prints all)"
    )
    assert values["licence"] == licence
    _, (line,), _ = run_cli("info", "--json", model)
    assert json.loads(line)["provenance"]["training_recordings"] == digests


def test_bench_reports_all_metrics(run_cli):
    _, (line,), _ = run_cli("bench", "--json", "--seconds", 2, "--rate", 44100)
    metrics = json.loads(line)
    assert 0 < metrics["hop_median_ms"] <= metrics["hop_p99_ms"]
    assert metrics["cpu_ms_per_s"] > 0
    assert metrics["peak_memory_mb"] > 10


def test_serve_help_works_without_serve_extra():
    script = (
        "import sys; sys.modules.update(paho=None, wyoming=None); "
        "from edgeser.cli import main; sys.exit(main(sys.argv[1:]))"
    )
    command = [sys.executable, "-c", script, "serve"]
    assert "--mqtt" in subprocess.check_output([*command, "--help"], text=True)
    options = ["--stt", "invalid", "--mqtt", "invalid"]
    completed = subprocess.run([*command, *options], capture_output=True, text=True)
    assert completed.returncode == 1
    assert 'pip install ".[serve]"' in completed.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_command_module_defines_entry_points(name):
    module = importlib.import_module(COMMANDS[name][0])
    assert callable(module.add_arguments)
    assert callable(module.run)
