"""The firmware example on an emulated Cortex-M4F, and the C in the microcontroller guide."""

import re
import shutil

import pytest

from benchmarks import cortex_m
from edgeser import Recognizer
from edgeser.model import find_model
from edgeser.samples import convert_to_float32
from edgeser.timing import read_sample_pcm

GUIDE_MAIN = """#include <stdio.h>
int main(void) {
    static float audio[EDGESER_HOP_SAMPLES];
    while (fread(audio, sizeof audio, 1, stdin)) {
        const char *label = classify_hop(audio);
        puts(label ? label : "None");
    }
}
"""


@pytest.mark.parametrize(
    ("name", "limits"),
    [
        # A classic ESP32 allows 160 kB of static data.
        ("default", {"flash_bytes": 800e3, "static_bytes": 160e3}),
        (
            "tiny",
            {
                "flash_bytes": 200e3,
                "ram_bytes": 64e3,
                "static_bytes": 48e3,
                "instructions_per_s": 25e6,
            },
        ),
    ],
    ids=["default", "tiny"],
)
def test_firmware_matches_python_within_its_limits(hosts, name, limits):
    model, pcm = find_model(name), read_sample_pcm()
    run = cortex_m.run_firmware(model, pcm)
    assert len(run.utterances) == 3
    assert cortex_m.compute_max_abs_error(run, model, pcm) < 1e-3
    for metric, limit in limits.items():
        assert limit / 10 < getattr(run, metric) <= limit, metric


def test_guide_example_matches_python(hosts, speech_pcm, tmp_path):
    guide = (hosts.ROOT / "firmware_notes/microcontrollers.md").read_text()
    source = hosts.export_source(find_model("default"))
    shutil.copy(source.with_suffix(".h"), tmp_path / "emotion.h")
    (tmp_path / "main.c").write_text(re.search(r"```c\n(.*?)```", guide, re.DOTALL)[1] + GUIDE_MAIN)
    command = ["cc", *hosts.SANITIZER_FLAGS.split(), "main.c", source, "-lm", "-o", "firmware"]
    hosts.run_program(command, directory=tmp_path)
    lines = hosts.run_program(
        [tmp_path / "firmware"], convert_to_float32(speech_pcm).tobytes()
    ).splitlines()
    assert lines == [str(hop.top) for hop in Recognizer().stream(16000).feed(speech_pcm)]
