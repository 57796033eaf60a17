"""The check on a model's output path, made before any long computation."""

from collections.abc import Iterable
from pathlib import Path

from edgeser import Recognizer
from edgeser.errors import DataError, ModelError
from edgeser.model import find_model, list_bundled_models
from edgeser.output_paths import check_output_path


def check_model_output_path(path: Path, inputs: Iterable[Path] = ()) -> None:
    if path.suffix.lower() != ".onnx":
        raise DataError(f"a model file's name must end in .onnx, got {path}")
    if path.exists() and any(path.samefile(find_model(name)) for name in list_bundled_models()):
        raise DataError(f"{path} is a bundled model; choose another output name")
    check_output_path(path, "an edgeser model", _is_model_file, inputs)


def _is_model_file(path: Path) -> bool:
    try:
        Recognizer(path)
    except ModelError:
        return False
    return True
