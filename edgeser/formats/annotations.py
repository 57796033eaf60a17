"""Formatting of segments as subtitles, Audacity labels and Praat TextGrids."""

import html
from collections.abc import Iterable, Iterator, Sequence

from edgeser.output import format_speaker_emotions
from edgeser.result import Result
from edgeser.speakers import SpeakerTrack, format_speaker
from edgeser.text import escape_control_characters

# SRT has no escape syntax, and players interpret HTML tags, {\an8} and \N. These characters are
# replaced by their fullwidth forms.
_SRT_TRANSLATION = {ord(char): ord(char) + 0xFEE0 for char in "<>{}\\"}

_TierInterval = tuple[int, int, str]  # start_ms, end_ms, text


def format_srt(segments: Iterable[Result]) -> Iterator[str]:
    """Yield the lines of a SubRip file."""
    for number, segment in enumerate(segments, 1):
        text = format_speaker_emotions(segment).translate(_SRT_TRANSLATION)
        yield from (str(number), _format_cue_timing(segment, ","), text, "")


def format_vtt(segments: Iterable[Result]) -> Iterator[str]:
    """Yield the lines of a WebVTT file. Players hide voice tags, so the text repeats the name."""
    yield from ("WEBVTT", "")
    for segment in segments:
        speaker = escape_control_characters(format_speaker(segment.speaker, segment.channel))
        voice_tag = f"<v {html.escape(speaker, quote=False)}>" if speaker else ""
        text = html.escape(format_speaker_emotions(segment), quote=False)
        yield from (_format_cue_timing(segment, "."), voice_tag + text, "")


def format_audacity(segments: Iterable[Result]) -> Iterator[str]:
    """Yield the lines of an Audacity label file."""
    for segment in segments:
        yield f"{segment.start_s:.6f}\t{segment.end_s:.6f}\t{format_speaker_emotions(segment)}"


def format_textgrid(tracks: Sequence[SpeakerTrack], duration_s: float) -> Iterator[str]:
    """Yield the lines of a TextGrid in Praat's long text format, with a tier for each speaker."""
    end_times_s = [segment.end_s for track in tracks for segment in track.segments]
    duration_ms = max(_round_to_ms(max([duration_s, *end_times_s])), 1)
    tiers = [
        (track.display_name + (f" (overlap {index})" if index else ""), intervals)
        for track in tracks
        for index, intervals in enumerate(_split_into_tiers(track.segments, duration_ms))
    ]
    yield from ('File type = "ooTextFile"', 'Object class = "TextGrid"', "")
    yield from _format_time_range(0, duration_ms, indent="")
    yield from ("tiers? <exists>", f"size = {len(tiers)}", "item []:")
    for tier_number, (name, intervals) in enumerate(tiers, 1):
        yield f"    item [{tier_number}]:"
        yield '        class = "IntervalTier"'
        yield f"        name = {_quote_praat_string(name)}"
        yield from _format_time_range(0, duration_ms, indent=" " * 8)
        yield f"        intervals: size = {len(intervals)}"
        for interval_number, (start_ms, end_ms, text) in enumerate(intervals, 1):
            yield f"        intervals [{interval_number}]:"
            yield from _format_time_range(start_ms, end_ms, indent=" " * 12)
            yield f"            text = {_quote_praat_string(text)}"


def _split_into_tiers(segments: Iterable[Result], duration_ms: int) -> list[list[_TierInterval]]:
    """Return tiers that each cover 0 to `duration_ms`. Praat allows no gaps or overlaps."""
    tiers: list[list[_TierInterval]] = [[]]
    for segment in segments:
        start_ms, end_ms = _round_to_ms(segment.start_s), _round_to_ms(segment.end_s)
        if start_ms == end_ms:
            continue
        tier = next((tier for tier in tiers if _get_end_ms(tier) <= start_ms), None)
        if tier is None:
            tiers.append(tier := [])
        _pad_tier(tier, start_ms)
        tier.append((start_ms, end_ms, segment.top or "no speech"))
    for tier in tiers:
        _pad_tier(tier, duration_ms)
    return tiers


def _get_end_ms(tier: list[_TierInterval]) -> int:
    return tier[-1][1] if tier else 0


def _pad_tier(tier: list[_TierInterval], end_ms: int) -> None:
    if _get_end_ms(tier) < end_ms:
        tier.append((_get_end_ms(tier), end_ms, ""))


def _format_time_range(start_ms: int, end_ms: int, indent: str) -> tuple[str, str]:
    return f"{indent}xmin = {start_ms / 1000:.3f}", f"{indent}xmax = {end_ms / 1000:.3f}"


def _quote_praat_string(text: str) -> str:
    return '"' + escape_control_characters(text).replace('"', '""') + '"'


def _format_cue_timing(segment: Result, decimal_separator: str) -> str:
    timing = f"{_format_timestamp(segment.start_s)} --> {_format_timestamp(segment.end_s)}"
    return timing.replace(".", decimal_separator)


def _format_timestamp(time_s: float) -> str:
    seconds, milliseconds = divmod(_round_to_ms(time_s), 1000)
    return f"{seconds // 3600:02d}:{seconds // 60 % 60:02d}:{seconds % 60:02d}.{milliseconds:03d}"


def _round_to_ms(time_s: float) -> int:
    return round(time_s * 1000)
