"""Streaming behaviour on concatenated clips: latency, label switches, and drift over an hour."""

import math
from collections import defaultdict
from functools import partial
from itertools import cycle, groupby, islice, pairwise, permutations

import numpy as np

from edgeser.contract import SAMPLE_RATE
from edgeser.result import make_no_speech_result, make_speech_result
from edgeser.summary import SpeechPool
from edgeser_training.data.audio import read_clip_audio
from edgeser_training.evaluation.alignment import AlignedPredictions
from edgeser_training.evaluation.metrics import ar_f1
from edgeser_training.inference.batch import get_probability_row, map_files_or_raise

CLIPS_PER_EMOTION = 2
MIN_STABLE_S = 0.7
MAX_SHORT_RUN_S = 0.5
TRIM_MARGIN_S = 0.1
DRIFT_STREAM_COUNT = 2
DRIFT_PROBE_S = 60
_ENERGY_FRAME_SAMPLES = SAMPLE_RATE // 50


def measure_emotion_changes(recognizer, clip_predictions, *, keep_pauses):
    """Stream two clips of one emotion, then two of another, for each speaker and emotion pair.

    Only clips that are correct in `clip_predictions` are used, so that this measures latency and
    not accuracy. Without `keep_pauses`, the silence around each clip is trimmed.
    """
    changes = list(_generate_emotion_changes(clip_predictions))
    if not changes:
        return {"changes": 0}
    task = partial(_stream_emotion_change, keep_pauses)
    results = np.array(map_files_or_raise(task, recognizer, changes, "Streaming emotion changes"))
    lags_s, short_run_counts, speech_s, switch_counts, stable_s = results.T
    median_lag_s, p90_lag_s = np.quantile(lags_s, [0.5, 0.9], method="higher").tolist()
    return {
        "changes": len(changes),
        # A percentile is undefined if too many changes are never detected.
        "median lag, s": median_lag_s if median_lag_s < math.inf else math.nan,
        "90th-percentile lag, s": p90_lag_s if p90_lag_s < math.inf else math.nan,
        "share followed within 1.5 s": float(np.mean(lags_s <= 1.5)),
        "share followed within 2.5 s": float(np.mean(lags_s <= 2.5)),
        "share never followed": float(np.mean(np.isinf(lags_s))),
        f"answers lasting under {MAX_SHORT_RUN_S} s, a minute of speech": _compute_rate_per_minute(
            short_run_counts, speech_s
        ),
        "switches a minute of speech, once followed": _compute_rate_per_minute(
            switch_counts, stable_s
        ),
    }


