"""`edgeser export`: write a finished run's model file, in float or int8, or a model as C source."""

import argparse
from pathlib import Path

from edgeser.errors import DataError
from edgeser.text import escape_control_characters
from edgeser_training.cache.run_directory import RunDirectory
from edgeser_training.commands.output_paths import check_model_output_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="SOURCE",
        nargs="?",
        help="a run directory, MODEL.run; for C, a model's name or file (default: default)",
    )
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, required=True)
    parser.add_argument("--int8", action="store_true", help="store the weights in 8 bits")
    parser.add_argument("--format", choices=("onnx", "c"), help="default: c if FILE ends in .c")


def run(args: argparse.Namespace) -> int:
    if args.format == "c" or (not args.format and args.output.suffix == ".c"):
        from edgeser_export.c_source import export_c

        if args.int8:
            raise DataError(
                "--int8 applies to ONNX output, and C keeps the model file's precision; "
                "leave it out, or first run `edgeser export RUN --int8 -o MODEL.onnx`"
            )
        export_c(args.source or "default", args.output)
        message = f"Wrote {args.output} and {args.output.with_suffix('.h')}."
    else:
        from edgeser_training.experiments.model_store import find_latest_model

        if not args.source:
            raise DataError("SOURCE is missing; give a run directory, such as model.run")
        check_model_output_path(args.output)
        model = find_latest_model(RunDirectory(Path(args.source))).load_model()
        model.export(args.output, int8=args.int8)
        message = f"Wrote {args.output} ({args.output.stat().st_size / 1e6:.1f} MB)."
    print(escape_control_characters(message))
    return 0
