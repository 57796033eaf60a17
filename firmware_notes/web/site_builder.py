"""Assembly of the static site: the page, its scripts, the sample and the models."""

import hashlib
import json
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from edgeser import SAMPLE, EdgeserError, Recognizer
from edgeser.model import find_model, list_bundled_models
from edgeser.palette import assign_label_colors

WEB_DIRECTORY = Path(__file__).resolve().parent
COMPILED_MODEL_DIRECTORY = WEB_DIRECTORY / "src/models"
PACKAGED_MODELS = [name for name in ("default", "tiny") if name in list_bundled_models()]

_DESCRIPTIONS = {
    "default": "A small neural network, for any device",
    "tiny": "The smallest network, made for microcontrollers",
    "large": "The most accurate model; it needs a fast device",
    "hcs": "A baseline: handcrafted features of 100 ms segments",
    "hcw": "A baseline: handcrafted features of 40 ms frames",
}
_STATIC_PAGE_FILES = ("index.html", "style.css", "icon.svg")
_ONNXRUNTIME_MODULE = "ort/onnxruntime.js"
_ONNXRUNTIME_WASM = "ort/ort-wasm-simd-threaded.wasm"


def list_page_models() -> list[str]:
    """Return the bundled models' names, in the order of the page's list."""
    bundled_models = list_bundled_models()
    described_models = [name for name in _DESCRIPTIONS if name in bundled_models]
    return list(dict.fromkeys([*described_models, *bundled_models]))


def build_site(output_directory: Path, models: Sequence[str | Path]) -> None:
    """Write the site to `output_directory`, which must be absent or empty.

    The page selects the first of `models` initially.
    """
    recognizers = [Recognizer(model) for model in models]
    names = [recognizer.path.stem for recognizer in recognizers]
    if len(set(names)) < len(names):
        raise EdgeserError(f"two models have the same file name ({', '.join(names)}); rename one")
    if output_directory.is_file() or any(output_directory.glob("*")):
        raise EdgeserError(f"{output_directory} exists already; name a new or empty directory")
    install_dependencies()
    output_directory.mkdir(parents=True, exist_ok=True)
    # Staging inside the directory also works if it is a mount point or the working directory.
    with tempfile.TemporaryDirectory(dir=output_directory) as staging_name:
        site = Path(staging_name).resolve()
        _write_site(site, recognizers)
        for path in list(site.iterdir()):
            path.rename(output_directory / path.name)


def _write_site(site: Path, recognizers: Sequence[Recognizer]) -> None:
    for name in _STATIC_PAGE_FILES:
        shutil.copyfile(WEB_DIRECTORY / "page" / name, site / name)
    shutil.copyfile(SAMPLE, site / "sample.wav")
    shutil.copyfile(SAMPLE.with_suffix(".md"), site / "sample.txt")
    for name in ("models", "ort"):
        (site / name).mkdir()
    # This build of onnxruntime-web is a single module. Many hosts send .mjs with the wrong type.
    distribution = WEB_DIRECTORY / "node_modules/onnxruntime-web/dist"
    shutil.copyfile(distribution / "ort.wasm.bundle.min.mjs", site / _ONNXRUNTIME_MODULE)
    shutil.copyfile(distribution / Path(_ONNXRUNTIME_WASM).name, site / _ONNXRUNTIME_WASM)
    index = {
        "onnxruntime": {
            "module": _ONNXRUNTIME_MODULE,
            "wasm": _describe_asset(site, site / _ONNXRUNTIME_WASM),
        },
        "models": [_add_model(site, recognizer) for recognizer in recognizers],
    }
    (site / "models/index.json").write_text(json.dumps(index))
    run_program("node", WEB_DIRECTORY / "bundle.js", site, _ONNXRUNTIME_MODULE)


def _add_model(site: Path, recognizer: Recognizer) -> dict[str, Any]:
    """Copy the model, and its compiled form if there is one. Return its entry of the index."""
    name, labels = recognizer.path.stem, recognizer.labels
    path = shutil.copyfile(recognizer.path, site / "models" / f"{name}.onnx")
    if compiled_path := find_compiled_model(recognizer.path):
        path = shutil.copyfile(compiled_path, path.with_suffix(".wasm"))
    is_bundled = name in _DESCRIPTIONS and recognizer.path.samefile(find_model(name))
    return _describe_asset(site, path) | {
        "name": name,
        "description": _DESCRIPTIONS[name] if is_bundled else f"A model of {len(labels)} classes",
        "colours": [(label, color.rgb) for label, color in assign_label_colors(labels).items()],
        "isCompiled": compiled_path is not None,
    }


def find_compiled_model(model_path: Path) -> Path | None:
    """Return the .wasm file, beside `model_path` or packaged, that was compiled from its bytes."""
    source_field = f'"source_sha256": "{compute_digest(model_path)}"'.encode()
    candidates = [model_path.with_suffix(".wasm"), *COMPILED_MODEL_DIRECTORY.glob("*.wasm")]
    matches = (path for path in candidates if path.is_file() and source_field in path.read_bytes())
    return next(matches, None)


def _describe_asset(site: Path, path: Path) -> dict[str, Any]:
    """The digest in the URL makes every cache fetch a changed file again."""
    url = f"{quote(path.relative_to(site).as_posix())}?v={compute_digest(path)[:16]}"
    return {"url": url, "size": path.stat().st_size}


def compute_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def install_dependencies() -> None:
    """Run `npm ci` unless every dependency is installed at its pinned version."""
    pinned_versions = json.loads((WEB_DIRECTORY / "package.json").read_bytes())["devDependencies"]
    for name, version in pinned_versions.items():
        manifest = WEB_DIRECTORY / "node_modules" / name / "package.json"
        if not manifest.exists() or json.loads(manifest.read_bytes())["version"] != version:
            options = "--include=dev", "--ignore-scripts", "--no-audit", "--prefix", WEB_DIRECTORY
            run_program("npm", "ci", *options)
            return


def run_program(program: str, *arguments: str | Path) -> None:
    path = shutil.which(program)
    if path is None:
        raise EdgeserError(f"{program} is not installed; install it and try again")
    process = subprocess.run([path, *arguments], capture_output=True, text=True)
    if process.returncode:
        cause = process.stderr[:300].strip()
        raise EdgeserError(f"{program} exited with status {process.returncode}: {cause}")
