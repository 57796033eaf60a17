"""The guides' pipelines, from the real arecord on an ALSA device that plays a file."""

import configparser
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import soxr

from edgeser import Recognizer
from edgeser.model import find_model
from firmware_notes.golden.make import read_segment_input

UNIT_PATH = Path(__file__).parents[2] / "firmware_notes/edgeser.service"
ALSA_CONFIG = """pcm.sample {{
    type file
    slave.pcm {{ type null }}
    file "/dev/null"
    infile "{}"
}}"""


@pytest.fixture
def microphone_input(tmp_path, monkeypatch):
    """The path of the raw PCM file that the ALSA device `sample` plays."""
    (tmp_path / ".asoundrc").write_text(ALSA_CONFIG.format(tmp_path / "input.pcm"))
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path / "input.pcm"


@pytest.fixture
def local_unit_path(tmp_path):
    """A copy of the systemd unit that uses this Python environment instead of /opt/edgeser."""
    path = tmp_path / UNIT_PATH.name
    path.write_text(UNIT_PATH.read_text().replace("/opt/edgeser", sys.prefix))
    return path


def test_arecord_pipeline_to_the_c_example_matches_python(
    hosts, sanitized_build, microphone_input, speech_pcm
):
    model, pcm = find_model("default"), speech_pcm[:16_000]
    pcm.tofile(microphone_input)
    pipeline = 'arecord -q -D sample -d 1 -t raw -f S16_LE -c 1 -r 16000 | "$0" "$1"'
    results = hosts.run_host(
        ["sh", "-c", pipeline, sanitized_build / "edgeser-listen", model], pcm[:0]
    )
    assert hosts.compute_max_abs_error(results, model, pcm) < 1e-3


def test_minimal_install_prints_segments(hosts):
    pcm = read_segment_input()
    host = [*hosts.make_listen_command(hosts.OLDEST_PYTHON, find_model("default")), "--segments"]
    actual, expected = (
        [(segment.start_s, segment.end_s, segment.speech_s) for segment in segments]
        for segments in (hosts.run_host(host, pcm), Recognizer().segments(pcm, 16000))
    )
    assert actual == expected != []


def test_systemd_accepts_the_unit(require_program, local_unit_path):
    process = subprocess.run(
        [require_program("systemd-analyze"), "verify", local_unit_path], capture_output=True
    )
    assert process.returncode == 0
    assert UNIT_PATH.name.encode() not in process.stderr


def test_the_units_pipeline_reports_only_speech(
    hosts, local_unit_path, microphone_input, speech_pcm
):
    microphone_input.write_bytes(bytes(96_000) + soxr.resample(speech_pcm, 16000, 48000).tobytes())
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(local_unit_path.read_text().replace("\\\n", " ").replace("$$", "$"))
    unit_environment = dict(pair.split("=", 1) for pair in unit["Service"]["Environment"].split())
    command = shlex.split(unit["Service"]["ExecStart"].replace("arecord", "arecord -d 2"))
    environment = os.environ | unit_environment | {"MICROPHONE": "sample"}
    process = subprocess.run(command, env=environment, capture_output=True, check=True)
    hops = [json.loads(line) for line in process.stdout.splitlines()]
    assert hops
    assert all(hop["speech"] and hop["end_s"] > 1 for hop in hops)
