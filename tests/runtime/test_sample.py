"""The bundled recording, and the script that builds it."""

import re
import runpy
import sys
import wave
from pathlib import Path

import numpy as np

from edgeser import SAMPLE, Recognizer
from edgeser.audio import read_audio

SCRIPT_PATH = Path(__file__).parents[2] / "docs/make_sample.py"
# (start_s, end_s, clip, label) for each row of the table in the credit file.
SENTENCES = re.findall(
    r"^\| ([\d.]+) to ([\d.]+) \| `(\w+)` \|.*\| (\w+), \d+ of \d+ \|$",
    SAMPLE.with_suffix(".md").read_text(encoding="utf-8"),
    re.M,
)


def test_sample_is_a_small_16_bit_mono_wav_file():
    assert SAMPLE.stat().st_size < 100_000
    with wave.open(str(SAMPLE)) as file:
        assert file.getparams()[:3] == (1, 2, 8000)


def test_default_model_returns_one_segment_per_sentence():
    segments = list(Recognizer().segments(SAMPLE))
    assert len(segments) == len(SENTENCES) == 3
    for segment, (start_s, end_s, _, label) in zip(segments, SENTENCES, strict=True):
        assert segment.start_s < (float(start_s) + float(end_s)) / 2 < segment.end_s
        assert label in segment.emotions


def test_script_rebuilds_the_sample_from_the_credited_clips(shared_data, tmp_path, monkeypatch):
    monkeypatch.setattr("edgeser.audio.SAMPLE", tmp_path / "sample.wav")
    monkeypatch.setattr(sys, "argv", [str(SCRIPT_PATH), str(shared_data / "crema-d")])
    script_globals = runpy.run_path(str(SCRIPT_PATH), run_name="__main__")
    assert list(script_globals["SPEECH_INTERVALS_S"]) == [clip for _, _, clip, _ in SENTENCES]
    np.testing.assert_allclose(read_audio(tmp_path / "sample.wav"), read_audio(SAMPLE), atol=1e-3)
