"""The output paths of `edgeser predict`. They are checked before any audio is decoded."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from edgeser.atomic import write_atomically
from edgeser.commands.predict.inputs import AudioInput
from edgeser.commands.predict.options import ANNOTATION_SUFFIXES, FORMATS_BY_SUFFIX, PredictOptions
from edgeser.errors import EdgeserError
from edgeser.output_paths import check_output_path

_HEADER_BYTES = 1024


def resolve_annotation_paths(
    inputs: Sequence[AudioInput], options: PredictOptions, *, has_directory_argument: bool
) -> list[Path | None]:
    """Return the annotation file of each input. None is standard output, or no annotations."""
    output_path, format_name = options.output_path, options.annotation_format
    if format_name is None:
        return [None] * len(inputs)
    if output_path is None or output_path.suffix.lower() in (*FORMATS_BY_SUFFIX, ".txt"):
        if len(inputs) > 1:
            raise EdgeserError(
                f"one {format_name} file describes one recording, got {len(inputs)}; "
                f"add --format {format_name} -o DIRECTORY"
            )
        return [output_path]
    if len(inputs) == 1 and not (has_directory_argument or output_path.is_dir()):
        return [output_path]
    names_by_path: dict[Path | None, str] = {}
    for audio_input in inputs:
        relative_path = audio_input.relative_path
        name = relative_path.stem + ANNOTATION_SUFFIXES[format_name]
        if (path := output_path / relative_path.parent / name) in names_by_path:
            raise EdgeserError(
                f"both {names_by_path[path]} and {audio_input.name} would be written to {path}; "
                "rename one, or pass them in separate commands"
            )
        names_by_path[path] = audio_input.name
    return list(names_by_path)


def check_destinations(
    annotation_paths: Iterable[Path | None], options: PredictOptions, input_paths: Sequence[Path]
) -> None:
    """Raise `EdgeserError` if an output is unwritable, an input, or a file of another kind."""
    plot_path = options.plot_path
    format_name = options.annotation_format or options.table_format
    paths = annotation_paths if options.annotation_format else [options.output_path]
    # The index keeps the check linear in the number of files.
    inputs_by_id = {_get_file_id(path): path for path in input_paths}

    def find_same_inputs(path: Path) -> list[Path]:
        return [inputs_by_id[key] for key in [_get_file_id(path)] if key in inputs_by_id]

    for path in filter(None, paths):
        if plot_path and path.resolve() == plot_path.resolve():
            raise EdgeserError(f"-o and --plot both name {path}; choose two names")
        is_same_kind = partial(_is_text_output, format_name)
        check_output_path(path, f"{format_name} output", is_same_kind, find_same_inputs(path))
    if plot_path:
        check_output_path(plot_path, "an image", Path.is_file, find_same_inputs(plot_path))


@contextmanager
def open_destination(path: Path | None) -> Iterator[TextIO]:
    """Yield a UTF-8 stream that replaces `path` on success, or standard output for None."""
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8")
        yield sys.stdout
        return
    with (
        write_atomically(path.resolve()) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as file,
    ):
        yield file


def _get_file_id(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return path.absolute()
    return status.st_dev, status.st_ino


def _is_text_output(format_name: str, path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix not in ("", ".txt") and FORMATS_BY_SUFFIX.get(suffix) != format_name:
        return False
    with path.open("rb") as file:
        return b"\0" not in file.read(_HEADER_BYTES)
