"""`edgeser predict`: recognition in files, directories and standard input."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from edgeser.cli import print_error
from edgeser.commands.predict.destinations import (
    check_destinations,
    open_destination,
    resolve_annotation_paths,
)
from edgeser.commands.predict.inputs import AudioInput, attach_intervals, collect_inputs
from edgeser.commands.predict.options import PredictOptions, add_arguments, resolve_options
from edgeser.commands.predict.recognition import recognize_inputs
from edgeser.commands.predict.writers import TableWriter, write_annotations, write_plot
from edgeser.errors import AudioError, EdgeserError
from edgeser.recognizer import Recognizer

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace) -> int:
    options = resolve_options(args)
    recognizer = Recognizer(args.model, args.labels)
    inputs, has_errors = collect_inputs(args.inputs)
    if not inputs:
        return 1
    if options.plot_path:
        if len(inputs) > 1:
            raise EdgeserError(f"--plot requires a single file, got {len(inputs)}")
        importlib.import_module("edgeser.plot")  # Without matplotlib, fail before decoding.
    if args.segments_from:
        inputs = attach_intervals(inputs, args.segments_from, split_channels=options.split_channels)
    has_directory_argument = (args.output or "").endswith(("/", os.sep)) or any(
        Path(argument).is_dir() for argument in args.inputs
    )
    annotation_paths = resolve_annotation_paths(
        inputs, options, has_directory_argument=has_directory_argument
    )
    if options.output_path or options.plot_path:
        input_paths = [recognizer.path, args.segments_from, *(item.path for item in inputs)]
        check_destinations(annotation_paths, options, list(filter(None, input_paths)))
    failure_count = _process_inputs(recognizer, inputs, annotation_paths, options)
    return int(has_errors or failure_count > 0)


def _process_inputs(
    recognizer: Recognizer,
    inputs: Sequence[AudioInput],
    annotation_paths: Sequence[Path | None],
    options: PredictOptions,
) -> int:
    """Write every output, and return the number of inputs that failed."""
    recordings = recognize_inputs(recognizer, inputs, options)
    labels, failure_count = recognizer.labels, 0
    table_path = None if options.annotation_format else options.output_path
    with ExitStack() as stack:
        stream = stack.enter_context(open_destination(table_path)) if table_path else sys.stdout
        if options.annotation_format and not options.output_path:
            stream = sys.stderr  # The annotations occupy standard output.
        table_writer = TableWriter(stream, labels, options)
        for audio_input, path, recording in zip(inputs, annotation_paths, recordings, strict=True):
            try:
                if isinstance(recording, AudioError):
                    raise recording
                if options.plot_path:
                    title = audio_input.relative_path.name
                    write_plot(recording, labels, options, title, options.plot_path)
                if options.annotation_format:
                    write_annotations(recording, options.annotation_format, path)
                if options.has_summary or not options.annotation_format:
                    table_writer.write_recording(recording, audio_input.name)
            except AudioError as error:
                failure_count += 1
                if table_path and failure_count == len(inputs):
                    raise  # Keeps the previous file at `table_path`.
                print_error(error)
                table_writer.write_error(error, audio_input.name)
    return failure_count
