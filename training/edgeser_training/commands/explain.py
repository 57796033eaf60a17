"""`edgeser explain`: a handcrafted model's feature importance, or its attributions for a clip."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from edgeser.atomic import write_atomically
from edgeser.errors import DataError
from edgeser.model import list_bundled_models
from edgeser.output_paths import check_output_path
from edgeser.text import escape_control_characters
from edgeser_training.families.handcrafted.feature_metadata import FeatureMetadata
from edgeser_training.handcrafted.explanation import Explainer, Explanation

_PLOT_SIGNATURES = {".png": (b"\x89PNG",), ".pdf": (b"%PDF",), ".svg": (b"<?xml", b"<svg")}


class _ChartRow(NamedTuple):
    trait: str
    value: float
    detail: str


class _Chart(NamedTuple):
    title: str
    value_label: str
    is_signed: bool
    rows: list[_ChartRow]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="MODEL", help="the same as --model")
    parser.add_argument("file", nargs="?", metavar="FILE", help="explain this clip's prediction")
    parser.add_argument("--model", default="hcs", help="hcs (the default), hcw, or an .onnx file")
    parser.add_argument("--emotion", help="explain this emotion instead of the most probable")
    parser.add_argument("--top", type=int, default=12, metavar="N", help="rows to show (12)")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="also plot the table")
    parser.add_argument("--json", action="store_true", help="print everything as one JSON object")


def run(args: argparse.Namespace) -> int:
    model, audio_file = args.name or args.model, args.file
    if args.name and not audio_file and not _is_model_name(args.name):
        model, audio_file = args.model, args.name
    if args.top < 1:
        raise DataError(f"--top must be at least 1, got {args.top}")
    if args.plot:
        _check_plot_path(args.plot)
    explainer = Explainer(model)
    if args.emotion and not audio_file:
        raise DataError(f"--emotion {args.emotion} needs a FILE to explain")
    if args.emotion and args.emotion not in explainer.labels:
        labels = ", ".join(explainer.labels)
        raise DataError(f"--emotion must be one of {labels}, got {args.emotion!r}")
    if audio_file:
        explanation = explainer.explain(audio_file)
        record = {"file": audio_file, **asdict(explanation)}
        chart = _create_clip_chart(Path(audio_file).name, explanation, args.emotion, args.top)
    else:
        record = explainer.feature_metadata.model_dump()
        chart = _create_model_chart(Path(model).name, explainer.feature_metadata, args.top)
    chart = _escape_chart(chart)
    if args.plot:
        _write_plot(chart, args.plot)
    print(json.dumps(record) if args.json else _format_table(chart))
    return 0


def _is_model_name(name: str) -> bool:
    return name in list_bundled_models() or name.lower().endswith(".onnx")


def _check_plot_path(path: Path) -> None:
    if not (signatures := _PLOT_SIGNATURES.get(path.suffix.lower())):
        raise DataError(f"--plot needs a name that ends in .png, .svg or .pdf, got {path}")
    check_output_path(path, "a plot", lambda file: file.read_bytes().startswith(signatures))


def _create_model_chart(model_name: str, metadata: FeatureMetadata, row_count: int) -> _Chart:
    rows = [
        _ChartRow(
            group.name,
            group.importance,
            f"{group.top_feature}: highest in {group.highest_label}, "
            f"lowest in {group.lowest_label}",
        )
        for group in metadata.groups[:row_count]
    ]
    value_label = "probability that changes when the trait is permuted between clips"
    return _Chart(f"What {model_name} relies on", value_label, False, rows)


def _create_clip_chart(
    file_name: str, explanation: Explanation, emotion: str | None, row_count: int
) -> _Chart:
    probabilities = explanation.probabilities
    label = emotion or max(probabilities, key=probabilities.__getitem__)
    rows = [
        _ChartRow(
            driver.trait,
            driver.effects[label],
            f"{driver.feature} is {_format_z_score(driver.deviations)}",
        )
        for driver in sorted(explanation.drivers, key=lambda driver: -abs(driver.effects[label]))
    ]
    if hidden_rows := rows[row_count:]:
        total = sum(row.value for row in hidden_rows)
        rows[row_count:] = [_ChartRow(f"{len(hidden_rows)} more", total, "")]
    title = (
        f"{file_name}: {label} {probabilities[label]:.0%}, "
        f"against {explanation.baseline[label]:.0%} for an average voice"
    )
    return _Chart(title, f"points that each trait adds to {label}", True, rows)


def _format_z_score(z_score: float) -> str:
    direction = "high" if z_score > 0 else "low"
    level = "typical" if abs(z_score) < 0.5 else "very " * (abs(z_score) >= 2) + direction
    return f"{level} ({z_score:+.1f} SD)"


def _escape_chart(chart: _Chart) -> _Chart:
    """Escape control characters in the text, which comes from file names and the model file."""
    escape = escape_control_characters
    rows = [_ChartRow(escape(row.trait), row.value, escape(row.detail)) for row in chart.rows]
    return _Chart(escape(chart.title), escape(chart.value_label), chart.is_signed, rows)


def _format_table(chart: _Chart) -> str:
    width = max(len(row.trait) for row in chart.rows)
    sign = "+" if chart.is_signed else ""
    lines = (f"  {row.trait:<{width}}  {row.value:{sign}6.1%}  {row.detail}" for row in chart.rows)
    return "\n".join([chart.title, f"({chart.value_label})", *map(str.rstrip, lines)])


def _write_plot(chart: _Chart, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    traits, values, details = zip(*chart.rows, strict=True)
    positions = range(len(values))
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(11, 1.2 + 0.32 * len(values)), layout="constrained")
        axes = figure.subplots()
        axes.barh(positions, values, color=["C0" if value >= 0 else "C1" for value in values])
        axes.set_yticks(positions, traits)
        axes.secondary_yaxis("right").set_yticks(positions, details, color="0.35")
        axes.invert_yaxis()
        axes.axvline(0, color="0.3", linewidth=0.8)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.set_xlabel(chart.value_label)
        figure.suptitle(chart.title)
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, dpi=120)
