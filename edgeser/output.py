"""Formatting of results as text, JSON or CSV."""

import csv
import json
from collections.abc import Sequence
from typing import TextIO

from edgeser.result import Result
from edgeser.speakers import format_speaker
from edgeser.text import escape_control_characters, escape_spreadsheet_cell

_COLUMNS_BEFORE_LABELS = ("file", "start_s", "end_s", "speech", "top", "emotions")
_COLUMNS_AFTER_LABELS = ("confidence", "speech_s", "channel", "speaker")


def format_emotions(result: Result) -> str:
    """Format `result` as, for example, "anger 55%, disgust 25%"."""
    if result.top is None:
        return "no speech"
    labels = result.emotions or (result.top,)
    return ", ".join(
        f"{escape_control_characters(label)} {result.probabilities[label]:.0%}" for label in labels
    )


def format_speaker_emotions(result: Result) -> str:
    """Format `result` as, for example, "Ana: anger 55%", or without a name if it has none."""
    speaker = escape_control_characters(format_speaker(result.speaker, result.channel))
    return f"{speaker}: {format_emotions(result)}" if speaker else format_emotions(result)


def format_timeline_line(result: Result) -> str:
    return f"{result.start_s:8.2f} - {result.end_s:7.2f} s  {format_speaker_emotions(result)}"


def format_json_line(result: Result, file: str | None) -> str:
    return json.dumps({"file": file} | result.to_dict())


def list_result_columns(labels: Sequence[str]) -> list[str]:
    """Return the CSV header. A column after the labels gets a prefix if a label has its name."""
    trailing_columns = [
        f"result_{name}" if name in labels else name for name in (*_COLUMNS_AFTER_LABELS, "error")
    ]
    return [*_COLUMNS_BEFORE_LABELS, *labels, *trailing_columns]


def format_result_cells(result: Result, labels: Sequence[str]) -> list[object]:
    """Return the CSV cells between `file` and `error`."""
    probabilities = [f"{value:.6f}" for value in result.probabilities.values()]
    return [
        f"{result.start_s:.3f}",
        f"{result.end_s:.3f}",
        json.dumps(result.speech),
        result.top,
        "|".join(result.emotions),
        *(probabilities or [""] * len(labels)),
        f"{result.confidence:.6f}",
        f"{result.speech_s:.3f}",
        result.channel,
        result.speaker,
    ]


class CsvWriter:
    """Writes a table whose first column is the file name and whose last is an error message.

    The header is written on construction. None is an empty cell.
    """

    def __init__(self, stream: TextIO, columns: Sequence[str]) -> None:
        self._writer = csv.writer(stream, lineterminator="\n")
        self._column_count = len(columns)
        self._write_cells(columns)

    def write_row(self, file: str, cells: Sequence[object]) -> None:
        self._write_cells([file, *cells, None])

    def write_error(self, file: str, error: Exception) -> None:
        self._write_cells([file, *[None] * (self._column_count - 2), error])

    def _write_cells(self, cells: Sequence[object]) -> None:
        self._writer.writerow(
            "" if cell is None else escape_spreadsheet_cell(cell) for cell in cells
        )
