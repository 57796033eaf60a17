"""Expansion of the arguments of `edgeser predict` to audio files and their intervals."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgeser.audio import list_directory
from edgeser.cli import print_error
from edgeser.errors import AudioError, DataError, EdgeserError
from edgeser.intervals import Interval

STDIN_NAME = "-"


@dataclass(frozen=True)
class AudioInput:
    path: Path | None
    """None is standard input."""
    relative_path: Path
    """The path below the directory argument, or the name of a file argument."""
    intervals: list[Interval] | DataError | None = None
    """The selection from --segments-from, or the reason that there is none."""

    @property
    def name(self) -> str:
        return str(self.path or STDIN_NAME)


def collect_inputs(arguments: Sequence[str]) -> tuple[list[AudioInput], bool]:
    """Return the files in `arguments`, and whether any directory was empty or unreadable."""
    if arguments.count(STDIN_NAME) > 1:
        raise EdgeserError("standard input can be read only once; pass - once")
    if STDIN_NAME in arguments and (sys.stdin is None or sys.stdin.isatty()):
        raise EdgeserError("- reads standard input, which is a terminal or closed; pipe in a file")
    inputs, skipped_paths, has_errors = [], [], False
    for argument in arguments:
        path = Path(argument)
        if argument == STDIN_NAME:
            inputs.append(AudioInput(None, Path("stdin")))
        elif not path.is_dir():
            inputs.append(AudioInput(path, Path(path.name)))
        else:
            try:
                listing = list_directory(path)
                skipped_paths += listing.skipped_paths
                if not listing.audio_paths:
                    raise AudioError(f"{path}: no audio files in this directory; pass file paths")
                inputs += [AudioInput(file, file.relative_to(path)) for file in listing.audio_paths]
            except AudioError as error:
                print_error(error)
                has_errors = True
    if count := len(skipped_paths):
        print_error(
            f"skipped {count} file{'s' * (count > 1)} without an audio suffix, such as "
            f"{skipped_paths[0]}; pass a file's path to read it whatever its suffix"
        )
    return inputs, has_errors


def attach_intervals(
    inputs: Sequence[AudioInput], segments_path: Path, *, split_channels: bool
) -> list[AudioInput]:
    """Return `inputs`, each with its intervals from `segments_path`."""
    from edgeser.formats.segment_file import SegmentFile

    segment_file = SegmentFile(segments_path)
    selections: list[list[Interval] | DataError] = []
    if len(segment_file.recording_ids) == len(inputs) == 1:
        selections.append(segment_file.select_intervals(None))
        (recording_id,), path = segment_file.recording_ids, inputs[0].path
        if recording_id and path and not segment_file.has_recording(path):
            print_error(
                f"{segments_path} names the recording {recording_id!r}; using it for {path}"
            )
    elif segment_file.recording_ids == [""]:
        raise DataError(
            f"{segments_path} names no recording, so it cannot describe {len(inputs)} files; "
            "pass one file, or use RTTM or a table with a file column"
        )
    else:
        for audio_input in inputs:
            try:
                selections.append(
                    segment_file.select_intervals(audio_input.name, require_match=True)
                )
            except DataError as error:
                selections.append(error)

    use_counts = Counter(map(id, selections))
    has_ignored_channels = False
    attached = []
    for audio_input, selection in zip(inputs, selections, strict=True):
        if isinstance(selection, list):
            has_channels = [interval.channel is not None for interval in selection]
            if use_counts[id(selection)] > 1:
                selection = DataError(
                    f"{audio_input.name}: another input matches the same recording in "
                    f"{segments_path}; give the files distinct names"
                )
            elif split_channels and not all(has_channels):
                selection = DataError(
                    f"{audio_input.name}: {segments_path} does not give each segment a channel; "
                    "add a channel column, or omit --split-channels and --speakers"
                )
            elif not split_channels and any(has_channels):
                has_ignored_channels = True
                selection = [interval._replace(channel=None) for interval in selection]
        attached.append(replace(audio_input, intervals=selection))
    if has_ignored_channels:
        print_error(f"ignoring the channels in {segments_path}; add --split-channels to use them")
    return attached
