"""Measurement of a stream's CPU time, latency and memory."""

import sys
import time
import wave
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

from edgeser.audio import SAMPLE
from edgeser.contract import SAMPLE_RATE
from edgeser.recognizer import Recognizer

CHUNK_S = 0.032


@dataclass(frozen=True)
class StreamTiming:
    cpu_ms_per_s: float
    hop_median_ms: float
    hop_p99_ms: float


def read_sample_pcm() -> NDArray[np.int16]:
    """Return the bundled sample at 16 kHz. It does not use PyAV, which a minimal install omits."""
    with wave.open(str(SAMPLE)) as file:
        pcm = np.frombuffer(file.readframes(file.getnframes()), np.int16)
        # soxr dithers integer output, which would fill the pauses with noise.
        resampled = soxr.resample(pcm.astype(np.float32), file.getframerate(), SAMPLE_RATE)
    return np.asarray(resampled.round(), np.int16)


def split_pcm_chunks(samples: NDArray[Any], sample_rate: int) -> list[NDArray[Any]]:
    """Split `samples` into chunks of `CHUNK_S` seconds, dropping the remainder."""
    chunk_frames = round(CHUNK_S * sample_rate)
    aligned_length = len(samples) - len(samples) % chunk_frames
    return list(samples[:aligned_length].reshape(-1, chunk_frames, *samples.shape[1:]))


def time_stream(
    recognizer: Recognizer, chunks: Sequence[NDArray[Any]], sample_rate: int
) -> StreamTiming:
    """Feed `chunks` twice: once to measure CPU time, and once to measure per-call latency."""
    stream = recognizer.stream(sample_rate)
    start_time = time.process_time()
    for chunk in chunks:
        stream.feed(chunk)
    cpu_s = time.process_time() - start_time

    hop_latencies_s = []
    for chunk in chunks:
        start_time = time.perf_counter()
        if stream.feed(chunk):
            hop_latencies_s.append(time.perf_counter() - start_time)
    median_ms, p99_ms = 1000 * np.percentile(hop_latencies_s, [50, 99])
    audio_s = sum(map(len, chunks)) / sample_rate
    return StreamTiming(1000 * cpu_s / audio_s, float(median_ms), float(p99_ms))


def get_peak_memory_mb() -> float | None:
    """Return this process's peak resident set size, or None on an unsupported platform."""
    if sys.platform == "linux":
        # On Linux, getrusage's ru_maxrss is inherited from the parent process.
        status = Path("/proc/self/status").read_text(errors="replace")
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return None
