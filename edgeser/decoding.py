"""Decoding with FFmpeg through PyAV. No other runtime module imports PyAV."""

import logging
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import av
import numpy as np
from av.audio.frame import AudioFrame
from av.audio.plane import AudioPlane
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Disposition

from edgeser.audio_source import FileRange
from edgeser.container_layout import (
    MAX_LOSS_FRACTION,
    Layout,
    create_loss_error,
    split_concatenated_files,
)
from edgeser.contract import SAMPLE_RATE
from edgeser.errors import AudioError
from edgeser.samples import (
    MAX_CHANNELS,
    MAX_FLOAT_AMPLITUDE,
    Float32Array,
    check_sample_range,
    compute_peak_amplitude,
    convert_to_float32,
    validate_sample_rate,
)

# Self-contained formats only: FFmpeg's playlist demuxers open other files and URLs.
_TIMESTAMPED_FORMATS = (
    *("ogg", "mov", "matroska", "asf", "avi", "flv", "live_flv", "mpeg", "mpegts"),
    "amr",  # Every frame is 20 ms long.
)
# These store no timestamps. FFmpeg computes some, which are wrong after a change of sample rate.
_ELEMENTARY_FORMATS = ("mp3", "aac", "loas", "ac3", "eac3")
_OTHER_FORMATS = ("wav", "w64", "aiff", "caf", "au", "nistsphere", "flac", "wv", "ape", "dss")
# The duration that FFmpeg reports for these comes from a header, and is never an estimate.
_STATED_DURATION_FORMATS = ("mov", "flac", "au", "nistsphere", "wv", "ape")

_MAX_JITTER_S = 0.1
_MAX_LOSS_S = 0.2
# Gaps cost time to process but no bytes to store, so their total duration is limited.
_BASE_GAP_LIMIT_S = 3600
_GAP_LIMIT_PER_DECODED_S = 100
_SAMPLE_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "flt": "f4", "dbl": "f8"}

logger = logging.getLogger(__name__)


class Block(NamedTuple):
    interleaved: Float32Array
    sample_rate: int
    channel_count: int


class _FrameFormat(NamedTuple):
    sample_format: str
    sample_rate: int
    channel_count: int


def decode_blocks(file: FileRange, name: str, block_samples: int) -> Generator[Block, None, None]:
    """Yield the audio of `file`, with silence in the gaps between its timestamps.

    There is at least one block, of about `block_samples` samples summed over the channels. The
    sample rate and the channel count may differ between blocks. `name` appears in warnings.
    """
    buffer: _FrameBuffer | None = None
    decoded_s = total_gap_s = 0.0
    for gap_s, frame in _decode_frames(file, name):
        frame_format = (frame.format.name, frame.sample_rate, frame.layout.nb_channels)
        if not buffer or gap_s or buffer.size >= block_samples or buffer.format != frame_format:
            if buffer:
                yield buffer.create_block()
            buffer = _FrameBuffer(_FrameFormat(*frame_format))
        if gap_s:
            total_gap_s += gap_s
            _check_gap_limit(total_gap_s, decoded_s)
            yield from _generate_silence(gap_s, buffer.format.channel_count, block_samples)
        buffer.append_frame(frame)
        decoded_s += frame.samples / frame.sample_rate
    if not buffer:
        raise AudioError("the file contains no samples; record or copy it again")
    yield buffer.create_block()


def _decode_frames(file: FileRange, name: str) -> Iterator[tuple[float, AudioFrame]]:
    """Yield (duration of the preceding gap in seconds, frame)."""
    for part, layout in split_concatenated_files(file):
        try:
            with _open_container(part, layout) as container:
                yield from _decode_container(container, layout, name)
        except av.FFmpegError as error:
            raise create_loss_error(f"FFmpeg reports {error.strerror!r}") from error


def _open_container(file: FileRange, layout: Layout) -> InputContainer:
    options = {
        "format_whitelist": ",".join(_TIMESTAMPED_FORMATS + _ELEMENTARY_FORMATS + _OTHER_FORMATS),
        "protocol_whitelist": "none",
        # FFmpeg otherwise probes 16-bit WAV for embedded codecs, which is slower than inference.
        "max_probe_packets": "1",
    }
    if layout.has_invalid_length:
        options["ignore_length"] = "1"
    # PyAV versions that have this option raise by default on tags that are not UTF-8.
    has_metadata_option = hasattr(av.container.Container, "metadata_errors")
    metadata_options: dict[str, Any] = {"metadata_errors": "ignore"} if has_metadata_option else {}
    try:
        container: InputContainer = av.open(
            file, "r", container_options=options, **metadata_options
        )
    except av.FFmpegError as error:
        raise AudioError(
            "not an audio file, or truncated; pass a complete WAV, FLAC, MP3, Ogg, M4A or WebM "
            "file (raw PCM needs `listen --stdin` or `Recognizer.stream`)"
        ) from error
    return container


