"""`edgeser predict` with segments, speakers, output files and plots."""

import csv
import io
import json
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile
import srt
from PIL import Image, ImageColor
from praatio import textgrid

from edgeser.palette import assign_label_colors

# The test model maps 4 kHz to anger and 100 Hz to sadness. Rows: start_s, end_s, channel, Hz.
TONES = [(0.48, 1.44, 0, 4000), (2.4, 4.32, 1, 100), (5.28, 5.76, 0, 100)]
DURATION_S = 8


@pytest.fixture
def predict(run_cli, tiny_recognizer, tmp_path, monkeypatch):
    """A function that runs `predict` in a directory with a stereo call.wav."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("edgeser.batch.count_usable_cores", lambda: 1)
    frames = np.zeros((DURATION_S * 16000, 2))
    for start_s, end_s, channel, frequency_hz in TONES:
        indices = np.arange(round(start_s * 16000), round(end_s * 16000))
        frames[indices, channel] = 0.5 * np.sin(2 * np.pi * frequency_hz * indices / 16000)
    soundfile.write("call.wav", frames, 16000)
    return lambda *arguments: run_cli("predict", "--model", tiny_recognizer.path, *arguments)


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        (["--segments"], {}),
        (["--split-channels"], {"split_channels": True}),
        (["--pause", 2], {"pause_s": 2}),
        (["--max-segment", 0.5], {"max_segment_s": 0.5}),
        (["--speech-threshold", 0.9], {"speech_threshold": 0.9}),
    ],
)
def test_json_equals_library_segments(predict, tiny_recognizer, arguments, keywords):
    status, lines, errors = predict("--json", "call.wav", *arguments)
    segments = tiny_recognizer.segments("call.wav", **keywords)
    assert (status, errors, bool(lines)) == (0, [], True)
    assert list(map(json.loads, lines)) == [{"file": "call.wav"} | s.to_dict() for s in segments]


def test_one_command_writes_subtitles_summary_and_plot(predict):
    status, lines, errors = predict(
        "call.wav", "--speakers", "Ana,Ben", "-o", "a.srt", "--summary", "--plot", "a.png"
    )
    assert (status, errors) == (0, [])
    cues = list(srt.parse(Path("a.srt").read_text()))
    assert [cue.content.split()[:2] for cue in cues] == [
        ["Ana:", "anger"],
        ["Ben:", "sadness"],
        ["Ana:", "sadness"],
    ]
    assert [cue.end.total_seconds() for cue in cues] == [tone[1] for tone in TONES]
    # Each segment includes a pre-roll of 0.24 s.
    assert lines == [
        "call.wav",
        "  speaker  segments  talk time  share  anger  neutral  sadness",
        "  Ana             2      1.9 s    47%  1.2 s        -    0.7 s",
        "  Ben             1      2.2 s    53%      -        -    2.2 s",
    ]
    pixels = np.asarray(Image.open("a.png").convert("RGB"))
    colors = assign_label_colors(["anger", "sadness"])
    anger, sadness = ((pixels == ImageColor.getrgb(c.rgb)).all(axis=2) for c in colors.values())
    # A bar's row has more pixels than a legend entry's. Ana's lane is above Ben's.
    anger_rows, ben_rows = np.nonzero(anger.sum(1) > 100)[0], np.nonzero(sadness.sum(1) > 200)[0]
    assert anger_rows.max() < ben_rows.min()
    width_ratio = sadness[ben_rows[0]].sum() / anger[anger_rows[0]].sum()
    assert width_ratio == pytest.approx(2.16 / 1.2, rel=0.03)


def test_summary_uses_stderr_while_subtitles_use_stdout(predict):
    status, lines, errors = predict("call.wav", "--split-channels", "--format", "srt", "--summary")
    assert (status, len(list(srt.parse("\n".join(lines))))) == (0, 3)
    assert [line.split()[:2] for line in errors[2:]] == [["channel", "0"], ["channel", "1"]]


def test_summary_json_and_csv_agree(predict):
    _, json_lines, _ = predict("call.wav", "--split-channels", "--summary", "--json")
    assert predict("call.wav", "--split-channels", "--summary", "-o", "a.csv") == (0, [], [])
    rows = list(csv.DictReader(Path("a.csv").read_text().splitlines()))
    for line, row, expected_s in zip(json_lines, rows, [0.72, 2.16], strict=True):
        summary = json.loads(line)
        assert summary["emotion_s"]["sadness"] == float(row["emotion_s.sadness"]) == expected_s
        assert (summary["channel"], summary["talk_s"]) == (
            int(row["channel"]),
            float(row["talk_s"]),
        )


def test_supplied_segments_keep_their_times_and_speakers(predict):
    Path("a.csv").write_text("start,end,speaker\n2.5,4,Ben\n0.5,1.25,Ana\n1.5,2,Ana\n")
    assert predict("call.wav", "--segments-from", "a.csv", "-o", "a.TextGrid") == (0, [], [])
    grid = textgrid.openTextgrid("a.TextGrid", includeEmptyIntervals=False)
    assert grid.maxTimestamp == DURATION_S
    assert {tier.name: list(map(tuple, tier.entries)) for tier in grid.tiers} == {
        "Ana": [(0.5, 1.25, "anger"), (1.5, 2, "no speech")],
        "Ben": [(2.5, 4, "sadness")],
    }


def test_supplied_segments_are_matched_to_files_and_channels(predict):
    for name in ("b.wav", "c.wav"):
        shutil.copy("call.wav", name)
    Path("a.csv").write_text("file,channel,start,end\ncall,1,0.5,1\nb.wav,0,0.5,1\n")
    arguments = ["call.wav", "b.wav", "c.wav", "--segments-from", "a.csv", "--csv"]
    status, lines, (error,) = predict(*arguments, "--speakers", "Ana,Ben")
    assert (status, "c.wav: no recordings" in error) == (1, True)
    assert [(row["speaker"], row["top"]) for row in csv.DictReader(lines)] == [
        ("Ben", ""),
        ("Ana", "anger"),
        ("", ""),
    ]
    _, lines, errors = predict(*arguments)
    assert "add --split-channels" in errors[0]
    assert next(csv.DictReader(lines))["top"] == "anger"


def test_directory_gets_one_annotation_file_per_recording(predict):
    Path("calls/old").mkdir(parents=True)
    for name in ("calls/a.b.wav", "calls/old/a.wav", "calls/extensionless"):
        shutil.copy("call.wav", name)
    status, lines, (notice,) = predict("calls", "--format", "audacity", "-o", "labels")
    assert (status, lines, "skipped 1 file " in notice) == (0, [], True)
    _, expected, _ = predict("call.wav", "--format", "audacity")
    assert {str(path): path.read_text().splitlines() for path in Path("labels").rglob("*.txt")} == {
        "labels/a.b.txt": expected,
        "labels/old/a.txt": expected,
    }


def test_csv_keeps_released_columns_and_has_row_for_failed_file(predict):
    status, lines, (error,) = predict("--csv", "--labels", "anger,sadness", "absent", "call.wav")
    assert lines[0] == (
        "file,start_s,end_s,speech,top,emotions,anger,sadness,"
        "confidence,speech_s,channel,speaker,error"
    )
    failed, succeeded = csv.DictReader(lines)
    assert (status, failed["speech"], f"edgeser: {failed['error']}") == (1, "", error)
    assert float(succeeded["anger"]) + float(succeeded["sadness"]) == pytest.approx(1)
    assert (succeeded["speech_s"], succeeded["error"]) == ("3.360", "")


def test_label_keeps_its_csv_column_name(predict, make_model):
    model = make_model(labels='["confidence", "doubt", "calm"]')
    _, lines, _ = predict("--csv", "--model", model, "call.wav")
    assert lines[0].split(",")[6:10] == ["confidence", "doubt", "calm", "result_confidence"]


@pytest.mark.parametrize("arguments", [[], ["--split-channels"], ["--plot", "a.svg"], ["call.wav"]])
def test_stdin_equals_file(predict, monkeypatch, arguments):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("call.wav").read_bytes())))
    status, lines, _ = predict("-", *arguments)
    _, expected, _ = predict("call.wav", *[item for item in arguments if "--split" in item])
    assert (status, lines[0]) == (0, expected[0].replace("call.wav", "-"))


def test_svg_contains_names_as_text(predict, make_model):
    labels, speakers = ["_$\\frac$", "<b>&", "a\x1b\uffff"], ["$x^$", "怒り</text>"]
    Path("call.wav").rename("$\\bad$.wav")
    options = ["--model", make_model(labels=json.dumps(labels)), "--speakers", ",".join(speakers)]
    status, _, errors = predict("$\\bad$.wav", *options, "--plot", "a.SVG")
    texts = [element.text for element in ElementTree.parse("a.SVG").iterfind(".//{*}text")]
    assert (status, errors) == (0, [])
    assert {*labels[:2], "a\\x1b\\uffff", *speakers} <= set(texts)
    assert any(text.startswith("$\\bad$.wav") for text in texts)


def test_silent_recording_has_empty_outputs(predict):
    soundfile.write("silence.wav", np.zeros((8000, 2)), 16000)
    assert predict("silence.wav", "--segments") == (0, ["silence.wav: no speech"], [])
    assert predict("silence.wav", "--format", "vtt") == (0, ["WEBVTT", ""], [])
    _, lines, _ = predict("silence.wav", "--split-channels", "--summary", "--json")
    assert [json.loads(line)["talk_s"] for line in lines] == [0, 0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("call.wav -o call.wav", "is an input"),
        ("call.wav -o link.srt", "is an input"),
        ("call.wav --segments-from late.csv -o late.csv", "is an input"),
        ("call.wav --format srt -o call.flac", "is not srt output"),
        ("call.wav -o extensionless", "is not text output"),
        ("call.wav -o a.svg --plot a.svg", "both name"),
        ("absent.wav -o late.csv", "No such file"),
        ("call.wav call.flac --format srt", "-o DIRECTORY"),
        ("call.wav call.flac --format srt -o out", "would be written to out/call.srt"),
        ("call.wav --json --format srt", "both json and srt"),
        ("call.wav --timeline --summary", "omit one"),
        ("call.wav --pause 0", "--pause is 0"),
        ("call.wav --labels anger,joy", "joy"),
        ("call.wav --speakers Ana", "channel count is 2"),
        ("call.wav --speakers Ana,Ana", "distinct"),
        ("call.wav --segments-from late.csv --pause 1", "no effect"),
        ("call.wav --segments-from late.csv -o a.srt", "call.wav: an interval starts at 90 s"),
        ("call.wav --segments-from late.csv --split-channels", "add a channel column"),
        ("call.wav call.flac --segments-from late.csv", "names no recording"),
        ("- -", "only once"),
    ],
)
def test_invalid_command_prints_one_error_and_changes_no_file(predict, arguments, cause):
    Path("late.csv").write_text("start,end\n90,91\n")
    Path("link.srt").symlink_to("call.wav")
    for name in ("call.flac", "extensionless"):
        shutil.copy("call.wav", name)
    expected_files = read_files()
    status, lines, (error,) = predict(*arguments.split())
    assert (status, lines, read_files()) == (1, [], expected_files)
    assert cause in error


def test_label_colors_are_distinct_and_fixed_for_bundled_labels():
    colors = assign_label_colors(["calm", *"abcdefghij", "anger"])
    assert len(set(colors.values())) == 12
    assert colors["anger"] == assign_label_colors(["anger", "neutral"])["anger"]
