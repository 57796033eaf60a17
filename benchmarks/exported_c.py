"""Compare the CPU time of exported C and onnxruntime: python -m benchmarks.exported_c

Both run in the C library, on one thread. Keep the machine otherwise idle.
"""

import argparse
import sys

import numpy as np

from benchmarks import native_hosts as hosts
from benchmarks.measurement import describe_machine
from edgeser.contract import SAMPLE_RATE
from edgeser.model import find_model
from edgeser.timing import read_sample_pcm

_AUDIO_S = 60
_REPEAT_COUNT = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["default", "tiny"], help="names or paths")
    args = parser.parse_args()
    if not hosts.IS_INSTALLED:
        sys.exit(hosts.NOT_INSTALLED_MESSAGE)
    pcm = np.resize(read_sample_pcm(), _AUDIO_S * SAMPLE_RATE)
    print(f"CPU per second of audio, best of {_REPEAT_COUNT}, on {describe_machine()}.\n")
    print("| Model | Exported C | onnxruntime | Ratio |\n| --- | --- | --- | --- |")
    for name in args.models:
        model = find_model(name)
        program = hosts.build_exported_library(model) / "edgeser-time"
        runs = [
            (hosts.time_host([program], pcm), hosts.time_c_host(model, pcm))
            for _ in range(_REPEAT_COUNT)
        ]
        exported_ms, runtime_ms = np.min([[m["cpu_ms_per_s"] for m in run] for run in runs], 0)
        ratio = exported_ms / runtime_ms
        print(f"| {name} | {exported_ms:.2f} ms | {runtime_ms:.2f} ms | {ratio:.1f} |")


if __name__ == "__main__":
    main()
