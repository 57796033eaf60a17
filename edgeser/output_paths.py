"""The check on a command's output path, made before any long computation."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from edgeser.errors import DataError


def check_output_path(
    path: Path, kind: str, is_same_kind: Callable[[Path], bool], inputs: Iterable[Path] = ()
) -> None:
    """Raise `DataError` unless `path` can be written without losing data.

    An existing file may be replaced only if it is none of `inputs`, and is empty or satisfies
    `is_same_kind`. `kind` names that kind of file in the message, as in "an edgeser model".
    """
    directory = next(parent for parent in path.resolve().parents if parent.exists())
    if path.is_dir() or not directory.is_dir() or not os.access(directory, os.W_OK):
        raise DataError(f"{path} cannot be written; name a file in a writable directory")
    if not path.exists():
        return
    if any(other.exists() and path.samefile(other) for other in inputs):
        raise DataError(f"{path} is an input of this command; choose another output name")
    if not path.is_file() or (path.stat().st_size and not is_same_kind(path)):
        raise DataError(f"{path} exists and is not {kind}; choose another output name")
