"""Grouping of a recording's segments by speaker, and each speaker's talk time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from edgeser.result import Result


@dataclass
class SpeakerTrack:
    """One speaker's segments, ordered by start."""

    speaker: str | None
    channel: int | None
    display_name: str
    segments: list[Result] = field(default_factory=list)


@dataclass(frozen=True)
class SpeakerSummary:
    """One speaker's totals. Overlapping segments of one speaker count once."""

    speaker: str | None
    channel: int | None
    segment_count: int
    talk_s: float
    """The total duration of the segments that contain speech."""
    talk_fraction: float
    """`talk_s` divided by the sum of all speakers' `talk_s`."""
    emotion_s: dict[str, float]
    """The duration of the segments whose `top` is each label. The values sum to `talk_s`."""


def format_speaker(speaker: str | None, channel: int | None) -> str:
    """Return `speaker`, or "channel N" without it, or "" without either."""
    return speaker or ("" if channel is None else f"channel {channel}")


def group_by_speaker(
    segments: Iterable[Result], channel_speakers: Sequence[str | None] = ()
) -> list[SpeakerTrack]:
    """Return at least one track: first the channels, then other speakers in order of appearance.

    `channel_speakers` has a name or None for each channel that gets a track even if it is silent.
    """
    tracks: dict[str | int | None, SpeakerTrack] = {}

    def get_track(speaker: str | None, channel: int | None) -> SpeakerTrack:
        key = speaker or channel
        if key not in tracks:
            display_name = format_speaker(speaker, channel) or "unknown speaker"
            tracks[key] = SpeakerTrack(speaker, channel, display_name)
        if tracks[key].channel != channel:
            tracks[key].channel = None
        return tracks[key]

    for channel, speaker in enumerate(channel_speakers):
        get_track(speaker, channel)
    for segment in segments:
        get_track(segment.speaker, segment.channel).segments.append(segment)
    if not tracks.keys() - {None}:
        get_track(None, None).display_name = "all speakers"
    return list(tracks.values())


def summarize_speakers(
    tracks: Sequence[SpeakerTrack], labels: Sequence[str]
) -> list[SpeakerSummary]:
    """Return one summary per track."""
    durations = [_sum_emotion_durations(track.segments, labels) for track in tracks]
    total_talk_s = sum(sum(emotion_s.values()) for emotion_s in durations)
    return [
        SpeakerSummary(
            track.speaker,
            track.channel,
            segment_count=sum(segment.speech for segment in track.segments),
            talk_s=round(sum(emotion_s.values()), 6),
            talk_fraction=sum(emotion_s.values()) / total_talk_s if total_talk_s else 0.0,
            emotion_s={label: round(duration_s, 6) for label, duration_s in emotion_s.items()},
        )
        for track, emotion_s in zip(tracks, durations, strict=True)
    ]


def _sum_emotion_durations(segments: Iterable[Result], labels: Sequence[str]) -> dict[str, float]:
    emotion_s = dict.fromkeys(labels, 0.0)
    counted_until_s = 0.0
    for segment in segments:
        if segment.top is not None and segment.end_s > counted_until_s:
            emotion_s[segment.top] += segment.end_s - max(segment.start_s, counted_until_s)
            counted_until_s = segment.end_s
    return emotion_s
