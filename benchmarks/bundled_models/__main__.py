"""Measure a model file on speakers, rooms and noises that no bundled model is trained on.

    python -m benchmarks.bundled_models MODEL DATA_ROOT [--only SECTION...] [--dev] [--json FILE]

It prints Markdown. With --dev it reads no test data, so it may be used to tune settings.
"""

import argparse
import json
from pathlib import Path

from benchmarks.bundled_models import accuracy, detection, stability
from benchmarks.bundled_models.context import BenchmarkContext
from benchmarks.measurement import print_table
from edgeser import EdgeserError
from edgeser.atomic import write_atomically
from edgeser_training.evaluation.report import convert_to_json_value
from edgeser_training.evaluation.scores import (
    Estimate,
)
from edgeser_training.evaluation.tables import format_estimate

# The section names, and the keys that each function returns, are keys of the JSON output.
SECTIONS = {
    "crema": ("CREMA-D, first fold", accuracy.measure_crema_d),
    "corpora": ("Unseen corpora: the top shared class", accuracy.measure_unseen_corpora),
    "stresses": ("CREMA-D under stress conditions", accuracy.measure_stress_conditions),
    "gate": ("Voice activity detection", detection.measure_vad),
    "ordinary": ("Read speech: LibriSpeech and Common Voice", accuracy.measure_neutral_rate),
    "silence": (
        "Every fifth CREMA-D clip, after up to 2 s of silence",
        stability.measure_padding_sensitivity,
    ),
    "words": ("Single words detected", detection.measure_single_words),
    "long-noise": ("All noise, and all music, as one stream", detection.measure_long_noise),
    "lengths": ("Unseen corpora by utterance length", accuracy.measure_utterance_lengths),
    "carry-over": (
        "Every fifth CREMA-D clip, after another speaker's",
        stability.measure_carry_over,
    ),
    "changes": ("Emotion changes in concatenated CREMA-D clips", stability.measure_change_latency),
    "hour": ("An hour of concatenated CREMA-D clips", stability.measure_hour_drift),
}


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", metavar="MODEL", help="a bundled model's name, or an .onnx file")
    parser.add_argument("data_root", metavar="DATA_ROOT", type=Path)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--dev", action="store_true", help="use dev and training data only")
    parser.add_argument("--json", type=Path, metavar="FILE", help="default: build/MODEL-test.json")
    args = parser.parse_args(argv)
    context = BenchmarkContext(args.model, args.data_root, args.dev)
    model_path, split_name = context.recognizer.path, "dev" if args.dev else "test"
    output_path = args.json or Path("build", f"{model_path.stem}-{split_name}.json")
    record = {"model": model_path.name, "bytes": model_path.stat().st_size, "material": split_name}
    print(f"## {model_path.name}, {record['bytes']:,} bytes, on {split_name} data")
    if args.dev:
        print("\nThe noise, rooms and LibriSpeech clips here are training data.")
    for section in args.only:
        title, measure_section = SECTIONS[section]
        record[section] = results = measure_section(context)
        if results:
            rows = [[name, *_format_cells(value)] for name, value in results.items()]
            print_table(title, ["Metric", "Value", "95 % interval"], rows)
        with write_atomically(output_path) as temporary_path:
            temporary_path.write_text(json.dumps(convert_to_json_value(record), indent=1))


def _format_cells(value):
    if isinstance(value, int):
        return [f"{value:,}", ""]
    return format_estimate(value if isinstance(value, Estimate) else Estimate(value))


if __name__ == "__main__":
    try:
        main()
    except EdgeserError as error:
        raise SystemExit(str(error)) from None
