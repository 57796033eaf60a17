"""The commands that serve the page, export it and compile models."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.browser import open_blank_page
from benchmarks.voice_assistant_harness import run_process
from edgeser.model import find_model, list_bundled_models
from firmware_notes.golden.make import read_golden_vectors, read_input
from firmware_notes.web.server import serve_directory
from firmware_notes.web.site_builder import (
    COMPILED_MODEL_DIRECTORY,
    PACKAGED_MODELS,
    WEB_DIRECTORY,
    find_compiled_model,
)

SERVE_COMMAND = sys.executable, WEB_DIRECTORY / "serve.py"
OWN_PAGE_SCRIPT = """async (pcm) => {
  const { Recognizer } = await import("./recognizer.js");
  const recognizer = await Recognizer.load("models/default.onnx");
  const results = await recognizer.stream(16000).feed(Float32Array.from(pcm, (x) => x / 2 ** 15));
  return results.map(({ probabilities }) => probabilities);
}"""


def test_serve_command_serves_a_working_page_by_https(chromium, require_program):
    require_program("openssl")
    with (
        run_process(*SERVE_COMMAND, "--port", "0", "--host", "127.0.0.1") as server,
        chromium.new_context(ignore_https_errors=True) as context,
    ):
        url = server.wait_for_line("Open ").split()[1]
        assert url.startswith("https://127.0.0.1:")
        page = context.new_page()
        page.goto(url)
        page.locator("#sample").click()
        expect(page.locator("#utterances li").first).to_be_attached()
        names = page.evaluate("[...model.options].map(({ value }) => value)")
        assert (names[0], sorted(names)) == ("default", list_bundled_models())
        assert page.request.get(f"{url}serve.py").status == 404


def test_export_fills_an_empty_directory_and_rejects_any_other(site_directory, tmp_path):
    export_command = [*SERVE_COMMAND, "--model", "hcs", "--export", "."]
    subprocess.run(export_command, cwd=tmp_path, check=True)
    index = json.loads((tmp_path / "models/index.json").read_text())
    assert [model["name"] for model in index["models"]] == ["hcs"]
    assert {path.name for path in tmp_path.iterdir()} == {p.name for p in site_directory.iterdir()}
    second_run = subprocess.run(export_command, cwd=tmp_path, capture_output=True, text=True)
    assert (second_run.returncode, second_run.stderr.count("\n")) == (1, 1)
    assert "exists already" in second_run.stderr


def test_documented_files_of_an_export_work_in_another_page(chromium, site_directory, tmp_path):
    shutil.copytree(site_directory / "ort", tmp_path / "ort")
    (tmp_path / "models").mkdir()
    for name in ("recognizer.js", "resampler.js", "metadata.js", "models/default.onnx"):
        shutil.copyfile(site_directory / name, tmp_path / name)
    with serve_directory(tmp_path) as url, open_blank_page(chromium, url) as page:
        actual = page.evaluate(OWN_PAGE_SCRIPT, read_input()[:32_000].tolist())
    golden = read_golden_vectors("default")
    expected = [hop["probabilities"] for hop in golden["hops"][: 32_000 // golden["hop_samples"]]]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=golden["tolerance"])


@pytest.mark.parametrize("name", PACKAGED_MODELS)
def test_packaged_model_is_current(name):
    expected = COMPILED_MODEL_DIRECTORY / f"{name}.wasm"
    message = "run: python -m firmware_notes.web.compile_model"
    assert find_compiled_model(find_model(name)) == expected, message


def test_compiled_model_is_not_used_for_other_weights(tmp_path, write_model_variant):
    shutil.copy(COMPILED_MODEL_DIRECTORY / "default.wasm", tmp_path)
    assert find_compiled_model(write_model_variant(tmp_path / "default.onnx", recipe="x")) is None


def test_lock_file_contains_no_registry_url():
    assert "://" not in (WEB_DIRECTORY / "package-lock.json").read_text()
