"""The delay and the CPU time that the Pipecat and LiveKit plug-ins add to a call.

    make benchmark-integrations

Concurrent calls speak the sample's sentences in real time, one sentence per turn, through each
framework's pipeline. The added CPU time is the difference from the same calls without a plug-in.
"""

import argparse
import asyncio
import gc
import time
from contextlib import AsyncExitStack

import numpy as np

from benchmarks.measurement import describe_machine, print_table
from benchmarks.voice_agents.call import read_sentences
from benchmarks.voice_agents.livekit_call import LiveKitCall
from benchmarks.voice_agents.pipecat_call import PipecatCall
from edgeser import Recognizer

CALL_TYPES = {"Pipecat": PipecatCall, "LiveKit": LiveKitCall}


async def speak_sample(call, start_delay_s):
    await asyncio.sleep(start_delay_s)
    for sentence in read_sentences(call.sample_rate):
        await call.speak_turn(sentence)


async def measure_calls(call_type, recognizer, call_count, is_real_time=True):
    """Return the CPU time as a percentage of the audio's duration, and the delays in seconds."""
    audio_s = call_count * sum(map(len, read_sentences(call_type.sample_rate)))
    audio_s /= call_type.sample_rate
    async with AsyncExitStack() as stack:
        calls = [
            await stack.enter_async_context(
                call_type(recognizer, add_to_context=True, is_real_time=is_real_time)
            )
            for _ in range(call_count)
        ]
        gc.collect()
        start_time = time.process_time()
        # The calls are staggered, so that their frames and turns do not coincide.
        await asyncio.gather(
            *(speak_sample(call, 0.0517 * index) for index, call in enumerate(calls))
        )
        cpu_s = time.process_time() - start_time
    return 100 * cpu_s / audio_s, [delay_s for call in calls for delay_s in call.delays_s]


async def measure_framework(call_type, recognizer, call_count, round_count):
    await measure_calls(call_type, recognizer, 1, is_real_time=False)  # Warm-up.
    baseline_percents, plugin_percents, delays_s = [], [], []
    for _ in range(round_count):
        baseline_percents.append((await measure_calls(call_type, None, call_count))[0])
        cpu_percent, round_delays_s = await measure_calls(call_type, recognizer, call_count)
        plugin_percents.append(cpu_percent)
        delays_s += round_delays_s
    baseline_percent = np.median(baseline_percents)
    delays_ms = 1000 * np.percentile(delays_s, [50, 95])
    added_percent = np.median(plugin_percents) - baseline_percent
    return [len(delays_s), *map(float, [*delays_ms, baseline_percent, added_percent])]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="default")
    parser.add_argument("--calls", type=int, default=8, help="concurrent calls")
    parser.add_argument("--rounds", type=int, default=2, help="each takes about 28 s")
    arguments = parser.parse_args()
    recognizer = Recognizer(arguments.model)
    rows = [
        [
            name,
            *asyncio.run(
                measure_framework(call_type, recognizer, arguments.calls, arguments.rounds)
            ),
        ]
        for name, call_type in CALL_TYPES.items()
    ]
    print(describe_machine())
    print_table(
        f"Voice agent plug-ins: {arguments.model}, {arguments.calls} concurrent calls",
        [
            "Framework",
            "Turns",
            "Median delay, ms",
            "95th percentile delay, ms",
            "CPU per call without the plug-in, % of a core",
            "CPU added per call, % of a core",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
