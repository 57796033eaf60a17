"""Parsing of RTTM, the output format of speaker diarizers."""

from collections import defaultdict
from collections.abc import Sequence

from edgeser.errors import DataError
from edgeser.formats.records import SegmentRecord, locate_errors, make_interval
from edgeser.formats.timestamps import parse_time_s

_MISSING_VALUE = "<NA>"
_OTHER_RECORD_TYPES = (
    *("A/P", "CB", "EDIT", "FILLER", "IP", "LEXEME", "NO_RT_METADATA"),
    *("NON-LEX", "NON-SPEECH", "NOSCORE", "SEGMENT", "SPKR-INFO", "SU"),
)


def parse_rttm(lines: Sequence[str]) -> list[SegmentRecord]:
    """Return the SPEAKER records.

    Diarizers write a constant channel for a downmix, so a recording's channel numbers are kept
    only if they differ. They start at 1, unless a 0 occurs.
    """
    records = []
    for line_number, line in enumerate(lines, 1):
        fields = line.split()
        if fields and fields[0] not in _OTHER_RECORD_TYPES and fields[0][0] not in ";#":
            with locate_errors(line_number):
                records.append(_parse_speaker_record(fields))
    channel_numbers = defaultdict(set)
    for recording, interval in records:
        channel_numbers[recording].add(interval.channel)
    for index, (recording, interval) in enumerate(records):
        numbers, channel = channel_numbers[recording], None
        if interval.channel is not None and len(numbers) > 1:
            channel = interval.channel - (0 not in numbers)
        records[index] = SegmentRecord(recording, interval._replace(channel=channel))
    return records


def _parse_speaker_record(fields: list[str]) -> SegmentRecord:
    if fields[0] != "SPEAKER" or len(fields) < 8 or fields[5] != _MISSING_VALUE:
        raise DataError(
            f"{' '.join(fields)[:80]!r} is not an RTTM record; "
            "write: SPEAKER FILE_ID 1 START DURATION <NA> <NA> NAME <NA> <NA>"
        )
    _, recording, channel, start, duration, _, _, *name_fields = fields
    # Confidence and lookahead follow the name, which has spaces if a user has edited it.
    name = " ".join(name_fields[: max(1, len(name_fields) - 2)]).partition(_MISSING_VALUE)[0]
    start_s = parse_time_s(start)
    interval = make_interval(
        start_s,
        round(start_s + parse_time_s(duration), 9),
        name,
        int(channel) if channel.isdecimal() and len(channel) < 4 else None,
    )
    return SegmentRecord(recording, interval)
