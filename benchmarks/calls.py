"""Compare a model's segments with the reference turns of real telephone calls, beside Silero VAD.

    python -m benchmarks.calls MODEL DATA_ROOT [--errors]

A turn is found if a segment on its channel overlaps it. A segment is unmatched if it overlaps no
turn. Both detectors use a threshold of 0.5, and the default pause, rounded up to their own hop.
`segments(split_channels=True)` drops crosstalk, so each is scored with and without that rule.

In some calls, one channel's reference times are about 2 s late. The second table shifts each
channel's turns to where its energy is, without using either detector.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.measurement import print_table
from edgeser import Recognizer
from edgeser.audio import read_channel_blocks
from edgeser.contract import SAMPLE_RATE, SPEECH_THRESHOLD
from edgeser.crosstalk import CrosstalkDetector
from edgeser.segments import DEFAULT_PAUSE_S
from edgeser.summary import count_pause_hops

SILERO_HOP_SAMPLES = 512
SILERO_MIN_SEGMENT_S = 0.25  # The default of its get_speech_timestamps.
FRAMES_PER_S = 50
MAX_SHIFT_S = 5


def read_turns(path):
    """Return the (start_s, end_s) pairs for each (file name, channel)."""
    turns = defaultdict(list)
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            turns[row["file"], int(row["channel"])].append((float(row["start"]), float(row["end"])))
    return turns


def group_speech_hops(is_speech, hop_s):
    """Return the (start_s, end_s) pairs of speech hops that no pause separates."""
    indices = np.flatnonzero(is_speech)
    is_gap = np.diff(indices) > count_pause_hops(DEFAULT_PAUSE_S, hop_s)
    groups = np.split(indices, np.flatnonzero(is_gap) + 1)
    return [(group[0] * hop_s, (group[-1] + 1) * hop_s) for group in groups if len(group)]


def compute_overlaps(turns, segments):
    """Return the seconds [turns, segments] that each pair shares."""
    turns, segments = np.reshape(turns, (-1, 1, 2)), np.reshape(segments, (1, -1, 2))
    starts, ends = np.maximum(turns, segments)[..., 0], np.minimum(turns, segments)[..., 1]
    return np.maximum(ends - starts, 0)


def align_turns(turns, samples):
    """Shift `turns` together, to cover the most frames within 20 dB of the channel's speech."""
    frame_samples = SAMPLE_RATE // FRAMES_PER_S
    power = (
        samples[: len(samples) // frame_samples * frame_samples].reshape(-1, frame_samples).var(1)
    )
    active_count = np.cumsum(power > np.percentile(power, 98) / 100)
    shifts = np.arange(-MAX_SHIFT_S * FRAMES_PER_S, MAX_SHIFT_S * FRAMES_PER_S + 1)
    bounds = np.round(np.reshape(turns, (-1, 2)) * FRAMES_PER_S).astype(int)
    counts = np.diff(active_count.take(bounds + shifts[:, None, None], mode="clip")).sum((1, 2))
    return (np.reshape(turns, (-1, 2)) + shifts[counts.argmax()] / FRAMES_PER_S).tolist()


def detect_segments(recognizer, run_silero, channels):
    """Yield (detector name, channel, its (start_s, end_s) pairs) for `channels` [2, samples]."""
    crosstalk = CrosstalkDetector(len(channels))
    crosstalk.add_samples(channels)
    split_segments = list(recognizer.segments(channels, SAMPLE_RATE, split_channels=True))
    for channel, samples in enumerate(channels):
        hops = np.pad(samples, (0, -len(samples) % SILERO_HOP_SAMPLES))
        scores = np.ravel(run_silero(hops.reshape(-1, SILERO_HOP_SAMPLES)))
        spans = group_speech_hops(scores > SPEECH_THRESHOLD, SILERO_HOP_SAMPLES / SAMPLE_RATE)
        long_spans = [span for span in spans if span[1] - span[0] >= SILERO_MIN_SEGMENT_S]
        for name, segments in {
            "split_channels": [segment for segment in split_segments if segment.channel == channel],
            "each channel alone": recognizer.segments(samples, SAMPLE_RATE),
        }.items():
            model_spans = [(segment.start_s, segment.end_s) for segment in segments]
            yield f"{recognizer.path.stem}, {name}", channel, model_spans
        yield "Silero VAD", channel, spans
        long_name = f"Silero VAD, minimum of {SILERO_MIN_SEGMENT_S} s"
        yield long_name, channel, long_spans
        kept_spans = [span for span in long_spans if not crosstalk.is_crosstalk(channel, *span)]
        yield f"{long_name}, crosstalk dropped", channel, kept_spans


def score_detector(turns, segments):
    """Return the detector's table cells, and (kind, file, channel, start_s, end_s) per error."""
    coverage, is_unmatched, errors = [], [], []
    for key, spans in segments.items():
        overlaps = compute_overlaps(turns[key], spans)
        for (start_s, end_s), overlap_s in zip(turns[key], overlaps.sum(1), strict=True):
            coverage.append(overlap_s / (end_s - start_s))
            if not overlap_s:
                errors.append(["missed turn", *key, start_s, end_s])
        for span, overlap_s in zip(spans, overlaps.sum(0), strict=True):
            is_unmatched.append(not overlap_s)
            if not overlap_s:
                errors.append(["unmatched segment", *key, *span])
    coverage = np.array(coverage)
    masks = coverage > 0, coverage >= 0.5, is_unmatched
    return [
        f"{100 * np.mean(mask):.1f} % ({np.sum(mask)} of {len(mask)})" for mask in masks
    ], errors


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("data_root", metavar="DATA_ROOT", type=Path)
    parser.add_argument("--errors", action="store_true", help="list the errors after alignment")
    args = parser.parse_args()
    directory = args.data_root / "calls"
    turns = read_turns(directory / "turns.csv")
    file_names = sorted({file_name for file_name, _ in turns})
    recognizer, run_silero = Recognizer(args.model), peers.create_silero_vad()
    detections, aligned_turns = defaultdict(dict), {}
    for file_name in file_names:
        channels = np.concatenate(list(read_channel_blocks(directory / file_name))).T
        for name, channel, spans in detect_segments(recognizer, run_silero, channels):
            detections[name][file_name, channel] = spans
        for channel, samples in enumerate(channels):
            aligned_turns[file_name, channel] = align_turns(turns[file_name, channel], samples)
    for title, reference in {"as given": turns, "aligned by energy": aligned_turns}.items():
        scores = {name: score_detector(reference, spans) for name, spans in detections.items()}
        print_table(
            f"{len(file_names)} calls, reference times {title}",
            ["Detector", "Turns found", "Turns at least half covered", "Unmatched segments"],
            [[name, *cells] for name, (cells, _) in scores.items()],
        )
    for name, (_, errors) in scores.items() if args.errors else ():
        print_table(f"Errors of {name}", ["Error", "File", "Channel", "Start, s", "End, s"], errors)


if __name__ == "__main__":
    main()
