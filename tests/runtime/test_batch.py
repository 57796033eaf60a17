"""Worker processes. The scripts set the worker count, so they also run on one core."""

import io
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from edgeser import SAMPLE, AudioError, Recognizer, batch

BLOCKING_SCRIPT = """
import os, sys, time, edgeser, edgeser.batch

def block_worker(recognizer, path):
    os.write(1, b"started\\n")
    time.sleep(300)

if __name__ == "__main__":
    edgeser.batch.count_usable_cores = lambda: 3
    list(edgeser.batch.map_files(block_worker, edgeser.Recognizer(sys.argv[1]), "abc"))
"""
LABELS_SCRIPT = """
import functools, json, sys, edgeser, edgeser.batch

edgeser.batch.count_usable_cores = lambda: 2
recognizer = edgeser.Recognizer(sys.argv[1], labels=["anger", "sadness"])
task = functools.partial(edgeser.Recognizer.predict, sample_rate=None)
error, result = edgeser.batch.map_files(task, recognizer, [b"text", edgeser.SAMPLE])
print(json.dumps([type(error).__name__, result.probabilities]))
"""


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_workers_exit_when_parent_is_killed(tiny_recognizer, tmp_path, signal_number):
    (tmp_path / "script.py").write_text(BLOCKING_SCRIPT)
    command = [sys.executable, tmp_path / "script.py", tiny_recognizer.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            assert [process.stdout.readline() for _ in range(3)] == [b"started\n"] * 3
            process.send_signal(signal_number)
            # The pipe reaches its end only when every worker has exited.
            assert process.communicate(timeout=60) == (b"", None)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_workers_keep_label_restriction_and_return_errors(tiny_recognizer):
    output = subprocess.check_output([sys.executable, "-c", LABELS_SCRIPT, tiny_recognizer.path])
    expected = Recognizer(tiny_recognizer.path, labels=["anger", "sadness"]).predict(SAMPLE)
    assert json.loads(output) == ["AudioError", expected.probabilities]


def test_file_objects_may_be_mixed_with_paths(tiny_recognizer, monkeypatch):
    monkeypatch.setattr(batch, "count_usable_cores", lambda: 2)
    with SAMPLE.open("rb") as file:
        *results, error = batch.map_files(
            Recognizer.predict, tiny_recognizer, [file, SAMPLE, io.BytesIO()]
        )
    assert results == [tiny_recognizer.predict(SAMPLE)] * 2
    assert isinstance(error, AudioError)
