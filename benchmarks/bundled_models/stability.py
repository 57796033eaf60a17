"""The dependence of a result on the audio before it."""

import numpy as np

from benchmarks import joined_clips
from edgeser.audio import read_audio
from edgeser.contract import SAMPLE_RATE
from edgeser_training.evaluation.running import run_stress_conditions
from edgeser_training.inference.batch import map_files_or_raise

MAX_SILENCE_S = 2.0


def measure_carry_over(context):
    """Compare each clip's result alone with its result directly after another speaker's clip."""
    clips = context.predict_corpus("crema-d").data.clips
    pairs = [
        (clips[(index + len(clips) // 2) % len(clips)], clips[index])
        for index in range(0, len(clips), 5)
    ]
    has_changed = map_files_or_raise(_changes_after_other_clip, context.recognizer, pairs, "Pairs")
    return {"share whose top emotion changes": float(np.mean(has_changed))}


def measure_padding_sensitivity(context):
    predictions = context.predict_corpus("crema-d")
    sample = predictions.subset(np.arange(0, len(predictions.data.clips), 5))
    runs = run_stress_conditions(context.recognizer.path, sample.data, {"padded": _pad_silence})
    padded, original = runs["padded"].probabilities, sample.probabilities
    max_changes = np.abs(padded - original).max(1)
    has_same_top = padded.argmax(1) == original.argmax(1)
    top_margins = np.diff(np.sort(original, 1)[:, -2:])[:, 0]
    return {
        "median of a clip's largest change": float(np.median(max_changes)),
        "95th percentile of it": float(np.quantile(max_changes, 0.95)),
        "share with the same top emotion": float(has_same_top.mean()),
        "the same, where it led by 0.1": float(has_same_top[top_margins >= 0.1].mean()),
    }


def measure_change_latency(context):
    return {
        f"{condition}: {name}": value
        for condition, keep_pauses in (("as recorded", True), ("with no pauses", False))
        for name, value in joined_clips.measure_emotion_changes(
            context.recognizer, context.predict_corpus("crema-d"), keep_pauses=keep_pauses
        ).items()
    }


def measure_hour_drift(context):
    return joined_clips.measure_drift(context.recognizer, context.predict_corpus("crema-d"))


def _pad_silence(samples, rng):
    return np.pad(samples, (rng.integers(1, round(MAX_SILENCE_S * SAMPLE_RATE)), 0))


def _changes_after_other_clip(recognizer, pair):
    """The earlier clip is padded to whole hops, so that the later one keeps its alignment."""
    earlier, later = (read_audio(clip.audio) for clip in pair)
    stream = recognizer.stream(SAMPLE_RATE)
    stream.feed(np.pad(earlier, (0, -len(earlier) % recognizer.info.hop_samples)))
    result = joined_clips.summarize_timeline(stream.feed(later) + stream.flush(), recognizer.info)
    return result.top != recognizer.predict(later, SAMPLE_RATE).top
