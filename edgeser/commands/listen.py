"""`edgeser listen`: real-time recognition from a microphone or a pipe."""

import argparse
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from io import BufferedReader
from typing import cast

import numpy as np

from edgeser import output
from edgeser.cli import print_error
from edgeser.commands import (
    add_labels_argument,
    add_model_argument,
    add_segment_arguments,
    get_segment_keywords,
)
from edgeser.errors import AudioError
from edgeser.microphone import Microphone, add_device_argument, list_input_devices
from edgeser.pcm import ENCODINGS, PcmDecoder
from edgeser.recognizer import Recognizer
from edgeser.result import Result
from edgeser.samples import MAX_CHANNELS, Float32Array, convert_to_float32
from edgeser.stream import Stream
from edgeser.text import escape_control_characters

_READ_BYTES = 2**16
_FILE_SIGNATURES = (
    *(b"RIFF", b"RF64", b"FORM", b"OggS", b"fLaC", b"ID3\3", b"ID3\4", b"caff"),
    *(b".snd", b"NIST"),  # Sun AU and SPHERE, which often contain mu-law.
)
_SIGNATURE_BYTES = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    add_labels_argument(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object per result")
    source_group = parser.add_mutually_exclusive_group()
    add_device_argument(source_group)
    source_group.add_argument(
        "--list-devices", action="store_true", help="list microphones and exit"
    )
    source_group.add_argument(
        "--stdin", action="store_true", help="read raw samples, without a header"
    )
    parser.add_argument("--rate", type=int, help="with --stdin: sample rate in Hz")
    parser.add_argument("--channels", type=int, help="with --stdin: channel count (default: 1)")
    parser.add_argument(
        "--encoding", choices=ENCODINGS, help="with --stdin: sample format (default: s16le)"
    )
    add_segment_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if args.list_devices:
        for device in list_input_devices():
            suffix = " (default)" if device.is_default else ""
            name = escape_control_characters(device.name)
            print(f"{device.index:3d}  {name}, {device.sample_rate} Hz, {device.host_api}{suffix}")
        return 0
    if args.stdin and args.rate is None:
        raise AudioError("--stdin requires the sample rate; add --rate, such as --rate 16000")
    if not args.stdin and (args.rate or args.channels or args.encoding):
        raise AudioError(
            "a microphone uses its native format; --rate, --channels and --encoding require --stdin"
        )
    segment_keywords = get_segment_keywords(args)
    shows_hops = not (args.segments or segment_keywords)

    recognizer = Recognizer(args.model, args.labels)
    # Handle SIGTERM as SIGINT, so that the terminal is restored on exit.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        if args.stdin:
            name, sample_rate = "standard input", args.rate
            channel_count = 1 if args.channels is None else args.channels
            chunks = _read_stdin_chunks(args.encoding or "s16le", channel_count)
        else:
            microphone = stack.enter_context(Microphone(args.device))
            name, sample_rate = microphone.device.name, microphone.sample_rate
            chunks = _read_microphone_chunks(microphone)
        chunks = _stop_at_interrupt(chunks)
        hop_stream = recognizer.stream(sample_rate) if shows_hops else None
        segment_stream = recognizer.stream(sample_rate, unit="segment", **segment_keywords)
        if args.json or not sys.stdout.isatty():
            _print_results(hop_stream or segment_stream, chunks, args.json)
        else:
            title = f"model: {recognizer.path.stem}   input: {name}, {sample_rate} Hz"
            _run_dashboard(recognizer, title, hop_stream, segment_stream, chunks)
    return 0


def _read_stdin_chunks(encoding: str, channel_count: int) -> Iterator[Float32Array]:
    if not 1 <= channel_count <= MAX_CHANNELS:
        raise AudioError(f"--channels must be from 1 to {MAX_CHANNELS}, got {channel_count}")
    if sys.stdin.isatty():
        raise AudioError(
            "standard input is a terminal; try: arecord -t raw -f S16_LE -r 16000 | edgeser ..."
        )
    decoder, has_samples = PcmDecoder(encoding, channel_count), False
    stdin = cast(BufferedReader, sys.stdin.buffer)
    data = stdin.read(_SIGNATURE_BYTES)
    if data in _FILE_SIGNATURES:
        raise AudioError(
            "standard input contains an audio file, not raw samples; "
            "pass `-t raw` to arecord or sox, or use `edgeser predict -`"
        )
    while data:
        if len(frames := decoder.decode(data)):
            has_samples = True
            yield convert_to_float32(frames).reshape(-1, channel_count)
        data = stdin.read1(_READ_BYTES)
    if not has_samples:
        raise AudioError("standard input was empty; check the command that writes to it")


def _read_microphone_chunks(microphone: Microphone) -> Iterator[Float32Array]:
    has_warned = False
    for chunk in microphone.chunks():
        if microphone.dropped_chunk_count and not has_warned:
            print_error(
                "audio was dropped, so timestamps lag; reduce the CPU load or use a smaller model"
            )
            has_warned = True
        yield chunk


def _stop_at_interrupt(chunks: Iterable[Float32Array]) -> Iterator[Float32Array]:
    """Treat Ctrl-C during a read as the end of the input, so that the open segment is flushed."""
    with suppress(KeyboardInterrupt):
        yield from chunks


def _print_results(stream: Stream, chunks: Iterable[Float32Array], as_json: bool) -> None:
    def print_lines(results: Iterable[Result]) -> None:
        for result in results:
            print(
                output.format_json_line(result, None)
                if as_json
                else output.format_timeline_line(result)
            )
        sys.stdout.flush()

    for chunk in chunks:
        print_lines(stream.feed(chunk))
    print_lines(stream.flush())


def _run_dashboard(
    recognizer: Recognizer,
    title: str,
    hop_stream: Stream | None,
    segment_stream: Stream,
    chunks: Iterable[Float32Array],
) -> None:
    """Show the dashboard. Without `hop_stream`, each segment is also printed above it."""
    from rich.live import Live
    from rich.segment import Segment, Segments

    from edgeser.display import Dashboard

    sample_rate = segment_stream.sample_rate
    dashboard = Dashboard(recognizer.info, title, sample_rate, shows_hops=hop_stream is not None)

    def show_results(chunk: Float32Array, hops: list[Result], segments: list[Result]) -> None:
        if hop_stream is None:
            for segment in segments:
                line = dashboard.render_utterance_line(segment)
                live.console.print(Segments([*line, Segment.line()]))
        if dashboard.update(chunk, hops, segments):
            live.refresh()

    with Live(dashboard, auto_refresh=False) as live:
        live.refresh()
        for chunk in chunks:
            hops = hop_stream.feed(chunk) if hop_stream else []
            show_results(chunk, hops, segment_stream.feed(chunk))
        hops = hop_stream.flush() if hop_stream else []
        show_results(np.zeros(0, np.float32), hops, segment_stream.flush())