def _select_audio_stream(container: InputContainer) -> AudioStream:
    """Return the default audio track, or else the first one that has a decoder."""
    streams = [stream for stream in container.streams.audio if stream.codec_context is not None]
    if not streams:
        raise AudioError("the file has no audio track that can be decoded; convert it to WAV")
    stream = max(streams, key=lambda stream: bool(stream.disposition & Disposition.default))
    stream.codec_context.thread_count = 1
    return stream


def _decode_container(
    container: InputContainer, layout: Layout, name: str
) -> Iterator[tuple[float, AudioFrame]]:
    """Yield (preceding gap in seconds, frame), and then check that no audio was lost."""
    stream = _select_audio_stream(container)
    format_name = container.format.name.partition(",")[0]
    has_timestamps = format_name in _TIMESTAMPED_FORMATS
    tick_s = float(stream.time_base or 0)
    stated_s = _get_stated_duration_s(stream, layout, format_name)
    clock = _Clock(container)
    # FFmpeg times the first page of Ogg Vorbis from 0, even if the stream starts later.
    is_start_unknown = format_name == "ogg" and stream.codec_context.name == "vorbis"
    first_page_offset = None
    decoded_s = invalid_s = interior_invalid_s = end_s = 0.0
    for packet in _demux_packets(container, stream):
        packet_s = (packet.duration or 0) * tick_s
        if packet.pts is not None:
            end_s = max(end_s, packet.pts * tick_s + packet_s)
        if is_start_unknown:
            first_page_offset = first_page_offset or packet.pos
            is_start_unknown = packet.pos == first_page_offset
            clock.restart()
        try:
            frames = stream.decode(packet)
        except av.FFmpegError:
            # Some FFmpeg versions reject AMR's silence frames, which then leave a gap.
            invalid_s += 0 if stream.codec_context.name.startswith("amr") else packet_s
            continue
        for frame in frames:
            frame_s = frame.samples / max(frame.sample_rate, 1)  # The caller validates the rate.
            decoded_s += frame_s
            interior_invalid_s = invalid_s
            start_s = frame.pts * tick_s if has_timestamps and frame.pts is not None else None
            yield clock.advance(start_s, frame_s), frame

    if not has_timestamps:
        end_s = max(stream.start_time or 0, 0) * tick_s + decoded_s
    if _exceeds_loss_limit(stated_s - end_s, stated_s):
        raise create_loss_error(f"decoded {end_s:.1f} of {stated_s:.1f} s")
    # Tags and cover images in an elementary stream are indistinguishable from invalid packets.
    is_ambiguous = format_name in _ELEMENTARY_FORMATS and interior_invalid_s < decoded_s
    if not is_ambiguous and _exceeds_loss_limit(invalid_s, decoded_s + invalid_s):
        raise create_loss_error(f"{invalid_s:.1f} of {decoded_s + invalid_s:.1f} s are invalid")
    if is_ambiguous and _exceeds_loss_limit(interior_invalid_s, decoded_s):
        logger.warning("%s: skipped up to %.1f s of invalid data", name, interior_invalid_s)


def _demux_packets(
    container: InputContainer, stream: AudioStream
) -> Iterator["av.Packet[AudioStream]"]:
    """Yield packets. The raw AAC demuxer raises at a corrupt header, but can resume after it."""
    while True:
        can_resume = False
        try:
            for packet in container.demux(stream):
                can_resume = True
                yield packet
            return
        except av.InvalidDataError:
            if not can_resume or container.format.name != "aac":
                raise


def _get_stated_duration_s(stream: AudioStream, layout: Layout, format_name: str) -> float:
    """Return the duration that a header states for `stream`, or 0."""
    if format_name == "mp3" and (sample_rate := stream.codec_context.sample_rate):
        return layout.mp3_frame_count * (1152 if sample_rate >= 32_000 else 576) / sample_rate
    if format_name in _STATED_DURATION_FORMATS and stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return 0


