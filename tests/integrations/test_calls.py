"""The behaviour that both plug-ins share, through each framework's own pipeline."""

import asyncio
import re
import threading

import numpy as np
import pytest

from benchmarks.voice_agents.call import read_sentences, wait_until
from edgeser import Stream

# The plug-ins' resampler and hop grid restart at each turn, as they do for a separate array.
TOLERANCE = 1e-3


def compute_expected_probabilities(recognizer, samples, sample_rate):
    segments = list(recognizer.segments(samples, sample_rate))
    speech_s = sum(segment.speech_s for segment in segments)
    probabilities = {
        label: sum(segment.probabilities[label] * segment.speech_s for segment in segments)
        / speech_s
        for label in recognizer.labels
    }
    return pytest.approx(probabilities, abs=TOLERANCE)


async def test_each_turn_has_its_own_result_and_tone(call_type, recognizer):
    sentences = read_sentences(call_type.sample_rate)
    async with call_type(recognizer, add_to_context=True) as call:
        for sentence in sentences:
            await call.speak_turn(sentence)

    assert [result.probabilities for result in call.results] == [
        compute_expected_probabilities(recognizer, sentence, call.sample_rate)
        for sentence in sentences
    ]
    speech_starts_s = [0.12, 2.38, 4.72]
    assert [result.start_s for result in call.results] == pytest.approx(speech_starts_s, abs=0.4)
    assert len(call.prompts) == 3
    for index, (message, result) in enumerate(zip(call.prompts[-1], call.results, strict=True)):
        percent = round(100 * result.probabilities[result.top])
        pattern = rf"\[tone of voice: {result.top} {percent}%(, \w+ \d+%)*\] Sentence {index + 1}\."
        assert re.fullmatch(pattern, message)
    assert call.errors == []


async def test_turn_with_pauses_has_one_result_and_no_tone_by_default(call_type, recognizer):
    sentences = read_sentences(call_type.sample_rate)
    async with call_type(recognizer) as call:
        await call.speak_turn(*sentences)

    (result,) = call.results
    assert result.probabilities == compute_expected_probabilities(
        recognizer, np.concatenate(sentences), call.sample_rate
    )
    assert call.prompts == [["Sentence 1. Sentence 2. Sentence 3."]]


async def test_turn_without_speech_has_no_tone(call_type, recognizer):
    async with call_type(recognizer, add_to_context=True) as call:
        await call.speak_turn(np.zeros(call.sample_rate // 2, np.int16))

    assert [result.speech for result in call.results] == [False]
    assert call.prompts == [["Sentence 1."]]


async def test_concurrent_calls_share_one_recognizer(call_type, recognizer):
    async def run_call(sentence):
        async with call_type(recognizer) as call:
            await call.speak_turn(sentence)
        return [result.probabilities for result in call.results]

    sentences = read_sentences(call_type.sample_rate)
    assert await asyncio.gather(*map(run_call, sentences)) == [
        [compute_expected_probabilities(recognizer, sentence, call_type.sample_rate)]
        for sentence in sentences
    ]


async def test_call_continues_after_inference_error(call_type, recognizer, monkeypatch, caplog):
    def raise_error(*_):
        raise RuntimeError("injected")

    first, second, _ = read_sentences(call_type.sample_rate)
    async with call_type(recognizer, add_to_context=True) as call:
        with monkeypatch.context() as patch:
            patch.setattr(Stream, "feed", raise_error)
            await call.speak_turn(first)
        await call.speak_turn(second)

    assert call.prompts[0] == ["Sentence 1."]
    assert call.prompts[1][1].startswith("[tone of voice: ")
    assert [result.probabilities for result in call.results] == [
        compute_expected_probabilities(recognizer, second, call.sample_rate)
    ]
    assert caplog.text.count("RuntimeError: injected") == 1
    assert call.errors == []


async def test_call_continues_while_inference_is_blocked(call_type, recognizer, monkeypatch):
    release_event, threads = threading.Event(), set()

    def block_thread(*_):
        threads.add(threading.current_thread())
        release_event.wait(30)
        return []

    monkeypatch.setattr(Stream, "feed", block_thread)
    try:
        async with call_type(recognizer, add_to_context=True, timeout_s=0.05) as call:
            await call.speak_turn(read_sentences(call.sample_rate)[0])
            await wait_until(lambda: threads)
    finally:
        release_event.set()

    assert threading.current_thread() not in threads
    assert (call.prompts, call.results, call.errors) == ([["Sentence 1."]], [], [])
