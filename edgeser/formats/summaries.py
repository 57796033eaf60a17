"""Formatting of speaker summaries as a text table, JSON or CSV."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from edgeser.speakers import SpeakerSummary
from edgeser.text import escape_control_characters


def format_summary_table(
    names: Sequence[str], summaries: Sequence[SpeakerSummary]
) -> Iterator[str]:
    """Yield a header, and an aligned line for each speaker in `names`."""
    from rich.cells import cell_len

    rows = [["speaker", "segments", "talk time", "share", *summaries[0].emotion_s]]
    for name, summary in zip(names, summaries, strict=True):
        totals = [
            str(summary.segment_count),
            f"{summary.talk_s:.1f} s",
            f"{summary.talk_fraction:.0%}",
        ]
        durations = [f"{value:.1f} s" if value else "-" for value in summary.emotion_s.values()]
        rows.append([name, *totals, *durations])
    rows = [list(map(escape_control_characters, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        paddings = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        right_aligned = [padding + cell for padding, cell in zip(paddings, row, strict=True)]
        yield "  ".join([row[0] + paddings[0], *right_aligned[1:]])


def format_summary_json_line(summary: SpeakerSummary, file: str) -> str:
    return json.dumps({"file": file} | asdict(summary))


def list_summary_columns(labels: Sequence[str]) -> list[str]:
    totals = ["speaker", "channel", "segment_count", "talk_s", "talk_fraction"]
    return ["file", *totals, *(f"emotion_s.{label}" for label in labels), "error"]


def format_summary_cells(summary: SpeakerSummary) -> list[object]:
    """Return the CSV cells between `file` and `error`."""
    return [
        summary.speaker,
        summary.channel,
        summary.segment_count,
        f"{summary.talk_s:.3f}",
        f"{summary.talk_fraction:.6f}",
        *(f"{duration_s:.3f}" for duration_s in summary.emotion_s.values()),
    ]
