"""The outputs of `edgeser predict` for one recording: a table, annotations and a plot."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from edgeser import output
from edgeser.commands.predict.destinations import open_destination
from edgeser.commands.predict.options import PredictOptions
from edgeser.commands.predict.recognition import Recording
from edgeser.formats import summaries
from edgeser.speakers import group_by_speaker, summarize_speakers
from edgeser.text import escape_control_characters


class TableWriter:
    """Writes each recording's results, or its summary, as text, JSON or CSV."""

    def __init__(self, stream: TextIO, labels: Sequence[str], options: PredictOptions) -> None:
        self._stream = stream
        self._labels = labels
        self._options = options
        self._csv_writer = None
        if options.table_format == "csv":
            list_columns = (
                summaries.list_summary_columns
                if options.has_summary
                else output.list_result_columns
            )
            self._csv_writer = output.CsvWriter(stream, list_columns(labels))

    def write_recording(self, recording: Recording, file: str) -> None:
        if self._options.has_summary:
            self._write_summary(recording, file)
        else:
            self._write_results(recording, file)

    def write_error(self, error: Exception, file: str) -> None:
        if self._csv_writer:
            self._csv_writer.write_error(file, error)

    def _write_results(self, recording: Recording, file: str) -> None:
        format_result = (
            output.format_emotions if self._options.unit == "file" else output.format_timeline_line
        )
        prefix, is_empty = f"{escape_control_characters(file)}: ", True
        for result in recording.results:
            is_empty = False
            if self._csv_writer:
                self._csv_writer.write_row(file, output.format_result_cells(result, self._labels))
            elif self._options.table_format == "json":
                print(output.format_json_line(result, file), file=self._stream)
            else:
                print(prefix + format_result(result), file=self._stream)
        if is_empty and self._options.table_format == "text":
            print(f"{prefix}no speech", file=self._stream)

    def _write_summary(self, recording: Recording, file: str) -> None:
        tracks = group_by_speaker(recording.results, recording.channel_speakers)
        speaker_summaries = summarize_speakers(tracks, self._labels)
        if self._options.table_format == "text":
            names = [track.display_name for track in tracks]
            print(escape_control_characters(file), file=self._stream)
            for line in summaries.format_summary_table(names, speaker_summaries):
                print(f"  {line}", file=self._stream)
            return
        for summary in speaker_summaries:
            if self._csv_writer:
                self._csv_writer.write_row(file, summaries.format_summary_cells(summary))
            else:
                print(summaries.format_summary_json_line(summary, file), file=self._stream)


def write_annotations(recording: Recording, format_name: str, path: Path | None) -> None:
    from edgeser.formats import annotations

    lines: Iterable[str]
    if format_name == "textgrid":
        tracks = group_by_speaker(recording.results, recording.channel_speakers)
        lines = annotations.format_textgrid(tracks, recording.duration_s)
    else:
        format_segments = {
            "srt": annotations.format_srt,
            "vtt": annotations.format_vtt,
            "audacity": annotations.format_audacity,
        }[format_name]
        lines = format_segments(recording.results)
    with open_destination(path) as stream:
        stream.writelines(f"{line}\n" for line in lines)
        stream.flush()


def write_plot(
    recording: Recording, labels: Sequence[str], options: PredictOptions, title: str, path: Path
) -> None:
    from edgeser.plot import plot_speakers, plot_timeline

    if options.unit == "segment" or options.split_channels:
        tracks = group_by_speaker(recording.results, recording.channel_speakers)
        plot_speakers(tracks, labels, recording.duration_s, title, path)
    else:
        plot_timeline(recording.hops or list(recording.results), labels, title, path)
