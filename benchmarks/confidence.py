"""Measure how well `confidence` predicts accuracy, and an alert on angry segments.

    python -m benchmarks.confidence MODEL DATA_ROOT [--stride N] [--fit]

The alert's threshold is chosen on dev clips, and measured on test clips. With --fit it reads only
dev clips, and prints the constants for `edgeser.result.estimate_confidence`.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from benchmarks.joined_clips import find_speech_span
from benchmarks.measurement import print_table
from edgeser import Recognizer
from edgeser.audio import find_audio_files, read_audio
from edgeser.contract import SAMPLE_RATE
from edgeser_training.bundle.split import create_bundle_split
from edgeser_training.data.corpora import read_corpus
from edgeser_training.inference.batch import map_files_or_raise

TEST_CORPORA = ("ravdess", "emovo")
UNSEEN_DEV_CORPUS = "resd"
ORDINARY_SPEECH = ("librispeech", "common-voice")
DURATIONS_S = (0.5, 1.0, 2.0, None)  # None is the whole clip.
COVERAGES = (1.0, 0.75, 0.5, 0.25, 0.1)
ALERT_LABEL = "anger"
ALERT_THRESHOLDS = np.arange(30, 100, 5) / 100
MAX_DEV_ALERT_FRACTION = 0.01


def predict_lengths(recognizer, clip):
    """Return (is correct, top probability, speech_s, confidence) for each of `DURATIONS_S`."""
    samples = read_audio(clip.audio)
    start = find_speech_span(samples)[0]
    parts = [
        samples[start : start + round(duration_s * SAMPLE_RATE)] if duration_s else samples
        for duration_s in DURATIONS_S
    ]
    results = map(partial(recognizer.predict, sample_rate=SAMPLE_RATE), parts)
    return [
        (
            result.top == clip.acted,
            result.probabilities.get(result.top, 0),
            result.speech_s,
            result.confidence,
        )
        for result in results
    ]


def predict_corpus(recognizer, clips, name):
    """Return the four values of `predict_lengths`, as [4, durations, clips]."""
    return np.array(map_files_or_raise(predict_lengths, recognizer, clips, name), float).T


def compute_alert_scores(recognizer, path):
    """Return the duration of the file, and each segment's confidence if it is angry, or else 0."""
    samples = read_audio(path)
    segments = recognizer.segments(samples, SAMPLE_RATE)
    scores = [segment.confidence * (segment.top == ALERT_LABEL) for segment in segments]
    return len(samples) / SAMPLE_RATE, scores


def score_alerts(recognizer, paths, name):
    """Return the total hours, the scores of all segments, and the highest score of each file."""
    durations_s, scores = zip(
        *map_files_or_raise(compute_alert_scores, recognizer, paths, name), strict=True
    )
    file_scores = [max(segment_scores, default=0) for segment_scores in scores]
    return sum(durations_s) / 3600, np.concatenate(scores), np.array(file_scores)


def fit_constants(recognizer, dev_clips):
    """Minimise the log loss of the confidence, with equal weight for each corpus of acted speech.

    `CONFIDENCE_HALF_S` is fitted on the corpus that no model is trained on, and then
    `CONFIDENCE_SCALE` on all of them.
    """
    corpora = {}
    for name in sorted({clip.corpus for clip in dev_clips if clip.acted != "neutral"}):
        clips = [clip for clip in dev_clips if clip.corpus == name]
        corpora[name] = predict_corpus(recognizer, clips, name)
    chance = 1 / len(recognizer.labels)

    def compute_loss(constants, names):
        scale, half_s = constants
        losses = []
        for name in names:
            is_correct, probability, speech_s, _ = corpora[name][:, corpora[name][2] > 0]
            confidence = chance + (probability - chance) * scale * speech_s / (speech_s + half_s)
            losses.append(-np.log(np.where(is_correct, confidence, 1 - confidence)).mean())
        return np.mean(losses)

    unseen_fit = minimize(compute_loss, [0.9, 0.2], ([UNSEEN_DEV_CORPUS],), bounds=[(0, 1), (0, 9)])
    half_s = unseen_fit.x[1]
    scale = minimize(lambda x: compute_loss([*x, half_s], corpora), [0.9], bounds=[(0, 1)]).x[0]
    print_table("Fitted constants", ["CONFIDENCE_SCALE", "CONFIDENCE_HALF_S"], [[scale, half_s]])
    print_calibration(corpora)


