"""Regenerate docs/calls.png and the sample output in docs/calls.md.

    python -m docs.make_calls_example DATA_ROOT

The call is assembled from two actors' CREMA-D sentences (Cao et al. 2014), one on each channel.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

from docs.make_sample_output import run_console_blocks
from edgeser.audio import read_audio
from edgeser.contract import SAMPLE_RATE

PAGE = Path(__file__).with_name("calls.md")
ACTORS = ("1001", "1002")
CLIP_NAMES = (
    *("IOM_NEU_XX", "TAI_NEU_XX", "DFA_ANG_XX", "ITH_FEA_XX"),
    *("IWL_ANG_XX", "ITS_SAD_XX", "WSI_NEU_XX", "IEO_HAP_HI"),
)


def write_call(data_root, path):
    turns = []
    for index, name in enumerate(CLIP_NAMES):
        channel = index % len(ACTORS)
        clip = read_audio(next((data_root / "crema-d").rglob(f"{ACTORS[channel]}_{name}.*")))
        turns.append(np.outer(clip, np.eye(len(ACTORS))[channel]))
    soundfile.write(path, np.concatenate(turns), SAMPLE_RATE)


with tempfile.TemporaryDirectory() as directory:
    write_call(Path(sys.argv[1]), Path(directory, "call.wav"))
    page = run_console_blocks(PAGE.read_text(encoding="utf-8"), Path(directory))
    PAGE.write_text(page, encoding="utf-8")
    shutil.copy(Path(directory, "call.png"), PAGE.with_suffix(".png"))
