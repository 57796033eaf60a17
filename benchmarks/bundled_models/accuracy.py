"""Accuracy on CREMA-D, unseen corpora and ordinary speech."""

from functools import partial

import numpy as np

from edgeser.audio import find_audio_files
from edgeser.contract import SAMPLE_RATE
from edgeser_training.data.manifest import Clip, Manifest
from edgeser_training.evaluation.running import run_stress_conditions
from edgeser_training.evaluation.scores import (
    compute_baselines,
    compute_breakdowns,
    score,
)
from edgeser_training.evaluation.stress import create_stress_conditions

TRUNCATION_DURATIONS_S = (0.5, 1.0, 2.0)


def measure_crema_d(context):
    predictions = context.predict_corpus("crema-d")
    scores = score(predictions)
    results = {
        "clips": scores.clips,
        "AR-F1": scores.values["AR/macro_f1"],
        **{
            f"floor: {name}": baseline["AR/macro_f1"]
            for name, baseline in compute_baselines(predictions).items()
        },
        "macro-F1 of the top class, on PR": scores.values["PR/macro_f1"],
        "calibration error": scores.values["calibration_error"],
        "KL divergence": scores.values["kld"],
    }
    for grouping, scores_by_group in compute_breakdowns(predictions).items():
        for group, group_scores in scores_by_group.items():
            name = f"AR-F1, {grouping} {group} ({group_scores.speakers} speakers)"
            results[name] = group_scores.values["AR/macro_f1"]
    return results


def measure_unseen_corpora(context):
    results = {}
    for corpus in context.unseen_corpora:
        predictions = context.predict_corpus(corpus)
        scores = score(predictions)
        results[f"{corpus} clips"] = scores.clips
        results[f"{corpus} macro-F1"] = scores.values["PR/macro_f1"]
        results[f"{corpus} calibration error"] = scores.values["calibration_error"]
        results[f"{corpus} UAR"] = scores.values["PR/uar"]
        for sex, group_scores in compute_breakdowns(predictions).get("sex", {}).items():
            results[f"{corpus} macro-F1, {sex}"] = group_scores.values["PR/macro_f1"]
        for label in predictions.labels:
            if label in predictions.data.labels:
                results[f"{corpus} F1, {label}"] = scores.values[f"PR/f1/{label}"]
    return results


def measure_stress_conditions(context):
    predictions = context.predict_corpus("crema-d")
    conditions = create_stress_conditions(
        context.get_directory("noise"), context.get_directory("rooms"), gains_db=[-24]
    )
    clean = score(predictions).values["AR/macro_f1"]
    results = {"clean: AR-F1": clean}
    runs = run_stress_conditions(context.recognizer.path, predictions.data, conditions)
    for name, run in runs.items():
        estimates = score(run).values
        results[f"{name}: AR-F1"] = estimates["AR/macro_f1"]
        results[f"{name}: share kept"] = estimates["AR/macro_f1"].value / (clean.value or np.nan)
        results[f"{name}: share with no speech"] = estimates["no_speech"].value
    return results


def measure_utterance_lengths(context):
    """Score the first seconds of each clip's speech. A clip with no speech counts as an error."""
    conditions = {f"{s:g} s": partial(truncate_speech, s) for s in TRUNCATION_DURATIONS_S}
    results = {}
    for corpus in context.unseen_corpora:
        whole = context.predict_corpus(corpus)
        runs = run_stress_conditions(context.recognizer.path, whole.data, conditions)
        for name, run in (runs | {"whole": whole}).items():
            results[f"{corpus} macro-F1, {name}"] = score(run).values["PR/macro_f1"]
    clips = tuple(
        Clip(path, acted="neutral")
        for path in find_audio_files(context.get_directory("librispeech"))
    )
    librispeech = Manifest(context.recognizer.labels, clips)
    first_second = run_stress_conditions(
        context.recognizer.path, librispeech, {"1 s": conditions["1 s"]}
    )["1 s"].probabilities
    is_neutral = first_second.argmax(1) == context.recognizer.labels.index("neutral")
    results["librispeech, 1 s: share with neutral on top"] = float(is_neutral.mean())
    results["librispeech, 1 s: share with another emotion above 0.5"] = float(
        np.mean(~is_neutral & (first_second.max(1) > 0.5))
    )
    return results


def measure_neutral_rate(context):
    is_neutral = [result.top == "neutral" for result in context.predict_directory("librispeech")]
    common_voice = [result.top == "neutral" for result in context.predict_directory("common-voice")]
    return {
        "clips": len(is_neutral),
        "share with neutral on top": float(np.mean(is_neutral)),
        "Common Voice clips": len(common_voice),
        "Common Voice: share with neutral on top": float(np.mean(common_voice)),
    }


def truncate_speech(duration_s, samples, _rng):
    """Start 50 ms before the first 100 ms that are within 15 dB of the loudest, past any click."""
    energy = np.square(samples[: len(samples) // 1600 * 1600]).reshape(-1, 1600).sum(1)
    start = max(1600 * int(np.argmax(energy >= energy.max() * 10**-1.5)) - 800, 0)
    return samples[start : start + round(duration_s * SAMPLE_RATE)]
