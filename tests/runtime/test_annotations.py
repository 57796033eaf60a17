"""Subtitles, labels, TextGrids, summaries and CSV cells, read back with independent parsers."""

import csv
import html
import io
import subprocess
import unicodedata
from dataclasses import astuple, replace

import numpy as np
import pytest
import srt
import webvtt
from hypothesis import example, given, settings
from hypothesis import strategies as st
from praatio import textgrid

from edgeser import read_segments
from edgeser.formats import annotations
from edgeser.output import CsvWriter
from edgeser.result import make_no_speech_result, make_speech_result
from edgeser.speakers import group_by_speaker, summarize_speakers

LABELS = ("anger", "neutral")
MARKUP_NAME = '<i>A&amp;B</i> --> {\\an8}"x"\\N\t\n\n2'
ESCAPED_MARKUP_NAME = '<i>A&amp;B</i> --> {\\an8}"x"\\N\\t\\n\\n2'


def make_segment(start_s, end_s, top="anger", speaker=None, channel=None):
    probabilities = [0.75 if label == top else 0.25 for label in LABELS]
    result = make_speech_result(LABELS, probabilities, start_s, end_s)
    return replace(result, speaker=speaker, channel=channel)


SEGMENTS = [
    make_segment(0.24, 1.5, speaker="Zoë"),
    make_segment(1.2, 59.9996, "neutral", channel=1),
    make_segment(3599.5, 36001.25, speaker=MARKUP_NAME),
]
EXPECTED_TIMES_S = [(0.24, 1.5), (1.2, 60.0), (3599.5, 36001.25)]
EXPECTED_TEXTS = ["Zoë: anger 75%", "channel 1: neutral 75%", f"{ESCAPED_MARKUP_NAME}: anger 75%"]


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def read_textgrid(tmp_path, segments, duration_s):
    lines = annotations.format_textgrid(group_by_speaker(segments), duration_s)
    path = write_lines(tmp_path / "a.TextGrid", lines)
    return textgrid.openTextgrid(path, includeEmptyIntervals=True, reportingMode="error")


def test_srt_is_read_by_srt_package():
    cues = list(srt.parse("\n".join(annotations.format_srt(SEGMENTS))))
    assert [cue.index for cue in cues] == [1, 2, 3]
    assert [
        (cue.start.total_seconds(), cue.end.total_seconds()) for cue in cues
    ] == EXPECTED_TIMES_S
    assert [cue.content for cue in cues[:2]] == EXPECTED_TEXTS[:2]


def test_srt_has_no_markup_for_ffmpeg(tmp_path, require_program):
    path = write_lines(tmp_path / "a.srt", annotations.format_srt(SEGMENTS))
    command = [require_program("ffmpeg"), "-v", "error", "-i", path, "-f", "ass", "-"]
    lines = subprocess.check_output(command, encoding="utf-8").splitlines()
    texts = [line.split(",", 9)[9] for line in lines if line.startswith("Dialogue:")]
    # FFmpeg converts any SRT markup to ASS overrides, which contain a backslash.
    assert "\\" not in texts[2]
    assert [unicodedata.normalize("NFKC", text) for text in texts] == EXPECTED_TEXTS


def test_vtt_is_read_by_webvtt_package(tmp_path):
    path = write_lines(tmp_path / "a.vtt", annotations.format_vtt(SEGMENTS))
    cues = webvtt.read(str(path)).captions
    assert [(cue.start, cue.end) for cue in cues] == [
        ("00:00:00.240", "00:00:01.500"),
        ("00:00:01.200", "00:01:00.000"),
        ("00:59:59.500", "10:00:01.250"),
    ]
    assert [cue.raw_text.count("<") for cue in cues] == [1, 1, 1]
    assert [html.unescape(cue.raw_text.partition(">")[2]) for cue in cues] == EXPECTED_TEXTS
    assert [cue.voice for cue in cues[:2]] == ["Zoë", "channel 1"]
    assert read_segments(path)[2].speaker == ESCAPED_MARKUP_NAME


def test_audacity_labels_have_three_tab_separated_fields(tmp_path):
    path = write_lines(tmp_path / "a.txt", annotations.format_audacity(SEGMENTS))
    rows = np.loadtxt(path, "f8,f8,U99", delimiter="\t", encoding="utf-8").tolist()
    np.testing.assert_allclose([row[:2] for row in rows], EXPECTED_TIMES_S, atol=1e-3)
    assert [row[2] for row in rows] == EXPECTED_TEXTS


def test_textgrid_is_read_by_praatio(tmp_path):
    grid = read_textgrid(tmp_path, SEGMENTS, 40000)
    assert grid.tierNames == ("Zoë", "channel 1", ESCAPED_MARKUP_NAME)
    assert [tuple(entry) for entry in grid.getTier("Zoë").entries] == [
        (0, 0.24, ""),
        (0.24, 1.5, "anger"),
        (1.5, 40000, ""),
    ]


def test_textgrid_without_segments_has_one_empty_tier(tmp_path):
    (tier,) = read_textgrid(tmp_path, [], 2.5).tiers
    assert [tuple(entry) for entry in tier.entries] == [(0, 2.5, "")]


@pytest.mark.parametrize("seed", range(5))
def test_overlapping_segments_give_contiguous_tiers_and_count_once(tmp_path, seed):
    rng = np.random.default_rng(seed)
    segments = [
        make_segment(
            start, start + int(rng.integers(1, 9)), rng.choice(LABELS), rng.choice([*"AB"])
        )
        for start in sorted(rng.integers(0, 60, 20).tolist())
    ]
    grid = read_textgrid(tmp_path, segments, 70)
    for tier in grid.tiers:
        edges = [time_s for entry in tier.entries for time_s in entry[:2]]
        assert [0, *edges[1::2]] == [*edges[::2], 70]
    assert sorted(
        (*entry, tier.name[0]) for tier in grid.tiers for entry in tier.entries if entry.label
    ) == sorted((item.start_s, item.end_s, item.top, item.speaker) for item in segments)

    for summary in summarize_speakers(group_by_speaker(segments), LABELS):
        own = [item for item in segments if item.speaker == summary.speaker]
        seconds = {second for item in own for second in range(item.start_s, item.end_s)}
        assert summary.talk_s == sum(summary.emotion_s.values()) == len(seconds)


def test_summary_lists_silent_channels_and_omits_segments_without_speech():
    segments = [
        make_segment(0, 3, "anger", "Ana", 0),
        replace(make_no_speech_result(3, 9), speaker="Ana", channel=0),
        make_segment(9, 10, "neutral", "Ana", 0),
        make_segment(9, 21, "neutral", "Cy", 2),
    ]
    summaries = summarize_speakers(group_by_speaker(segments, ["Ana", "Ben", "Cy"]), LABELS)
    assert [astuple(summary) for summary in summaries] == [
        ("Ana", 0, 2, 4, 0.25, {"anger": 3, "neutral": 1}),
        ("Ben", 1, 0, 0, 0, {"anger": 0, "neutral": 0}),
        ("Cy", 2, 1, 12, 0.75, {"anger": 0, "neutral": 12}),
    ]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.text(",;\t\n\"' =+-@a", max_size=8))
@example("a;=1+1;.opus")
def test_csv_has_no_formula_with_any_delimiter(text):
    stream = io.StringIO()
    CsvWriter(stream, ["file", "speaker", "error"]).write_row(text, [text])
    for delimiter in ",;\t":
        rows = csv.reader(stream.getvalue().splitlines(), delimiter=delimiter)
        assert not any(cell.strip().startswith((*"=+-@",)) for row in rows for cell in row)