def print_calibration(corpora):
    rows = []
    for name, predictions in corpora.items():
        for duration_s, values in zip(DURATIONS_S, predictions.swapaxes(0, 1), strict=True):
            is_correct, probability, _, confidence = values[:, values[2] > 0].mean(1).tolist()
            length = f"{duration_s:g} s" if duration_s else "whole"
            rows.append([name, length, probability, confidence, is_correct])
    header = ["Corpus", "Length", "Mean top probability", "Mean confidence", "Accuracy"]
    print_table("Clips with detected speech, by length", header, rows)


def print_coverage(corpora):
    rows = []
    for name, predictions in corpora.items():
        is_correct, _, _, confidence = predictions[:, DURATIONS_S.index(None)]
        order = np.argsort(-confidence)
        for coverage in COVERAGES:
            kept = order[: max(1, round(coverage * len(order)))]
            values = confidence[kept].min(), confidence[kept].mean(), is_correct[kept].mean()
            rows.append([name, f"{coverage:.0%}", len(kept), *values])
    header = ["Corpus", "Coverage", "Clips", "Minimum confidence", "Mean confidence", "Accuracy"]
    print_table("Accuracy of the most confident whole clips", header, rows)


def print_alert(recognizer, dev_clips, test_clips, ordinary_paths):
    """Choose the lowest threshold that at most 1 % of the dev clips of other emotions reach."""
    negative_paths = [clip.audio for clip in dev_clips if clip.acted != ALERT_LABEL]
    dev_scores = score_alerts(recognizer, negative_paths, "dev")[2]
    threshold = next(
        (t for t in ALERT_THRESHOLDS if np.mean(dev_scores >= t) <= MAX_DEV_ALERT_FRACTION), 1.0
    )
    rows = []
    for name, clips in test_clips.items():
        has_alert = score_alerts(recognizer, [clip.audio for clip in clips], name)[2] >= threshold
        is_angry = np.array([clip.acted == ALERT_LABEL for clip in clips])
        for metric, mask in {"recall": is_angry, "alerts on other emotions": ~is_angry}.items():
            fraction = f"{100 * has_alert[mask].mean():.1f} %"
            rows.append([f"{name}: {metric}", fraction, f"{has_alert[mask].sum()} of {mask.sum()}"])
    for name, paths in ordinary_paths.items():
        hours, scores, _ = score_alerts(recognizer, paths, name)
        count = int(np.sum(scores >= threshold))
        counts = f"{count} in {60 * hours:.0f} min"
        rows.append([f"{name}: false alarms per hour", count / hours, counts])
    title = f"Alert on segments with top == {ALERT_LABEL!r} and confidence >= {threshold:.2f}"
    print_table(title, ["Metric", "Value", "Count"], rows)


def select_clips(manifest, labels, stride):
    """Return a seeded sample of one in `stride` of the clips whose acted label is in `labels`."""
    clips = [clip for clip in manifest.clips if clip.acted in labels]
    return [clips[index] for index in np.random.default_rng(0).permutation(len(clips))[::stride]]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("data_root", metavar="DATA_ROOT", type=Path)
    parser.add_argument("--stride", type=int, default=1, help="use one clip in this many")
    parser.add_argument("--fit", action="store_true", help="fit the constants on dev clips")
    args = parser.parse_args()
    recognizer, data_root = Recognizer(args.model), args.data_root
    dev_clips = select_clips(create_bundle_split(data_root).dev, recognizer.labels, args.stride)
    if args.fit:
        fit_constants(recognizer, dev_clips)
        return
    test_clips = {
        name: select_clips(read_corpus(name, data_root / name), recognizer.labels, args.stride)
        for name in TEST_CORPORA
    }
    corpora = {name: predict_corpus(recognizer, clips, name) for name, clips in test_clips.items()}
    print_coverage(corpora)
    print_calibration(corpora)
    ordinary_paths = {
        name: find_audio_files(data_root / name / "test")[:: args.stride]
        for name in ORDINARY_SPEECH
    }
    print_alert(recognizer, dev_clips, test_clips, ordinary_paths)


if __name__ == "__main__":
    main()
