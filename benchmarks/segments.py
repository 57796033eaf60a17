"""Measure the CPU time of segments relative to hops, or their memory on a 10-hour file.

    python -m benchmarks.segments MODEL DATA_ROOT [--memory]

A segment runs two hops twice, so the ratio grows with the number of segments per minute.
"""

import argparse
import tempfile
import wave
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import soxr

from benchmarks.measurement import (
    convert_to_pcm16,
    describe_machine,
    load_speech,
    print_table,
    time_interleaved,
)
from edgeser import Recognizer
from edgeser.audio import find_audio_files, read_audio
from edgeser.contract import SAMPLE_RATE
from edgeser.timing import get_peak_memory_mb

TELEPHONE_RATE = 8000
FRAME_BYTES = 320  # 20 ms of 16-bit samples.
CALL_COUNT = 2
READ_SPEECH_S = 120


def convert_to_telephone_pcm(samples):
    return convert_to_pcm16(soxr.resample(samples, SAMPLE_RATE, TELEPHONE_RATE)).tobytes()


def feed_frames(recognizer, frames, unit):
    stream = recognizer.stream(TELEPHONE_RATE, encoding="s16le", unit=unit)
    for frame in frames:
        stream.feed(frame)
    stream.flush()


def count_results(method, *arguments):
    return sum(1 for _ in method(*arguments))


def measure_cpu_ratios(recognizer, samples, directory, rounds):
    """Return a table row for each way to pass `samples`."""
    pcm = convert_to_telephone_pcm(samples)
    frames = [pcm[start : start + FRAME_BYTES] for start in range(0, len(pcm), FRAME_BYTES)]
    soundfile.write(directory / "audio.wav", samples, SAMPLE_RATE)
    soundfile.write(directory / "audio.mp3", samples, SAMPLE_RATE)
    sources = {
        "Array": (samples, SAMPLE_RATE),
        "WAV file": (directory / "audio.wav",),
        "MP3 file": (directory / "audio.mp3",),
    }
    cases = {
        "Stream of 20 ms frames": [
            partial(feed_frames, recognizer, frames, unit) for unit in ("hop", "segment")
        ]
    }
    for name, source in sources.items():
        methods = recognizer.timeline, recognizer.segments
        cases[name] = [partial(count_results, method, *source) for method in methods]
    duration_s = len(samples) / SAMPLE_RATE
    segments_per_minute = 60 * count_results(recognizer.segments, samples, SAMPLE_RATE) / duration_s
    rows = []
    for name, jobs in cases.items():
        hop_s, segment_s = time_interleaved(dict(enumerate(jobs)), rounds).values()
        costs = [1000 * cpu_s / duration_s for cpu_s in (hop_s, segment_s)]
        rows.append([segments_per_minute, name, *costs, segment_s / hop_s])
    return rows


def benchmark_cpu(recognizer, data_root, directory, rounds):
    call_paths = find_audio_files(data_root / "calls")[:CALL_COUNT]
    recordings = {
        "Telephone calls, downmixed": np.concatenate(list(map(read_audio, call_paths))),
        "Read speech": load_speech(data_root, READ_SPEECH_S),
    }
    print_table(
        f"CPU ms per second of audio, {recognizer.path.stem}",
        ["Audio", "Segments per minute", "Input", "Hops", "Segments", "Ratio"],
        [
            [name, *row]
            for name, samples in recordings.items()
            for row in measure_cpu_ratios(recognizer, samples, directory, rounds)
        ],
    )


def benchmark_memory(recognizer, data_root, directory, hours):
    """Repeat one call for `hours`, and read the peak memory after every tenth of the file."""
    pcm = convert_to_telephone_pcm(read_audio(find_audio_files(data_root / "calls")[0]))
    with wave.open(str(directory / "long.wav"), "wb") as file:
        file.setparams((1, 2, TELEPHONE_RATE, 0, "NONE", ""))
        while file.tell() < hours * 3600 * TELEPHONE_RATE:
            file.writeframesraw(pcm)
    rows = {}
    for count, segment in enumerate(recognizer.segments(directory / "long.wav"), 1):
        tenth = min(9, int(10 * segment.start_s / (hours * 3600)))
        rows[tenth] = [segment.end_s / 3600, count, get_peak_memory_mb()]
    print_table(
        f"Memory of segments on a {hours:g}-hour WAV file, {recognizer.path.stem}",
        ["Hours", "Segments", "Peak memory, MB"],
        rows.values(),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("data_root", metavar="DATA_ROOT", type=Path)
    parser.add_argument("--rounds", type=int, default=9, help="default: %(default)s")
    parser.add_argument("--memory", action="store_true", help="measure memory instead of CPU time")
    parser.add_argument("--hours", type=float, default=10, help="for --memory; 58 MB of disk each")
    args = parser.parse_args()
    recognizer = Recognizer(args.model)
    print(describe_machine())
    with tempfile.TemporaryDirectory() as directory:
        if args.memory:
            benchmark_memory(recognizer, args.data_root, Path(directory), args.hours)
        else:
            benchmark_cpu(recognizer, args.data_root, Path(directory), args.rounds)


if __name__ == "__main__":
    main()
