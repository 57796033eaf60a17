"""Parsing of segment tables: CSV and TSV from spreadsheets, pandas and Whisper."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edgeser.errors import DataError
from edgeser.formats.records import SegmentRecord, locate_errors, make_interval
from edgeser.formats.timestamps import find_ambiguous_separators, parse_time_s

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 20
_UNIT = r"(time|timestamp)?(in)?(s|secs?|seconds|(?P<ms>ms|msec|milliseconds)|(hh?)?mmss)?"
# Each pattern matches a header in lower case, without spaces or punctuation.
_COLUMN_PATTERNS = {
    "start": re.compile(f"(start|begin|onset|tmin){_UNIT}"),
    "end": re.compile(f"(end|stop|offset|tmax){_UNIT}"),
    "duration": re.compile(f"duration{_UNIT}"),
    "speaker": re.compile("(speaker|spk)(id|name|label)?|participant"),
    "channel": re.compile("channel"),
    "file": re.compile("(audio)?(file(name|path|id)?|path)|recording(id)?|uri"),
}
_MISSING_VALUES = frozenset(("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"))
_CHANNEL = re.compile(r"([0-9]{1,3})([.,]0+)?")
# Whisper's TSV and whisper.cpp's CSV hold integer milliseconds, and do not name the unit.
_WHISPER_HEADERS = (["start", "end", "text"], ["start", "end", "speaker", "text"])
_MIN_WHISPER_MEDIAN_LENGTH = 100

_NumberedRow = tuple[int, list[str]]


@dataclass(frozen=True)
class _Header:
    line_index: int
    delimiter: str
    cells: list[str]
    column_indices: dict[str, int]
    millisecond_columns: frozenset[str]


def parse_table(lines: Sequence[str]) -> list[SegmentRecord]:
    """Return one record per row."""
    header = _find_header(lines)
    rows = list(_read_rows(lines, header))
    is_whisper_table = header.cells in _WHISPER_HEADERS and _has_millisecond_times(rows)
    millisecond_columns = {"start", "end"} if is_whisper_table else header.millisecond_columns
    time_roles = ("start", "end" if "end" in header.column_indices else "duration")
    ambiguous_separators = "," * (header.delimiter == ",") + find_ambiguous_separators(
        row[header.column_indices[role]].strip() for _, row in rows for role in time_roles
    )
    records = []
    for line_number, row in rows:
        with locate_errors(line_number):
            if "".join(row[len(header.cells) :]).strip():
                raise DataError(
                    f"the row has {len(row)} cells, but the header has {len(header.cells)}; "
                    f"quote the cells that contain {header.delimiter!r}"
                )
            cells = {role: row[index].strip() for role, index in header.column_indices.items()}
            times_s = {
                role: parse_time_s(
                    cells[role],
                    units_per_second=1000 if role in millisecond_columns else 1,
                    ambiguous_separators=ambiguous_separators,
                )
                for role in time_roles
            }
            records.append(_make_record(cells, times_s))
    return records


def _make_record(cells: dict[str, str], times_s: dict[str, float]) -> SegmentRecord:
    values = {role: cell for role, cell in cells.items() if cell not in _MISSING_VALUES}
    channel = None
    if "channel" in values:
        if not (match := _CHANNEL.fullmatch(values["channel"])):
            raise DataError(
                f"the channel {values['channel'][:40]!r} is invalid; write 0 for the first channel"
            )
        channel = int(match[1])
    if "file" in cells and "file" not in values:
        raise DataError("the file cell is empty; name the recording in every row")
    start_s = times_s["start"]
    end_s = times_s["end"] if "end" in times_s else round(start_s + times_s["duration"], 9)
    interval = make_interval(start_s, end_s, values.get("speaker"), channel)
    return SegmentRecord(values.get("file"), interval)


def _find_header(lines: Sequence[str]) -> _Header:
    for line_index, line in enumerate(lines[:_MAX_TITLE_ROWS]):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            matches = [
                (role, index, match)
                for index, cell in enumerate(cells)
                for role, pattern in _COLUMN_PATTERNS.items()
                if (match := pattern.fullmatch(re.sub(r"[\W_]", "", cell.lower())))
            ]
            indices = {role: index for role, index, _ in matches}
            if "start" not in indices or indices.keys().isdisjoint(("end", "duration")):
                continue
            for role, index, _ in matches:
                if index != indices[role]:
                    raise DataError(
                        f"line {line_index + 1}: both {cells[index]!r} and "
                        f"{cells[indices[role]]!r} name the {role} column; rename or remove one"
                    )
            roles = frozenset(role for role, _, match in matches if match.groupdict().get("ms"))
            return _Header(line_index, delimiter, cells, indices, roles)
    raise DataError("the table has no header; start it with a line such as: start,end,speaker")


def _read_rows(lines: Sequence[str], header: _Header) -> Iterator[_NumberedRow]:
    """Yield the data rows, padded to the header's width."""
    is_unquoted = header.delimiter == "\t" and header.cells == _WHISPER_HEADERS[0]
    first_index = header.line_index + 1
    reader = csv.reader(
        lines[first_index:],
        delimiter=header.delimiter,
        skipinitialspace=True,
        quoting=csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL,
    )
    index = first_index
    for row in reader:
        next_index = first_index + reader.line_num
        if any(_is_data_line(line, header) for line in lines[index + 1 : next_index]):
            raise DataError(f'line {index + 1}: a quote (") is not closed; close or remove it')
        if "".join(row).strip() and row != header.cells:
            yield index + 1, row + [""] * (len(header.cells) - len(row))
        index = next_index


def _is_data_line(line: str, header: _Header) -> bool:
    """Return whether `line`, read on its own, has a time in the start column."""
    try:
        start = line.split(header.delimiter)[header.column_indices["start"]]
        parse_time_s(start.strip('" \n'), ambiguous_separators="")
    except (IndexError, DataError):
        return False
    return header.delimiter in line


def _has_millisecond_times(rows: Sequence[_NumberedRow]) -> bool:
    if not rows or not all(
        re.fullmatch("[0-9]{1,12}", cell) for _, row in rows for cell in row[:2]
    ):
        return False
    lengths = sorted(int(row[1]) - int(row[0]) for _, row in rows)
    return lengths[len(lengths) // 2] >= _MIN_WHISPER_MEDIAN_LENGTH
