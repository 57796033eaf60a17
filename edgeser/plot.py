"""Plots of a recording: a lane for each speaker, or a probability timeline for each label."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator, MultipleLocator, PercentFormatter

from edgeser.atomic import write_atomically
from edgeser.cli import print_error
from edgeser.palette import PALETTE_SIZE, assign_label_colors
from edgeser.result import Result
from edgeser.speakers import SpeakerTrack
from edgeser.text import escape_control_characters

_MAX_SUBPLOTS = 16
_MAX_LANES = 40
_MAX_LEGEND_LABELS = 24
_MAX_NAME_LENGTH = 24
_MAX_TITLE_LENGTH = 60
_LANE_HEIGHT = 0.76
_BACKGROUND_ALPHA = 0.35
_NO_SPEECH_COLOR = "0.8"
_HATCHES = ("", "///", "...", "xxx")  # They distinguish labels once the colours repeat.
_TICK_INTERVALS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200)
_MAX_TICKS = 12
_TEXT_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
}

_Styles = dict[str | None, dict[str, Any]]  # Patch properties by label. None is no speech.


def plot_speakers(
    tracks: Sequence[SpeakerTrack], labels: Sequence[str], duration_s: float, title: str, path: Path
) -> None:
    """Save one lane per track, up to `_MAX_LANES`, with each segment coloured by its `top`."""
    title = f"{_format_text(title, _MAX_TITLE_LENGTH)}: perceived emotion by speaker"
    if len(tracks) > _MAX_LANES:
        title += f" (the first {_MAX_LANES} of {len(tracks)})"
        tracks = tracks[:_MAX_LANES]
    styles = _create_label_styles(tracks, labels)
    height_in = 1.2 + 0.6 * len(tracks) + 0.06 * min(len(styles), _MAX_LEGEND_LABELS)
    with _create_figure(path, title, height_in) as figure:
        axes = figure.subplots()
        axes.barh(range(len(tracks)), duration_s, _LANE_HEIGHT, color="0.96", zorder=0)
        for lane_index, track in enumerate(tracks):
            _draw_lane(axes, track, lane_index, styles)
        names = [_format_text(track.display_name, _MAX_NAME_LENGTH) for track in tracks]
        axes.set_yticks(range(len(tracks)), names)
        axes.set(xlim=(0, duration_s), ylim=(len(tracks) - 0.5, -0.5))
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right", "left"]].set_visible(False)
        _format_time_axis(axes, duration_s)
        _add_legend(figure, styles)


def plot_timeline(hops: Sequence[Result], labels: Sequence[str], title: str, path: Path) -> None:
    """Save one subplot per label (the `_MAX_SUBPLOTS` most probable), shading non-speech hops."""
    edges_s = [hop.start_s for hop in hops] + [hops[-1].end_s]
    probabilities = np.array(
        [[hop.probabilities.get(label, 0) for hop in hops] for label in labels]
    )
    label_indices = np.sort(np.argsort(-probabilities.sum(axis=1))[:_MAX_SUBPLOTS])
    non_speech_mask = [float(not hop.speech) for hop in hops]
    colors = assign_label_colors(labels)
    title = f"{_format_text(title, _MAX_TITLE_LENGTH)}: probability of each perceived emotion"
    with _create_figure(path, title, height_in=1 + 0.75 * len(label_indices)) as figure:
        subplots = figure.subplots(len(label_indices), sharex=True, sharey=True, squeeze=False)[
            :, 0
        ]
        for index, axes in zip(label_indices, subplots, strict=True):
            label = labels[index]
            axes.stairs(non_speech_mask, edges_s, fill=True, color="0.93")
            axes.stairs(probabilities[index], edges_s, fill=True, color=colors[label].rgb)
            axes.axhline(1 / len(labels), color="0.4", linewidth=0.6, linestyle=":")
            name = _format_text(label, _MAX_NAME_LENGTH)
            axes.set_ylabel(name, rotation=0, ha="right", va="center")
            axes.spines[["top", "right"]].set_visible(False)
        subplots[-1].set(xlim=(edges_s[0], edges_s[-1]), ylim=(0, 1), yticks=[0, 1])
        subplots[-1].yaxis.set_major_formatter(PercentFormatter(1))
        subplots[-1].set_xlabel("time in seconds (grey: no speech; dotted: uniform probability)")


@contextmanager
def _create_figure(path: Path, title: str, height_in: float) -> Iterator[Figure]:
    """Yield a figure whose text is literal, then save it in the format of `path`'s suffix."""
    with matplotlib.rc_context(_TEXT_SETTINGS), warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        figure = Figure(figsize=(10, height_in), layout="constrained")
        figure.suptitle(title)
        yield figure
        with write_atomically(path.resolve()) as temporary_path:
            figure.savefig(temporary_path, format=path.suffix[1:].lower(), dpi=120)
    if path.suffix.lower() != ".svg" and any("Glyph" in str(item.message) for item in records):
        print_error(f"{path}: the font lacks some characters; plot to .svg, which stores text")


