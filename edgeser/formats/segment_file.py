"""Reading of a diarizer's or transcriber's segments, and their selection by recording."""

import os
import unicodedata
from collections import defaultdict
from itertools import takewhile
from operator import eq
from pathlib import Path, PureWindowsPath

from edgeser.audio import AUDIO_SUFFIXES
from edgeser.errors import DataError
from edgeser.formats.records import SegmentRecord
from edgeser.intervals import Interval


def read_segments(
    path: str | os.PathLike[str], recording: str | os.PathLike[str] | None = None
) -> list[Interval]:
    """Return the intervals in an RTTM, SRT, VTT, CSV or TSV file, for `Recognizer.segments`.

    If the file describes several recordings, `recording` is the path or ID of one of them.
    """
    return SegmentFile(path).select_intervals(recording)


class SegmentFile:
    """A parsed segment file. The suffix of `path` selects the format."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        intervals_by_id: dict[str, list[Interval]] = defaultdict(list)
        for recording, interval in _read_records(self.path):
            intervals_by_id[recording or ""].append(interval)
        # The intervals by file stem, then by the normalised parts of the recording's path.
        self._intervals: dict[str, dict[tuple[str, ...], list[Interval]]] = defaultdict(dict)
        for recording, intervals in intervals_by_id.items():
            parts = _split_recording_path(recording)
            self._intervals[parts[-1]].setdefault(parts, []).extend(intervals)
        self.recording_ids = list(intervals_by_id)
        """The IDs as written. A format without IDs has the empty string as its only ID."""

    def has_recording(self, recording: str | os.PathLike[str]) -> bool:
        """Return whether an ID has the file stem of `recording`."""
        return _split_recording_path(os.fspath(recording))[-1] in self._intervals

    def select_intervals(
        self, recording: str | os.PathLike[str] | None, *, require_match: bool = False
    ) -> list[Interval]:
        """Return the intervals whose recording ID shares the most trailing parts with `recording`.

        A file with a single recording applies whatever its ID, unless `require_match` is set.
        """
        if len(self.recording_ids) == 1 and not require_match:
            parts = _split_recording_path(self.recording_ids[0])
            return self._intervals[parts[-1]][parts]
        examples = ", ".join(map(repr, self.recording_ids[:3]))
        if recording is None:
            raise DataError(
                f"{self.path} describes {len(self.recording_ids)} recordings, such as {examples}; "
                "pass the recording by its path"
            )
        parts = _split_recording_path(str(Path(recording).absolute()))
        candidates = self._intervals.get(parts[-1], {})
        scores = {key: _count_common_trailing_parts(key, parts) for key in candidates}
        best_score = max(scores.values(), default=0)
        best_keys = [key for key, score in scores.items() if score == best_score]
        if len(best_keys) != 1:
            raise DataError(
                f"{recording}: {len(best_keys) or 'no'} recordings in {self.path} match; "
                f"name the file like one of its IDs, such as {examples}"
            )
        return candidates[best_keys[0]]


def _read_records(path: Path) -> list[SegmentRecord]:
    # Imported here, so that `import edgeser` does not compile the parsers' patterns.
    import csv

    from edgeser.formats import rttm, subtitles, tables

    parsers = {
        ".rttm": rttm.parse_rttm,
        ".srt": subtitles.parse_subtitles,
        ".vtt": subtitles.parse_subtitles,
        ".csv": tables.parse_table,
        ".tsv": tables.parse_table,
    }
    if not (parse_lines := parsers.get(path.suffix.lower())):
        raise DataError(f"{path}: unsupported segment file suffix; use {', '.join(parsers)}")
    try:
        with path.open(encoding="utf-8-sig") as file:
            records = parse_lines(file.readlines())
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}; check the path") from error
    except UnicodeError as error:
        raise DataError(f"{path}: not UTF-8 text; save the file as UTF-8") from error
    except csv.Error as error:
        raise DataError(f'{path}: {error}; check for an unclosed quote (")') from error
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    if not records:
        raise DataError(f"{path}: no segments in this file; check the tool that wrote it")
    return records


def _count_common_trailing_parts(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return sum(takewhile(bool, map(eq, reversed(first), reversed(second))))


def _split_recording_path(recording: str) -> tuple[str, ...]:
    """Split at / and \\, drop an audio suffix, and replace spaces, which RTTM cannot contain."""
    path = PureWindowsPath(unicodedata.normalize("NFC", recording).replace(" ", "_"))
    name = path.stem if path.suffix.lower() in AUDIO_SUFFIXES else path.name
    return (*path.parts[:-1], name)