def _exceeds_loss_limit(lost_s: float, total_s: float) -> bool:
    return lost_s > _MAX_LOSS_S + MAX_LOSS_FRACTION * total_s


class _Clock:
    """Compares timestamps with the duration of the audio so far, to find gaps."""

    def __init__(self, container: InputContainer) -> None:
        # Time 0 is the start of the earliest track, as in a player.
        start_time = container.start_time if len(container.streams) > 1 else None
        self._expected_s = None if start_time is None else start_time / av.time_base
        self._previous_start_s = -np.inf

    def restart(self) -> None:
        """Make the next frame contiguous with the previous one, whatever its timestamp."""
        self._previous_start_s = np.inf

    def advance(self, start_s: float | None, duration_s: float) -> float:
        """Return the duration of the gap before a frame with the timestamp `start_s`."""
        gap_s = 0.0
        if start_s is not None:
            # Timestamps decrease where recordings were concatenated.
            if self._expected_s is None or start_s < self._previous_start_s:
                self._expected_s = start_s
            elif start_s - self._expected_s > _MAX_JITTER_S:
                gap_s = start_s - self._expected_s
            self._previous_start_s = start_s
        if self._expected_s is not None:
            self._expected_s += gap_s + duration_s
        return gap_s


def _check_gap_limit(total_gap_s: float, decoded_s: float) -> None:
    limit_s = _BASE_GAP_LIMIT_S + _GAP_LIMIT_PER_DECODED_S * decoded_s
    if total_gap_s > limit_s:
        raise AudioError(
            f"the timestamps have {total_gap_s:.0f} s of gaps in {decoded_s:.1f} s of audio, and "
            f"the limit is {limit_s:.0f} s; remove the gaps with `ffmpeg -i INPUT output.wav`"
        )


def _generate_silence(duration_s: float, channel_count: int, block_samples: int) -> Iterator[Block]:
    """Yield silence at the output sample rate, so that it needs no resampling."""
    frame_count = round(duration_s * SAMPLE_RATE)
    block_frames = max(block_samples // channel_count, 1)
    for start in range(0, frame_count, block_frames):
        sample_count = min(block_frames, frame_count - start) * channel_count
        yield Block(np.zeros(sample_count, np.float32), SAMPLE_RATE, channel_count)


class _FrameBuffer:
    """Collects frames of one format into a block.

    `av.AudioResampler` starts one thread per core for every file. In PyAV 15, `to_ndarray` and
    `planes` read out of bounds with 8 or more planar channels.
    """

    def __init__(self, frame_format: _FrameFormat) -> None:
        sample_format, sample_rate, channel_count = self.format = frame_format
        validate_sample_rate(sample_rate)
        if channel_count > MAX_CHANNELS:
            raise AudioError(
                f"the file has {channel_count} channels; downmix it to at most {MAX_CHANNELS}"
            )
        if sample_format.startswith("s64"):
            raise AudioError("64-bit integer samples are unsupported; convert to 16 or 24 bits")
        self._dtype = np.dtype(_SAMPLE_DTYPES[sample_format.removesuffix("p")])
        self._is_planar = sample_format.endswith("p")
        plane_count = channel_count if self._is_planar else 1
        self._planes: list[list[bytes]] = [[] for _ in range(plane_count)]
        self._plane_stride_bytes = self._dtype.itemsize * channel_count // plane_count
        self.size = 0  # Samples, summed over the channels.

    def append_frame(self, frame: AudioFrame) -> None:
        byte_count = frame.samples * self._plane_stride_bytes
        for index, plane in enumerate(self._planes):
            plane.append(bytes(memoryview(AudioPlane(frame, index))[:byte_count]))
        self.size += frame.samples * self.format.channel_count

    def create_block(self) -> Block:
        planes = [np.frombuffer(bytearray().join(plane), self._dtype) for plane in self._planes]
        samples = planes[0] if len(planes) == 1 else np.stack(planes, axis=1).ravel()
        if samples.dtype.kind == "f" and not compute_peak_amplitude(samples) <= MAX_FLOAT_AMPLITUDE:
            if not self._is_planar:
                check_sample_range(samples)
            # Planar floats come from a lossy decoder, where one corrupt packet can overflow.
            samples = np.nan_to_num(samples).clip(-1, 1)
        return Block(convert_to_float32(samples), *self.format[1:])
