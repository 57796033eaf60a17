"""Parsing of the time offsets in subtitles and tables."""

import re
import unicodedata
from collections.abc import Iterable

from edgeser.errors import DataError

_NUMBER = re.compile(r"\+?([0-9]{1,12}([.,][0-9]*)?|[.,][0-9]+)(e[+-]?[0-9]{1,2})?")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(?P<separator>[.,])[0-9]{3}")
_GROUPED_DECIMAL = re.compile(
    r"[1-9][0-9]{0,2}(?P<separator>[., '])[0-9]{3}(?!(?P=separator))[.,][0-9]+"
)
_TIMESTAMP = re.compile(
    r"(?=.)(?:([0-9]{1,3}) days?,? ?)?"
    r"(?:(?:([0-9]{1,4}):)?([0-9]{1,5}):([0-5]?[0-9](?:[.,][0-9]+)?))?"
)


def find_ambiguous_separators(texts: Iterable[str]) -> str:
    """Return "," if a number in `texts` has a decimal point, and "." if one has a decimal comma."""
    decimals = "".join(
        text for text in texts if _NUMBER.fullmatch(text) and not _THOUSANDS.fullmatch(text)
    )
    return "," * ("." in decimals) + "." * ("," in decimals)


def parse_time_s(text: str, *, units_per_second: int = 1, ambiguous_separators: str = ",") -> float:
    """Parse a number, `[HH:]MM:SS[.fff]`, or pandas's `0 days 00:00:01.5`, to seconds.

    A number such as 1,234 is rejected if its separator is in `ambiguous_separators`, or if the
    unit is not seconds.
    """
    text = unicodedata.normalize("NFKC", text).strip().lower()
    if match := _GROUPED_DECIMAL.fullmatch(text):
        text = text.replace(match["separator"], "")
    if (match := _THOUSANDS.fullmatch(text)) and (
        units_per_second > 1 or match["separator"] in ambiguous_separators
    ):
        raise DataError(
            f"the time {text!r} is ambiguous; write it without a thousands separator, "
            "or in seconds with a decimal point"
        )
    if _NUMBER.fullmatch(text):
        return float(text.replace(",", ".")) / units_per_second
    if match := _TIMESTAMP.fullmatch(text):
        days, hours, minutes, seconds = (
            float(group.replace(",", ".")) for group in match.groups("0")
        )
        return round(((days * 24 + hours) * 60 + minutes) * 60 + seconds, 9)
    raise DataError(
        f"the time {text[:40]!r} is invalid; write an offset from the start of the recording, "
        "such as 61.5 or 00:01:01.5"
    )
