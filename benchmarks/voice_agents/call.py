"""What the simulated Pipecat and LiveKit calls share: their audio, pacing and observations."""

import asyncio
import time
from functools import cache

import numpy as np
import soxr

from edgeser.audio import SAMPLE, read_audio
from edgeser.contract import SAMPLE_RATE

TIMEOUT_S = 30
_SAMPLE_CUTS_S = (1.76, 4.1)  # The middle of each pause in the sample.


@cache
def read_sentences(sample_rate):
    """Return the sample's three sentences as int16 arrays, with the silence around them."""
    samples = soxr.resample(read_audio(SAMPLE), SAMPLE_RATE, sample_rate)
    pcm = np.round(samples * 32768).clip(-32768, 32767).astype(np.int16)
    return np.split(pcm, [round(cut_s * sample_rate) for cut_s in _SAMPLE_CUTS_S])


async def wait_until(condition):
    async with asyncio.timeout(TIMEOUT_S):
        while not condition():
            await asyncio.sleep(0.005)


class Call:
    """A session whose user speaks recorded audio. Without a recognizer, it has no plug-in.

    The STT stand-in transcribes the Nth sentence of the call as "Sentence N.". Subclasses are
    asynchronous context managers.
    """

    sample_rate: int
    frame_s: float

    def __init__(self, recognizer, *, is_real_time=False, **plugin_options):
        self.recognizer = recognizer
        self.plugin_options = {"timeout_s": TIMEOUT_S} | plugin_options
        self.is_real_time = is_real_time
        self.sentence_count = 0
        self.results = []
        self.delays_s = []  # From the end of each turn to its result.
        self.prompts = []  # The user messages of each LLM request.
        self.errors = []

    async def speak_turn(self, *sentences):
        """Speak `sentences` as one turn, and wait for the LLM request."""
        prompt_count = len(self.prompts)
        await self.start_turn()
        for sentence in sentences:
            await self.speak_sentence(sentence)
        await self.end_turn()
        await wait_until(lambda: len(self.prompts) > prompt_count)

    async def send_audio(self, samples):
        frame_samples, start_time = round(self.frame_s * self.sample_rate), time.monotonic()
        for start in range(0, len(samples), frame_samples):
            if self.is_real_time:
                await asyncio.sleep(start_time + start / self.sample_rate - time.monotonic())
            await self.send_frame(samples[start : start + frame_samples].tobytes())
