"""The runtime's subcommands, and their shared options."""

import argparse
from typing import Any

from edgeser.contract import SPEECH_THRESHOLD
from edgeser.errors import AudioError
from edgeser.segments import DEFAULT_MAX_SEGMENT_S, DEFAULT_PAUSE_S, SegmentOptions

# Flag, metavar and help for each keyword of `Recognizer.segments`.
_SEGMENT_ARGUMENTS = {
    "pause_s": (
        "--pause",
        "SECONDS",
        f"the pause that ends a segment (default: {DEFAULT_PAUSE_S:g})",
    ),
    "speech_threshold": (
        "--speech-threshold",
        "SCORE",
        f"the speech score, from 0 to 1, above which a hop is speech (default: {SPEECH_THRESHOLD})",
    ),
    "max_segment_s": (
        "--max-segment",
        "SECONDS",
        f"the length at which a segment is cut (default: {DEFAULT_MAX_SEGMENT_S:g})",
    ),
}


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        default="default",
        help="default, tiny, large, hcs, hcw, or an .onnx file (default: %(default)s)",
    )


def add_labels_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--labels",
        type=split_names,
        metavar="A,B",
        help="choose only among these labels, such as anger,neutral",
    )


def add_segment_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add `--segments` and its options, and return their group."""
    group = parser.add_argument_group("segments", "These options imply --segments.")
    group.add_argument("--segments", action="store_true", help="print one result per utterance")
    for keyword, (flag, metavar, description) in _SEGMENT_ARGUMENTS.items():
        group.add_argument(flag, dest=keyword, type=float, metavar=metavar, help=description)
    return group


def get_segment_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Return the segment options that were given, validated, as keyword arguments."""
    keywords = {}
    for keyword, (flag, _, _) in _SEGMENT_ARGUMENTS.items():
        if (value := getattr(args, keyword)) is not None:
            try:
                SegmentOptions(**{keyword: value})
            except AudioError as error:
                raise AudioError(str(error).replace(keyword, flag)) from None
            keywords[keyword] = value
    return keywords


def split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
