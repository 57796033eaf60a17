"""Parsing of the cue times and speaker names in SRT and WebVTT transcripts."""

import html
import re
from collections.abc import Iterator, Sequence

from edgeser.errors import DataError
from edgeser.formats.records import SegmentRecord, locate_errors, make_interval
from edgeser.formats.timestamps import parse_time_s

# It also matches a mistyped arrow, so that the cue is not read as the previous cue's text.
_TIMING = re.compile(r"\s*(-?[0-9]+:[0-9:.,]+)\s*[-\u2013\u2014]+ ?>\s*(\S*)")
# Microsoft Teams has written integer fields without padding: 0:0:2.90 is 2.090 s.
_UNPADDED_TIMESTAMP = re.compile(r"([0-9]:[0-9]+:[0-9]+\.)([0-9]{1,2})")
_VOICE_TAG = re.compile(r"<v(?:\.[^\s<>]*)?\s([^<>]+)>")
_OTHER_TAG = re.compile(r"<[^<>]*>|\{\\[^{}]*\}")
_BRACKETED_NAME = re.compile(r"\[([^\[\]\n]+)\]:|[\[(](speaker[ _]?[\w?]+)[\])]", re.IGNORECASE)
_NAME_PREFIX = re.compile(r"([^:\n]{1,64})(?::(?:\s|$)|\N{FULLWIDTH COLON})")


def parse_subtitles(lines: Sequence[str]) -> list[SegmentRecord]:
    """Return one record per cue.

    A speaker is `<v Name>`, or a leading `[Name]:` or `(speaker 0)`. Speech can contain a colon,
    so a leading `Name:` counts only if most cues have one.
    """
    cues = list(_split_cues(lines))
    texts = [html.unescape(_OTHER_TAG.sub("", text)).strip() for _, _, text in cues]
    prefixes = [_NAME_PREFIX.match(text) for text in texts]
    has_name_prefixes = 2 * sum(map(bool, prefixes)) > len(cues)
    records = []
    for (line_number, timing, markup), text, prefix in zip(cues, texts, prefixes, strict=True):
        if match := _VOICE_TAG.search(markup):
            speaker = html.unescape(match[1])
        elif match := _BRACKETED_NAME.match(text):
            speaker = match[1] or match[2]
        else:
            speaker = prefix[1] if prefix and has_name_prefixes else ""
        with locate_errors(line_number):
            start_s, end_s = map(_parse_cue_time_s, timing.groups())
            records.append(SegmentRecord(None, make_interval(start_s, end_s, speaker)))
    return records


def _split_cues(lines: Sequence[str]) -> Iterator[tuple[int, re.Match[str], str]]:
    """Yield (line number, timing, text) for each cue. A blank line or a timing ends the text."""
    for index, line in enumerate(lines):
        if timing := _TIMING.match(line):
            end = index + 1
            while end < len(lines) and lines[end].strip() and not _TIMING.match(lines[end]):
                end += 1
            yield index + 1, timing, "\n".join(lines[index + 1 : end])
        elif line.partition("-->")[2].lstrip()[:1].isdigit():
            raise DataError(
                f"line {index + 1}: the cue timing {line[:60]!r} is invalid; "
                "write it as 00:00:01.000 --> 00:00:02.500"
            )


def _parse_cue_time_s(text: str) -> float:
    if match := _UNPADDED_TIMESTAMP.fullmatch(text):
        text = match[1] + match[2].zfill(3)
    return parse_time_s(text)
