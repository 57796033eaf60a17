"""Speech detection on noise, music and single words."""

import numpy as np

from benchmarks import joined_clips
from benchmarks.bundled_models.accuracy import truncate_speech
from edgeser.audio import find_audio_files, read_audio
from edgeser.contract import SAMPLE_RATE
from edgeser_training.inference.batch import map_files_or_raise

VOCAL_NOISE_CATEGORIES = ("baby_cry", "person_sneeze")


def measure_vad(context):
    noise_paths = find_audio_files(context.get_directory("noise"))
    paths = noise_paths + find_audio_files(context.get_directory("music"))
    is_noise = np.arange(len(paths)) < len(noise_paths)
    hop_counts = np.array(
        map_files_or_raise(_count_speech_hops, context.recognizer, paths, "Noise")
    )
    categories = np.array([path.parent.name for path in paths])
    noise_masks = {
        "noise and music": np.ones(len(paths), bool),
        "music": ~is_noise,
        "all noise": is_noise,
        "noise but human sounds": is_noise & ~np.isin(categories, VOCAL_NOISE_CATEGORIES),
        **{category: categories == category for category in VOCAL_NOISE_CATEGORIES},
    }
    detections = {
        corpus: context.predict_corpus(corpus).probabilities.any(1)
        for corpus in ["crema-d", *context.unseen_corpora]
    }
    detections["librispeech"] = [
        result.speech for result in context.predict_directory("librispeech")
    ]
    detections["all speech"] = np.concatenate(list(detections.values()))
    return {
        **{
            f"share of hops called speech, {name}": float(np.divide(*hop_counts[mask].sum(0)))
            for name, mask in noise_masks.items()
        },
        **{
            f"share of clips found, {name}": float(np.mean(is_detected))
            for name, is_detected in detections.items()
        },
    }


def measure_single_words(context):
    paths = find_audio_files(context.get_directory("digits"))
    detections = np.array(map_files_or_raise(_detect_word, context.recognizer, paths, "Words"))
    clips = context.predict_corpus("crema-d").data.clips[::5]
    onsets = map_files_or_raise(_detect_onset, context.recognizer, clips, "Sentence onsets")
    results = dict(zip(("tightly cut", "inside silence"), detections.mean(0).tolist(), strict=True))
    return results | {"the first 0.4 s of CREMA-D sentences": float(np.mean(onsets))}


def measure_long_noise(context):
    """Concatenate each kind of sound into one recording, and count its speech hops and segments."""
    results, recognizer = {}, context.recognizer
    for name in ("noise", "music"):
        paths = find_audio_files(context.get_directory(name))
        audio = np.concatenate([read_audio(path) for path in paths])
        is_speech = [hop.speech for hop in recognizer.timeline(audio, SAMPLE_RATE)]
        results[f"{name}: hops"], results[f"{name}: speech hops"] = len(is_speech), sum(is_speech)
        results[f"{name}: segments"] = len(list(recognizer.segments(audio, SAMPLE_RATE)))
    return results


def _count_speech_hops(recognizer, path):
    """Return (speech hop count, total hop count)."""
    is_speech = [hop.speech for hop in recognizer.timeline(path)]
    return sum(is_speech), len(is_speech)


def _detect_word(recognizer, path):
    samples = read_audio(path)
    variants = (
        samples[slice(*joined_clips.find_speech_span(samples))],
        np.pad(samples, SAMPLE_RATE),
    )
    return [recognizer.predict(variant, SAMPLE_RATE).speech for variant in variants]


def _detect_onset(recognizer, clip):
    return recognizer.predict(
        truncate_speech(0.4, read_audio(clip.audio), None), SAMPLE_RATE
    ).speech
