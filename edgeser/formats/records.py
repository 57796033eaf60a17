"""The record that every segment file parser returns, and the location of its errors."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from edgeser.errors import DataError
from edgeser.intervals import Interval


class SegmentRecord(NamedTuple):
    recording: str | None
    """The recording's ID or path, if the format has one."""
    interval: Interval


def make_interval(
    start_s: float, end_s: float, speaker: str | None = None, channel: int | None = None
) -> Interval:
    """Validate the times, and normalise the whitespace and Unicode form of `speaker`."""
    if end_s < start_s:
        raise DataError(
            f"the segment ends at {end_s:g} s, before its start at {start_s:g} s; correct the times"
        )
    name = unicodedata.normalize("NFC", " ".join((speaker or "").split()))
    return Interval(start_s, end_s, name or None, channel)


@contextmanager
def locate_errors(line_number: int) -> Iterator[None]:
    """Prefix a `DataError` raised in the block with `line_number`."""
    try:
        yield
    except DataError as error:
        raise DataError(f"line {line_number}: {error}") from None
