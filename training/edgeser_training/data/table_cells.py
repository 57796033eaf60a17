"""Parsers for the cells of a user's table. Each raises `DataError` with the invalid value."""

import os
import re

from edgeser.errors import DataError
from edgeser.formats import timestamps
from edgeser_training.data.label_names import normalize_name
from edgeser_training.data.manifest_file import MAX_VOTES
from edgeser_training.data.splits import SPLIT_NAMES

_MISSING_SYMBOLS = frozenset(("", "-", "\N{EN DASH}", "\N{EM DASH}", "?", "n/a", "#n/a", "<na>"))
_MISSING_VALUES = _MISSING_SYMBOLS | {"na", "nan", "null"}
# Case-sensitive, as R, pandas and SQL write them, because "Na" and "Nan" are personal names.
_MISSING_IDS = frozenset(("NA", "NaN", "nan", "NULL", "null"))
_DITTO_MARKS = frozenset(('"', "''", "\N{DITTO MARK}", "\u201c", "\u201d", "ditto"))
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
_SEXES = {"f": "female", "woman": "female", "m": "male", "man": "male"}
_MAX_AGE = 150
# Exactly three zeros after the separator are rejected, because it may separate thousands.
_NUMBER = re.compile(r"\+?[0-9]{1,15}([.,](?!000$)[0-9]+)?(e[+-]?[0-9]{1,2})?")
_LIST_SEPARATORS = re.compile(r"[,;|]")
_PYTHON_COLLECTION = re.compile(r"\[.*\]|\{.*\}|\(.*[,'\"].*\)")


def is_missing(text: str) -> bool:
    """Return whether `text`, normalised by `normalize_name`, denotes a missing value."""
    return text in _MISSING_VALUES


def parse_path(cell: str) -> str:
    """Return the normalised path, or "" for an empty cell."""
    name = cell.strip().replace("\\", "/")
    if "\n" in name or "\0" in name or name in _DITTO_MARKS:
        raise DataError(
            f"the file name {name[:40]!r} is a ditto mark, or has a line break or a null. Check "
            "the quotation marks."
        )
    return name and os.path.normpath(os.path.expanduser(name))  # noqa: PTH111


def parse_labels(cell: str) -> list[str]:
    """Return the labels in a cell such as `anger`, `anger;fear` or `['anger', 'fear']`."""
    if "\n" in cell.strip():
        raise DataError("a label spans several lines. Check the quotation marks.")
    text = _normalize_cell(cell)
    if re.fullmatch(r"-?[0-9]+,[0-9]+", text):
        raise DataError(
            f"the label {text!r} may be one number or two labels. Write "
            f"{text.replace(',', '.')} or [{text.replace(',', ', ')}]."
        )
    if _PYTHON_COLLECTION.fullmatch(text) and ":" not in text:
        quoted_items = re.findall(r"(['\"])(.*?)\1", text)
        separators = _LIST_SEPARATORS if re.search("[a-z]", text) else re.compile("[,; ]")
        names = [item for _, item in quoted_items] or separators.split(text[1:-1])
    elif text.startswith(("[", "{", "('")):
        raise DataError(
            f"the label {text[:40]!r} is not a complete list. Quote cells that contain a comma, "
            "and put vote counts in a column called 'votes'."
        )
    else:
        names = _LIST_SEPARATORS.split(text)
    # pandas writes the integer label 1 as 1.0 in a column with missing values.
    names = [re.sub(r"^(-?[0-9]+)\.0+$", r"\1", name.strip().rstrip(" .")) for name in names]
    return [name for name in names if not is_missing(name)]


def parse_vote_list(cell: str) -> list[tuple[str, str]]:
    """Return the (label, count) pairs of a cell such as `anger:3; fear:1` or `anger anger fear`."""
    text = re.sub(r" ?[:=] ?", ":", re.sub(r"[][{}()\"']", "", _normalize_cell(cell)))
    items = _LIST_SEPARATORS.split(text) if _LIST_SEPARATORS.search(text) else text.split()
    pairs = [item.strip().partition(":") for item in items if not is_missing(item.strip())]
    if any(not name or name[0].isdigit() or name[-1].isdigit() for name, _, _ in pairs):
        raise DataError(f"the votes {text[:40]!r} are invalid. Write them as anger:3; fear:1.")
    return [(name, count or "1") for name, _, count in pairs]


def parse_vote_count(cell: str) -> int:
    text = normalize_name(cell)
    count = 0 if is_missing(text) else parse_integer(text)
    if count is None or count > MAX_VOTES:
        raise DataError(
            f"the vote count {text[:40]!r} is invalid. Write an integer from 0 to {MAX_VOTES}."
        )
    return count


def parse_person_id(cell: str) -> str | None:
    """Return a speaker or rater id. 07, 7 and 7.0 are one id, because spreadsheets convert them."""
    text = _normalize_cell(cell)
    if text in _MISSING_SYMBOLS or text == "unknown" or cell.strip() in _MISSING_IDS:
        return None
    number = parse_integer(text)
    return text if number is None else str(number)


def parse_metadata(field_name: str, cell: str) -> str | None:
    """Return the normalised value of a metadata field, or None if it is missing."""
    if field_name == "speaker":
        return parse_person_id(cell)
    text = _normalize_cell(cell)
    if is_missing(text) or text == "unknown":
        return None
    if field_name == "split":
        if text not in SPLIT_NAMES:
            raise DataError(f"unknown split {text[:40]!r}. Use train, dev or test.")
        return SPLIT_NAMES[text]
    return _SEXES.get(text, text) if field_name == "sex" else text


def parse_age(text: str) -> int | None:
    """Return the age in years, or None for a range or any other value."""
    age = parse_integer(text)
    return age if age is not None and age <= _MAX_AGE else None


def parse_time_s(cell: str, *, units_per_second: int, decimal_comma: bool) -> float | None:
    """Parse a segment's start or end. `NaT` and a missing value are None."""
    text = normalize_name(cell)
    if is_missing(text) or text == "nat":
        return None
    try:
        return timestamps.parse_time_s(
            text,
            units_per_second=units_per_second,
            ambiguous_separators="" if decimal_comma else ",",
        )
    except DataError as error:
        raise DataError(
            f"{error}, or rename the start and end columns if they do not delimit segments."
        ) from None


def parse_integer(text: str) -> int | None:
    """Return the non-negative integer that `text` denotes, such as 3 for "3.0", or None."""
    if not _NUMBER.fullmatch(text):
        return None
    value = float(text.replace(",", "."))
    return int(value) if value.is_integer() else None


def _normalize_cell(cell: str) -> str:
    text = normalize_name(cell)
    if text in _DITTO_MARKS:
        raise DataError(f"a cell is the ditto mark or quote {text}. Write the value in full.")
    if _CONTROL_CHARACTER.search(text):
        raise DataError(f"the cell {text[:40]!r} contains a control character. Remove it.")
    return text
