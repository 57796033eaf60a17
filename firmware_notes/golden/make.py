"""Rewrite the golden vectors for every bundled model: python -m firmware_notes.golden.make"""

import hashlib
import json
import re
import wave
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeser import SAMPLE, Recognizer, Result
from edgeser.atomic import write_atomically
from edgeser.contract import SAMPLE_RATE
from edgeser.model import Model, find_model, list_bundled_models
from edgeser.samples import convert_to_float32
from edgeser.segments import SegmentOptions

GOLDEN_DIRECTORY = Path(__file__).parent
INPUT_PATH = GOLDEN_DIRECTORY / "input.pcm"
FLOAT_TOLERANCE = 1e-3
INT8_TOLERANCE = 2e-2  # A rounding difference in one activation propagates to later hops.

# Name, options, and the sample counts after which the stream is flushed before the end.
_SEGMENT_CASES: list[tuple[str, SegmentOptions, list[int]]] = [
    ("defaults", SegmentOptions(), []),
    ("long_pause", SegmentOptions(pause_s=3.0), []),
    ("short_segments", SegmentOptions(pause_s=0.1, speech_threshold=0.7, max_segment_s=0.8), []),
    ("flush", SegmentOptions(), [12_345, 43_210]),  # Both are within an utterance and a hop.
]
_THRESHOLD_OFFSETS = (0.0, 0.02, -0.02, 0.05, -0.05, 0.1, -0.1)

Pcm = NDArray[np.int16]


def read_input() -> Pcm:
    """Return the input of the hop vectors: one synthesised sentence between silences."""
    return np.fromfile(INPUT_PATH, "<i2")


def read_segment_input() -> Pcm:
    """Return the input of the segment vectors: the bundled sample, which has three utterances.

    Repeating samples converts it to 16 kHz exactly, in any language and without a resampler.
    """
    with wave.open(str(SAMPLE)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        return np.repeat(samples, SAMPLE_RATE // file.getframerate())


def read_golden_vectors(name: str) -> dict[str, Any]:
    vectors: dict[str, Any] = json.loads((GOLDEN_DIRECTORY / f"{name}.json").read_text())
    return vectors


def get_tolerance(model_path: Path) -> float:
    """Return the tolerance for the model's arithmetic. Weight-only int8 counts as float."""
    return INT8_TOLERANCE if b"QuantizeLinear" in model_path.read_bytes() else FLOAT_TOLERANCE


def compute_golden_vectors(path: Path, pcm: Pcm) -> dict[str, Any]:
    """Return the metadata and raw outputs of the model at `path` for each complete hop of `pcm`."""
    model = Model(path)
    hop_samples, state = model.info.hop_samples, model.create_state()
    waveform = convert_to_float32(pcm[: len(pcm) // hop_samples * hop_samples])
    hops = []
    for audio in waveform.reshape(-1, hop_samples):
        [probabilities], [speech], state = model.run(audio, state)
        rounded = [round(probability, 5) for probability in probabilities]
        hops.append({"speech": round(speech, 5), "probabilities": rounded})
    return {
        "model_sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        "labels": list(model.info.labels),
        "hop_samples": hop_samples,
        "state_size": model.state_size,
        "utterance_threshold": model.info.utterance_threshold,
        "tolerance": get_tolerance(path),
        "hops": hops,
    }


def compute_segments(
    recognizer: Recognizer, pcm: Pcm, options: SegmentOptions, flush_samples: Sequence[int]
) -> list[Result]:
    """Return the segments of `pcm`, with a flush after each sample count in `flush_samples`."""
    stream = recognizer.stream(SAMPLE_RATE, unit="segment", **asdict(options))
    results = []
    for start, end in zip([0, *flush_samples], flush_samples, strict=False):
        results += stream.feed(pcm[start:end]) + stream.flush()
    return results


def convert_to_vector(segment: Result) -> dict[str, Any]:
    return {
        "start_s": segment.start_s,
        "end_s": segment.end_s,
        "speech_s": segment.speech_s,
        "confidence": round(segment.confidence, 5),
        "probabilities": [round(value, 5) for value in segment.probabilities.values()],
    }


def _compute_segment_case(
    recognizer: Recognizer, name: str, options: SegmentOptions, early_flush_samples: list[int]
) -> dict[str, Any]:
    """Return a case whose speech_threshold is moved, if necessary, away from any marginal hop."""
    pcm, tolerance = read_segment_input(), get_tolerance(recognizer.path)
    flush_samples = [*early_flush_samples, len(pcm)]

    def compute_vectors(threshold: float) -> list[dict[str, Any]]:
        variant = replace(options, speech_threshold=threshold)
        return [*map(convert_to_vector, compute_segments(recognizer, pcm, variant, flush_samples))]

    for offset in _THRESHOLD_OFFSETS:
        threshold = round(options.speech_threshold + offset, 2)
        vectors = compute_vectors(threshold - tolerance)
        if vectors and vectors == compute_vectors(threshold + tolerance):
            return {
                "name": name,
                "options": asdict(replace(options, speech_threshold=threshold)),
                "flush_samples": flush_samples,
                "segments": vectors,
            }
    raise ValueError(f"{recognizer.path}: no speech_threshold gives stable segments in {name}")


def main() -> None:
    for name in list_bundled_models():
        recognizer = Recognizer(name)
        vectors = compute_golden_vectors(find_model(name), read_input())
        vectors["segment_cases"] = [
            _compute_segment_case(recognizer, *case) for case in _SEGMENT_CASES
        ]
        # One hop, case or segment per line.
        text = re.sub(r' ?(\{"(speech|name|start_s)")', r"\n\1", json.dumps(vectors))
        with write_atomically(GOLDEN_DIRECTORY / f"{name}.json") as temporary_path:
            temporary_path.write_text(text + "\n")
        print(f"wrote {name}.json")


if __name__ == "__main__":
    main()
