"""Recognition of the inputs of `edgeser predict`, in this process or in workers."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from edgeser.audio import read_blocks, read_channel_blocks
from edgeser.batch import map_files
from edgeser.commands.predict.inputs import AudioInput
from edgeser.commands.predict.options import PredictOptions
from edgeser.contract import SAMPLE_RATE
from edgeser.errors import AudioError, DataError
from edgeser.progress import track_progress
from edgeser.recognizer import Recognizer
from edgeser.result import Result
from edgeser.samples import Float32Array
from edgeser.sources import DecodedBlocks


@dataclass
class Recording:
    """One input's results. If they are lazy, the other fields are final once they are exhausted."""

    results: Iterable[Result] = ()
    frame_count: int = 0
    """The decoded length at 16 kHz. Decoding may stop after the last supplied interval."""
    channel_speakers: Sequence[str | None] = ()
    """A name or None for each split channel."""
    hops: list[Result] = field(default_factory=list)
    """The timeline, if a result for the whole file is plotted."""

    @property
    def duration_s(self) -> float:
        return self.frame_count / SAMPLE_RATE


def recognize_inputs(
    recognizer: Recognizer, inputs: Sequence[AudioInput], options: PredictOptions
) -> Iterable[Recording | AudioError]:
    """Return each input's recording or error, in order. Lazy results can raise `AudioError`."""
    requires_all_results = options.plot_path or options.annotation_format or options.has_summary
    if len(inputs) == 1 and not requires_all_results:
        recording = Recording()
        recording.results = _generate_results(options, recognizer, inputs[0], recording)
        return [recording]
    task = partial(_recognize_input, options)
    recordings: Iterable[Recording | AudioError]
    if all(audio_input.path for audio_input in inputs):
        recordings = map_files(task, recognizer, inputs)
    else:  # A worker process does not inherit standard input.
        recordings = (next(map_files(task, recognizer, [item])) for item in inputs)
    return track_progress(recordings, "Recognising", len(inputs)) if len(inputs) > 1 else recordings


def _recognize_input(
    options: PredictOptions, recognizer: Recognizer, audio_input: AudioInput
) -> Recording:
    recording = Recording()
    recording.results = list(_generate_results(options, recognizer, audio_input, recording))
    return recording


def _generate_results(
    options: PredictOptions, recognizer: Recognizer, audio_input: AudioInput, recording: Recording
) -> Iterator[Result]:
    """Yield the results, and fill the other fields of `recording`."""
    if isinstance(intervals := audio_input.intervals, DataError):
        raise AudioError(str(intervals))
    source = audio_input.path or sys.stdin.buffer
    blocks = read_channel_blocks(source) if options.split_channels else read_blocks(source)
    blocks = _measure_blocks(blocks, recording, options.channel_speakers, audio_input.name)
    if options.unit == "file":
        if options.plot_path:
            blocks = _record_hops(blocks, recognizer, recording.hops)
        yield recognizer.predict(DecodedBlocks(blocks))
        return
    audio, split_channels = DecodedBlocks(blocks), options.split_channels
    if options.unit == "hop":
        results = recognizer.timeline(audio, split_channels=split_channels)
    else:
        keywords = options.segment_keywords
        results = recognizer.segments(
            audio, split_channels=split_channels, intervals=intervals, **keywords
        )
    try:
        for result in results:
            if options.channel_speakers and result.channel is not None and not result.speaker:
                result = replace(result, speaker=options.channel_speakers[result.channel])
            yield result
    except AudioError as error:
        # The decoder's errors name the file, but errors about intervals do not.
        if intervals and not str(error).startswith((audio_input.name, "<stdin>")):
            raise AudioError(f"{audio_input.name}: {error}") from error
        raise
    if options.plot_path or options.annotation_format == "textgrid":
        deque(blocks, maxlen=0)  # Both extend to the end of the recording.
    if intervals:  # Only the speakers that the intervals name are listed.
        recording.channel_speakers = ()


def _measure_blocks(
    blocks: Iterable[Float32Array], recording: Recording, speakers: Sequence[str], name: str
) -> Iterator[Float32Array]:
    for block in blocks:
        if block.ndim == 2 and not recording.channel_speakers:
            channel_count = block.shape[1]
            if speakers and len(speakers) != channel_count:
                raise AudioError(
                    f"{name}: the channel count is {channel_count}, but --speakers is "
                    f"{','.join(speakers)!r}; pass one name for each channel"
                )
            recording.channel_speakers = speakers or [None] * channel_count
        recording.frame_count += len(block)
        yield block


def _record_hops(
    blocks: Iterable[Float32Array], recognizer: Recognizer, hops: list[Result]
) -> Iterator[Float32Array]:
    """Yield `blocks` and append their timeline to `hops`, because a pipe can be read only once."""
    stream = recognizer.stream(SAMPLE_RATE)
    for block in blocks:
        hops += stream.feed(block)
        yield block
    hops += stream.flush()
