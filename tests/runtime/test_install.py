"""Installation into a new virtual environment, and execution outside the checkout."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from edgeser import SAMPLE, Recognizer
from edgeser.model import list_bundled_models
from edgeser.timing import read_sample_pcm

ROOT = Path(__file__).parents[2]


def run_command(*command, **options):
    return subprocess.check_output(command, **options).decode()


@pytest.fixture(scope="module")
def repository(tmp_path_factory, require_program):
    """A new repository with the working tree's version of each tracked file."""
    git, directory = require_program("git"), tmp_path_factory.mktemp("repository")
    for name in run_command(git, "ls-files", "-z", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    author_options = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], [*author_options, "commit", "-qm", "Snapshot"]):
        run_command(git, *arguments, cwd=directory)
    return directory


class VirtualEnvironment:
    def __init__(self, directory):
        self.directory = directory
        run_command(sys.executable, "-m", "venv", "--without-pip", directory)

    def run_pip(self, *arguments, **options):
        return run_command(
            sys.executable,
            "-m",
            "pip",
            "--python",
            self.directory / "bin/python",
            *arguments,
            **options,
        )

    def run_edgeser(self, *arguments, **options):
        command = [self.directory / "bin/edgeser", *arguments]
        return subprocess.run(command, cwd=self.directory, capture_output=True, **options)


def test_install_from_git_url_runs_every_bundled_model(repository, tmp_path):
    environment = VirtualEnvironment(tmp_path)
    environment.run_pip("install", "--quiet", "--no-compile", f"git+{repository.as_uri()}")
    installed = {
        row["name"].lower() for row in json.loads(environment.run_pip("list", "--format=json"))
    }
    assert not installed & {"torch", "scipy", "scikit-learn"}

    (sample_path,) = tmp_path.glob(f"lib/*/site-packages/edgeser/{SAMPLE.name}")
    for name in list_bundled_models():
        result = json.loads(
            environment.run_edgeser("predict", "--json", "--model", name, sample_path).stdout
        )
        expected = Recognizer(name).predict(SAMPLE).probabilities
        assert result["probabilities"] == pytest.approx(expected, abs=1e-3)
    (line,) = environment.run_edgeser("train", "clips", "-o", "a.onnx").stderr.splitlines()
    assert b".[train]" in line


def test_documented_install_without_pyav_streams_pcm(repository, tmp_path):
    (arguments,) = re.findall(
        r"^pip install (--no-deps .*)$", (ROOT / "docs/install.md").read_text("utf-8"), re.M
    )
    environment = VirtualEnvironment(tmp_path / "venv")
    environment.run_pip("install", "--quiet", "--no-compile", *arguments.split(), cwd=repository)
    assert not list(tmp_path.glob("venv/lib/*/site-packages/av*"))

    listen_arguments = ["listen", "--stdin", "--rate", "16000", "--json"]
    lines = environment.run_edgeser(
        *listen_arguments, input=read_sample_pcm().tobytes()
    ).stdout.splitlines()
    expected = [hop.speech for hop in Recognizer().timeline(SAMPLE)]
    assert [json.loads(line)["speech"] for line in lines] == expected
    assert b"faster than real time" in environment.run_edgeser("bench", "--seconds", "1").stdout
    assert b"pip install av" in environment.run_edgeser("predict", SAMPLE).stderr
    assert b"pip install sounddevice" in environment.run_edgeser("listen").stderr
