"""`edgeser info`: a model file's metadata and provenance."""

import argparse
import json

from edgeser.commands import add_model_argument
from edgeser.contract import FORMAT_VERSION, SAMPLE_RATE
from edgeser.model import Model, find_model
from edgeser.text import escape_control_characters

_MAX_PROVENANCE_LENGTH = 200
_TRUNCATED_LENGTH = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="MODEL", help="the same as --model")
    add_model_argument(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    model = Model(find_model(args.name or args.model))
    info = model.info
    properties = {
        "path": str(model.path),
        "size_bytes": model.path.stat().st_size,
        "format_version": FORMAT_VERSION,
        "labels": info.labels,
        "sample_rate": SAMPLE_RATE,
        "hop_samples": info.hop_samples,
        "hop_s": info.hop_s,
        "max_hops": info.max_hops,
        "state_floats": model.state_size,
        "utterance_threshold": info.utterance_threshold,
    }
    if args.json:
        print(json.dumps(properties | {"provenance": info.provenance}))
        return 0
    properties["labels"] = ", ".join(info.labels)
    provenance = {key: _truncate_value(value) for key, value in info.provenance.items()}
    for key, value in [*properties.items(), *provenance.items()]:
        print(f"{escape_control_characters(key):<19} {escape_control_characters(value)}")
    return 0


def _truncate_value(value: str) -> str:
    if len(value) <= _MAX_PROVENANCE_LENGTH:
        return value
    return f"{value[:_TRUNCATED_LENGTH]}... ({len(value)} characters; --json prints all)"