def measure_drift(recognizer, clip_predictions, duration_s=3600):
    """Stream clips for `duration_s`, then stream the first minute's clips again."""
    clips = clip_predictions.data.clips
    indices_by_speaker = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(clips)).tolist():
        indices_by_speaker[clips[index].speaker].append(index)
    order = np.concatenate(list(indices_by_speaker.values()))
    offsets = [number * len(order) // DRIFT_STREAM_COUNT for number in range(DRIFT_STREAM_COUNT)]
    playlists = [
        [(index, clips[index]) for index in np.roll(order, offset).tolist()] for offset in offsets
    ]
    task = partial(_stream_playlist, duration_s)
    streams = map_files_or_raise(task, recognizer, playlists, "Streaming for an hour")
    first, middle, repeated = (
        [row for stream in streams for row in stream[phase]] for phase in range(3)
    )
    counts = clip_predictions.data.with_labels(recognizer.labels).vote_counts()

    def compute_ar_f1(rows):
        indices, probabilities = zip(*rows, strict=True)
        return ar_f1(counts[list(indices)], np.array(probabilities))

    max_changes = [
        np.abs(before - after).max()
        for (_, before), (_, after) in zip(first, repeated, strict=True)
    ]
    return {
        "clips played at both ends": len(first),
        "AR-F1 in the first minute": compute_ar_f1(first),
        "AR-F1 after an hour": compute_ar_f1(repeated),
        "mean of a clip's largest change in probability": float(np.mean(max_changes)),
        "AR-F1 of the whole hour's clips, joined": compute_ar_f1(first + middle),
        "AR-F1 of those clips, each alone": compute_ar_f1(
            [(index, clip_predictions.probabilities[index]) for index, _ in first + middle]
        ),
    }


def find_speech_span(samples):
    """Return the (start, end) sample indices of speech, by energy and so without any model."""
    frame_count = len(samples) // _ENERGY_FRAME_SAMPLES
    frames = samples[: frame_count * _ENERGY_FRAME_SAMPLES].reshape(-1, _ENERGY_FRAME_SAMPLES)
    log_energy = np.log(frames.var(axis=1) + 1e-12)
    noise_floor = np.percentile(log_energy, 10)
    threshold = noise_floor + (log_energy.max() - noise_floor) / 3
    first_frame, last_frame = np.flatnonzero(log_energy >= threshold)[[0, -1]].tolist()
    return first_frame * _ENERGY_FRAME_SAMPLES, (last_frame + 1) * _ENERGY_FRAME_SAMPLES


def measure_lag_and_switch_rate(timeline, onset_s, new_label, hop_s):
    """Return (lag_s, short_run_count, speech_s, switch_count, stable_s).

    The change is detected at the first speech hop from which the top label is `new_label` for
    `MIN_STABLE_S`, or to the end. `lag_s` runs from `onset_s` to the end of that hop, and is
    infinite without one. `switch_count` and `stable_s` cover the speech from that hop on.
    """
    speech_hops = [hop for hop in timeline if hop.speech]
    top_labels = [hop.top for hop in speech_hops]
    speech_s = len(top_labels) * hop_s
    run_durations_s = [len(list(run)) * hop_s for _, run in groupby(top_labels)]
    # The last run is excluded, because the end of the audio truncates it.
    short_run_count = sum(duration_s < MAX_SHORT_RUN_S for duration_s in run_durations_s[:-1])
    stable_hop_count = math.ceil(MIN_STABLE_S / hop_s)
    for index, hop in enumerate(speech_hops):
        remaining_labels = top_labels[index:]
        if hop.end_s > onset_s and set(remaining_labels[:stable_hop_count]) == {new_label}:
            switch_count = sum(before != after for before, after in pairwise(remaining_labels))
            stable_s = len(remaining_labels) * hop_s
            return hop.end_s - onset_s, short_run_count, speech_s, switch_count, stable_s
    return math.inf, short_run_count, speech_s, 0, 0


def _generate_emotion_changes(clip_predictions):
    """Yield (clips, new_label) for each speaker and each ordered pair of labels."""
    aligned = AlignedPredictions.from_predictions(clip_predictions)
    is_correct = (aligned.true_one_hot & aligned.predicted_one_hot).any(1)
    correct = aligned.subset(aligned.get_test_set_mask("PR") & is_correct)
    clips_by_speaker = defaultdict(lambda: defaultdict(list))
    class_indices = correct.true_one_hot.argmax(1)
    for clip_index, class_index in zip(correct.clip_indices, class_indices, strict=True):
        clip = clip_predictions.data.clips[clip_index]
        clips_by_speaker[clip.speaker][aligned.labels[class_index]].append(clip)
    rng = np.random.default_rng(0)
    for clips_by_label in clips_by_speaker.values():
        labels = [name for name, clips in clips_by_label.items() if len(clips) >= CLIPS_PER_EMOTION]
        for old_label, new_label in permutations(labels, 2):
            samples = [
                rng.choice(clips_by_label[label], CLIPS_PER_EMOTION, replace=False)
                for label in (old_label, new_label)
            ]
            yield np.concatenate(samples).tolist(), new_label


def _stream_emotion_change(keep_pauses, recognizer, change):
    clips, new_label = change
    waveforms, onsets, margin = [], [], round(TRIM_MARGIN_S * SAMPLE_RATE)
    for samples in map(read_clip_audio, clips):
        start, end = find_speech_span(samples)
        crop = slice(0, None) if keep_pauses else slice(max(start - margin, 0), end + margin)
        onsets.append(sum(map(len, waveforms)) + start - crop.start)
        waveforms.append(samples[crop])
    timeline = recognizer.timeline(np.concatenate(waveforms), SAMPLE_RATE)
    onset_s = onsets[CLIPS_PER_EMOTION] / SAMPLE_RATE
    return measure_lag_and_switch_rate(timeline, onset_s, new_label, recognizer.info.hop_s)


def _stream_playlist(duration_s, recognizer, playlist):
    """Return (clip index, probabilities) rows for the first minute, the rest, and the repeat."""
    stream, elapsed_s = recognizer.stream(SAMPLE_RATE), 0.0

    def feed_clip(index, clip):
        nonlocal elapsed_s
        samples = read_clip_audio(clip)
        # Padding to whole hops gives a repeated clip the same hop boundaries.
        samples = np.pad(samples, (0, -len(samples) % recognizer.info.hop_samples), "reflect")
        elapsed_s += len(samples) / SAMPLE_RATE
        result = summarize_timeline(stream.feed(samples), recognizer.info)
        return index, get_probability_row(result, len(recognizer.labels))

    first, middle, entries = [], [], cycle(playlist)
    while elapsed_s < duration_s:
        (first if elapsed_s < DRIFT_PROBE_S else middle).append(feed_clip(*next(entries)))
    return first, middle, [feed_clip(*entry) for entry in islice(cycle(playlist), len(first))]


def _compute_rate_per_minute(event_counts, durations_s):
    return float(60 * event_counts.sum() / durations_s.sum()) if durations_s.any() else math.nan


def summarize_timeline(timeline, info):
    """Return the weighted mean of the speech hops in `timeline`, counting every utterance."""
    pool, hops = SpeechPool(info), list(timeline)
    for hop in hops:
        sample_count = round((hop.end_s - hop.start_s) * SAMPLE_RATE)
        pool.add_hop(list(hop.probabilities.values()), float(hop.speech), sample_count)
    start_s, end_s = (hops[0].start_s, hops[-1].end_s) if hops else (0.0, 0.0)
    if not pool.speech_sample_count:
        return make_no_speech_result(start_s, end_s)
    speech_s = pool.speech_sample_count / SAMPLE_RATE
    return make_speech_result(info.labels, pool.compute_mean(), start_s, end_s, speech_s)
