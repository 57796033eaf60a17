"""The options and outputs that `evaluate` and `crossval` share."""

import argparse
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from edgeser.audio import find_audio_files
from edgeser.errors import DataError
from edgeser.output_paths import check_output_path
from edgeser.text import escape_control_characters
from edgeser_training.data.manifest import Manifest
from edgeser_training.data.splits import SCHEMES
from edgeser_training.evaluation import tables
from edgeser_training.evaluation.predictions import (
    Predictions,
    is_predictions_file,
    save_predictions,
)
from edgeser_training.evaluation.report import EvaluationReport
from edgeser_training.evaluation.running import StressCondition


def add_shared_arguments(parser: argparse.ArgumentParser, fold_help: str) -> None:
    parser.add_argument("data", metavar="DATA", type=Path, help="a manifest, table or directory")
    data = parser.add_argument_group("clips and classes")
    data.add_argument("--fold", type=int, action="append", metavar="K", help=fold_help)
    data.add_argument(
        "--split",
        choices=SCHEMES,
        default="standard",
        help="how to create folds; only shared-speakers lets a speaker be in both train and test "
        "(default: the corpus's own folds, else by speaker)",
    )
    data.add_argument(
        "--fold-count",
        type=int,
        default=5,
        metavar="N",
        help="the number of folds, unless the corpus defines them (default: %(default)s)",
    )
    data.add_argument(
        "--acted", action="store_true", help="use the acted labels instead of the raters' votes"
    )
    data.add_argument(
        "--map",
        type=_parse_label_mapping,
        action="append",
        default=[],
        metavar="OLD=NEW",
        help="rename or merge a class of the data, as in calm=neutral; may be repeated",
    )
    stress = parser.add_argument_group("stress conditions")
    stress.add_argument(
        "--stress",
        action="store_true",
        help="also score with gain changes, noise, reverberation and a telephone band",
    )
    stress.add_argument(
        "--noise", type=Path, metavar="DIR", help="noise recordings to use; implies --stress"
    )
    stress.add_argument(
        "--rooms", type=Path, metavar="DIR", help="room impulse responses to use; implies --stress"
    )
    output = parser.add_argument_group("output")
    output.add_argument("--json", action="store_true", help="print one JSON object, not tables")
    output.add_argument("--html", type=Path, metavar="FILE", help="write a report with plots")
    output.add_argument(
        "--predictions",
        type=Path,
        metavar="FILE",
        help="save each clip's probabilities, for `edgeser compare`",
    )


def apply_label_options(manifest: Manifest, args: argparse.Namespace) -> Manifest:
    """Apply `--acted` and `--map`."""
    if args.acted:
        manifest = manifest.drop_votes()
        if not manifest.clips:
            raise DataError(f"{args.data} has no acted labels; omit --acted")
    new_labels = dict(args.map)
    if unknown_labels := new_labels.keys() - set(manifest.labels):
        raise DataError(
            f"the data has no class {min(unknown_labels)!r} to rename; "
            f"use one of {', '.join(manifest.labels)}"
        )
    return manifest.rename_labels(new_labels)


def get_stress_conditions(args: argparse.Namespace) -> Mapping[str, StressCondition]:
    if not (args.stress or args.noise or args.rooms):
        return {}
    # Imported on demand, because scipy.signal loads slowly.
    from edgeser_training.evaluation.stress import create_stress_conditions

    return create_stress_conditions(args.noise, args.rooms)


def check_outputs(args: argparse.Namespace, manifest: Manifest, inputs: Iterable[Path]) -> None:
    """Raise `DataError` if `--predictions` or `--html` is unwritable, or would destroy a file.

    `inputs` are the command's paths other than DATA, its clips, the noise and the rooms.
    """
    outputs = [path.resolve() for path in (args.predictions, args.html) if path]
    if not outputs:
        return
    if len(set(outputs)) < len(outputs):
        raise DataError(f"--predictions and --html both name {args.html}; choose two names")
    input_paths = [args.data, *inputs, *dict.fromkeys(clip.audio for clip in manifest.clips)]
    for directory in (args.noise, args.rooms):
        if directory and directory.is_dir():
            input_paths += find_audio_files(directory)
    if args.predictions:
        check_output_path(args.predictions, "a predictions file", is_predictions_file, input_paths)
    if args.html:
        from edgeser_training.evaluation.html_report import is_html_report

        check_output_path(args.html, "an evaluation report", is_html_report, input_paths)


def format_title(subject: str, args: argparse.Namespace) -> str:
    fold_text = f", fold {', '.join(map(str, sorted(set(args.fold))))}" if args.fold else ""
    return f"{subject} on {args.data.resolve().name}{fold_text}"


def write_outputs(
    report: EvaluationReport, predictions: Predictions, args: argparse.Namespace
) -> None:
    """Write the requested files, and print the report to standard output."""
    if args.predictions:
        save_predictions(predictions, args.predictions)
    if args.html:
        from edgeser_training.evaluation.html_report import write_html_report

        write_html_report(report, args.html)
    if args.json:
        print(json.dumps(report.to_json_value()))
        return
    print(escape_control_characters(report.title))
    tables.print_tables(tables.build_tables(report))
    print()
    for line in (*report.notes, *report.warnings, tables.format_summary(report)):
        print(escape_control_characters(line))


def _parse_label_mapping(text: str) -> tuple[str, str]:
    old_label, _, new_label = map(str.strip, text.partition("="))
    if not old_label or not new_label:
        raise argparse.ArgumentTypeError(f"expected OLD=NEW, such as calm=neutral, got {text!r}")
    return old_label, new_label
