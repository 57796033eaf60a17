"""Rebuild edgeser/sample.wav from CREMA-D: python docs/make_sample.py CREMA_D_DIRECTORY

edgeser/sample.md has the credit and the licence. The output is 16-bit PCM, so that the standard
library's `wave` reads it, at 8 kHz, so that it is smaller than 100 kB.
"""

import argparse
import wave
from pathlib import Path

import numpy as np
import soxr
from numpy.typing import NDArray

from edgeser.atomic import write_atomically
from edgeser.audio import SAMPLE, find_audio_files, read_audio
from edgeser.contract import SAMPLE_RATE

# File stem -> the start and end of its speech, in seconds. The actors are test speakers of fold 1.
SPEECH_INTERVALS_S = {
    "1016_DFA_ANG_XX": (0.34, 1.36),
    "1001_TIE_NEU_XX": (0.38, 1.48),
    "1010_ITS_HAP_XX": (0.20, 1.58),
}
OUTPUT_SAMPLE_RATE = 8_000
PAUSE_S = 1.24
MARGIN_S = 0.12  # The recording's background on each side of the speech; it is part of the pause.
FADE_S = 0.1
GAIN = 0.7  # Resampling takes the loudest excerpt above full scale.


def read_excerpt(path: Path, start_s: float, end_s: float) -> NDArray[np.float32]:
    """Return the interval of `path` with its margins, faded in and out."""
    start, end = (round(SAMPLE_RATE * time_s) for time_s in (start_s - MARGIN_S, end_s + MARGIN_S))
    excerpt = soxr.resample(read_audio(path)[start:end], SAMPLE_RATE, OUTPUT_SAMPLE_RATE)
    fade_in = np.minimum(np.arange(len(excerpt)) / (FADE_S * OUTPUT_SAMPLE_RATE), 1)
    return np.asarray(excerpt * fade_in * fade_in[::-1], np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the directory that contains AudioWAV/")
    audio_directory = parser.parse_args().directory / "AudioWAV"
    paths = {path.stem: path for path in find_audio_files(audio_directory)}
    if missing_stems := sorted(SPEECH_INTERVALS_S.keys() - paths.keys()):
        parser.error(f"{audio_directory} lacks {', '.join(missing_stems)}")

    silence_samples = round((PAUSE_S - 2 * MARGIN_S) * OUTPUT_SAMPLE_RATE)
    padded_excerpts = [
        np.pad(read_excerpt(paths[stem], *interval_s), (silence_samples, 0))
        for stem, interval_s in SPEECH_INTERVALS_S.items()
    ]
    waveform = np.concatenate(padded_excerpts)[silence_samples:]
    pcm = np.round(GAIN * waveform * 2**15).astype("<i2")
    with write_atomically(SAMPLE) as temporary_path, wave.open(str(temporary_path), "wb") as file:
        file.setparams((1, 2, OUTPUT_SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())


if __name__ == "__main__":
    main()
