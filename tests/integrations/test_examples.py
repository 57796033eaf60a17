"""The examples run with the frameworks' own voice activity and turn detection."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import edgeser


@pytest.mark.parametrize("name", ["pipecat_turns.py", "livekit_turns.py"])
def test_example_prints_turns_of_sample(name, recognizer, monkeypatch, capsys):
    path = Path("examples", name)
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(path, run_name="__main__")

    label = f"({'|'.join(recognizer.labels)})"
    pattern = rf"([\d.]+) to ([\d.]+) s: {label}(, {label})*"
    turns = [re.fullmatch(pattern, line) for line in capsys.readouterr().out.splitlines()]
    # The frameworks' timers decide where turns end, so their count varies with the machine's load.
    assert turns and all(turns)
    assert float(turns[0][1]) < 0.5
    assert float(turns[-1][2]) > 3
    assert len(path.read_text().splitlines()) < 40


def test_edgeser_is_the_installed_wheel():
    assert Path(edgeser.__file__).is_relative_to(sys.prefix)


def test_importing_edgeser_loads_no_framework():
    code = "import sys, edgeser.cli, edgeser.integrations.turns; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "edgeser.recognizer" in modules
    assert not {"pipecat", "livekit"} & set(modules)