def _create_label_styles(tracks: Sequence[SpeakerTrack], labels: Sequence[str]) -> _Styles:
    """Return the patch properties of each label, without unused labels if there are many."""
    used_labels = {segment.top for track in tracks for segment in track.segments}
    styles: _Styles = {
        label: {
            "facecolor": color.rgb,
            "hatch": _HATCHES[index // PALETTE_SIZE % len(_HATCHES)] or None,
            "linewidth": 0,
        }
        for index, (label, color) in enumerate(assign_label_colors(labels).items())
        if len(labels) <= PALETTE_SIZE or label in used_labels
    }
    if None in used_labels:
        styles[None] = {"facecolor": _NO_SPEECH_COLOR, "linewidth": 0}
    return styles


def _draw_lane(axes: Axes, track: SpeakerTrack, lane_index: int, styles: _Styles) -> None:
    """Draw each segment translucent at full height, and opaque up to its confidence."""
    bottom = lane_index + _LANE_HEIGHT / 2  # The y axis points down.

    def make_rectangle(segment: Result, height_fraction: float) -> list[tuple[float, float]]:
        start_s, end_s, top = (
            segment.start_s,
            segment.end_s,
            bottom - height_fraction * _LANE_HEIGHT,
        )
        return [(start_s, top), (end_s, top), (end_s, bottom), (start_s, bottom)]

    for label in dict.fromkeys(segment.top for segment in track.segments):
        segments = [segment for segment in track.segments if segment.top == label]
        backgrounds = [make_rectangle(segment, 1) for segment in segments]
        bars = [make_rectangle(segment, segment.confidence) for segment in segments]
        for rectangles, alpha in ((backgrounds, _BACKGROUND_ALPHA if label else 1), (bars, 1)):
            axes.add_collection(PolyCollection(rectangles, alpha=alpha, **styles[label]), False)


def _add_legend(figure: Figure, styles: _Styles) -> None:
    labels = list(styles)[:_MAX_LEGEND_LABELS]
    names = [_format_text(label or "no speech", _MAX_NAME_LENGTH) for label in labels]
    legend = figure.legend(
        [Patch(**styles[label]) for label in labels],
        ["label"] * len(labels),
        loc="outside lower center",
        ncols=max(1, 120 // (max(map(len, names), default=0) + 8)),
        frameon=False,
    )
    # Set afterwards, because some matplotlib versions omit an entry that starts with "_".
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)


def _format_time_axis(axes: Axes, duration_s: float) -> None:
    interval_s = next((step for step in _TICK_INTERVALS_S if duration_s / step <= _MAX_TICKS), None)
    axes.xaxis.set_major_locator(
        MultipleLocator(interval_s) if interval_s else MaxNLocator(_MAX_TICKS, integer=True)
    )
    has_hours = duration_s >= 3600

    def format_tick(time_s: float, _: object) -> str:
        minutes, seconds = divmod(round(time_s), 60)
        prefix = f"{minutes // 60}:{minutes % 60:02d}" if has_hours else str(minutes)
        return f"{prefix}:{seconds:02d}"

    axes.xaxis.set_major_formatter(FuncFormatter(format_tick))
    time_format = "h:mm:ss" if has_hours else "m:ss"
    axes.set_xlabel(f"time in {time_format} (solid height: confidence, from 0 to 100%)")


def _format_text(text: str, max_length: int) -> str:
    line = escape_control_characters(text)
    return line if len(line) <= max_length else line[: max_length - 1] + "\N{HORIZONTAL ELLIPSIS}"
