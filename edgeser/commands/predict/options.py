"""The arguments of `edgeser predict`, and the checks on their combinations."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from edgeser.commands import (
    add_labels_argument,
    add_model_argument,
    add_segment_arguments,
    get_segment_keywords,
    split_names,
)
from edgeser.errors import EdgeserError

ANNOTATION_SUFFIXES = {"srt": ".srt", "vtt": ".vtt", "audacity": ".txt", "textgrid": ".TextGrid"}
FORMATS_BY_SUFFIX = {
    ".srt": "srt",
    ".vtt": "vtt",
    ".textgrid": "textgrid",
    ".csv": "csv",
    ".json": "json",
    ".jsonl": "json",
}
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")

Unit = Literal["file", "hop", "segment"]


@dataclass(frozen=True)
class PredictOptions:
    unit: Unit
    """What one result describes."""
    split_channels: bool
    channel_speakers: tuple[str, ...]
    segment_keywords: dict[str, Any]
    table_format: str
    """text, json or csv: the format of the summary, or without one, of the results."""
    annotation_format: str | None
    has_summary: bool
    output_path: Path | None
    plot_path: Path | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "example: edgeser predict call.wav --split-channels -o call.srt --summary --plot call.png"
    )
    parser.add_argument(
        "inputs", nargs="+", metavar="FILE_OR_DIR", help="audio files, directories, or - for stdin"
    )
    add_model_argument(parser)
    add_labels_argument(parser)
    format_group = parser.add_mutually_exclusive_group()
    format_group.add_argument("--json", action="store_true", help="print one JSON object per line")
    format_group.add_argument("--csv", action="store_true", help="print CSV")
    parser.add_argument("--timeline", action="store_true", help="print one result per hop")
    parser.add_argument(
        "-o",
        "--output",
        metavar="PATH",
        help="write to this file, whose suffix selects the default format; "
        "with --format and several files, to this directory",
    )
    parser.add_argument(
        "--plot", type=Path, metavar="IMAGE", help="plot one file as .png, .svg or .pdf"
    )
    group = add_segment_arguments(parser)
    group.add_argument(
        "--split-channels",
        action="store_true",
        help="treat each channel as one speaker (also with --timeline)",
    )
    group.add_argument(
        "--speakers",
        type=split_names,
        default=[],
        metavar="A,B",
        help="name the channels, in order; implies --split-channels",
    )
    group.add_argument(
        "--segments-from",
        type=Path,
        metavar="FILE",
        help="read the segments and speakers from an .rttm, .srt, .vtt, .csv or .tsv file",
    )
    group.add_argument(
        "--format",
        type=str.lower,
        choices=ANNOTATION_SUFFIXES,
        help="write subtitles, Audacity labels or a Praat TextGrid",
    )
    group.add_argument(
        "--summary", action="store_true", help="print each speaker's talk time and time per emotion"
    )


def resolve_options(args: argparse.Namespace) -> PredictOptions:
    """Apply the implied options, and raise `EdgeserError` for conflicting ones."""
    output_path = None if args.output in (None, "-") else Path(args.output)
    table_format, annotation_format = _resolve_formats(args, output_path)
    keywords = get_segment_keywords(args)
    split_channels = args.split_channels or bool(args.speakers)
    requires_segments = bool(
        args.segments or args.segments_from or args.summary or annotation_format or keywords
    )
    if args.timeline and requires_segments:
        raise EdgeserError(
            "--timeline prints hops, but --segments and its options require segments; "
            "omit one of them"
        )
    if args.segments_from and keywords.keys() - {"speech_threshold"}:
        raise EdgeserError(
            "--pause and --max-segment have no effect with --segments-from; omit them"
        )
    if len(set(args.speakers) - {""}) != len(args.speakers):
        raise EdgeserError(
            f"--speakers is {','.join(args.speakers)!r}; pass a distinct name for each channel"
        )
    if args.plot and args.plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise EdgeserError(f"{args.plot}: unsupported --plot suffix; use .png, .svg or .pdf")
    unit: Unit = "segment" if requires_segments or split_channels else "file"
    return PredictOptions(
        unit="hop" if args.timeline else unit,
        split_channels=split_channels,
        channel_speakers=tuple(args.speakers),
        segment_keywords=keywords,
        table_format=table_format,
        annotation_format=annotation_format,
        has_summary=args.summary,
        output_path=output_path,
        plot_path=args.plot,
    )


def _resolve_formats(args: argparse.Namespace, output_path: Path | None) -> tuple[str, str | None]:
    """Return the table format and the annotation format."""
    table_format = "json" if args.json else "csv" if args.csv else None
    annotation_format = args.format
    if output_path and not annotation_format:
        suffix_format = FORMATS_BY_SUFFIX.get(output_path.suffix.lower())
        if suffix_format in ANNOTATION_SUFFIXES:
            annotation_format = suffix_format
        else:
            table_format = table_format or suffix_format
    if table_format and annotation_format and not (args.summary and output_path):
        raise EdgeserError(
            f"the output cannot be both {table_format} and {annotation_format}; "
            f"omit --{table_format}, or use it for --summary and write {annotation_format} with -o"
        )
    return table_format or "text", annotation_format
