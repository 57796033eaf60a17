"""The turn logic of the voice agent plug-ins, which needs neither framework."""

import asyncio
import threading
from functools import wraps

import numpy as np
import pytest

from benchmarks.voice_agents.call import TIMEOUT_S, read_sentences
from edgeser import Recognizer, Stream
from edgeser.integrations import turns
from edgeser.integrations.tone import format_tone
from edgeser.integrations.turns import MAX_PAUSE_S, TurnRecognizer

SAMPLE_RATE = 16_000


def run_in_event_loop(test):
    return wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


@pytest.fixture(scope="module")
def recognizer():
    return Recognizer()


@pytest.fixture
def session(recognizer):
    return TurnRecognizer(recognizer, timeout_s=TIMEOUT_S)


@pytest.fixture
def sentences():
    return read_sentences(SAMPLE_RATE)


def make_silence(duration_s):
    return bytes(2 * round(duration_s * SAMPLE_RATE))


@pytest.mark.parametrize("seed", range(4))
@run_in_event_loop
async def test_turn_of_one_segment_equals_that_segment(recognizer, session, seed):
    generator = np.random.default_rng(seed)
    sample_rate, channel_count = [(8000, 1), (16_000, 2), (24_000, 1), (48_000, 2)][seed]
    sentence = read_sentences(sample_rate)[1]
    frames = np.repeat(sentence[:, None], channel_count, axis=1)
    for chunk in np.split(frames, np.sort(generator.integers(len(frames), size=50))):
        session.feed(chunk.tobytes(), sample_rate, channel_count)
    result = await session.finish_turn()

    (expected,) = recognizer.segments(sentence, sample_rate)
    assert result.probabilities == pytest.approx(expected.probabilities, abs=1e-4)
    for name in ("start_s", "end_s", "speech_s", "confidence"):
        assert getattr(result, name) == pytest.approx(getattr(expected, name), abs=1e-4)


@run_in_event_loop
async def test_preview_keeps_turn_open_and_finish_ends_it(session, sentences):
    session.feed(sentences[0].tobytes(), SAMPLE_RATE)
    preview = await session.preview_turn()
    assert preview.speech
    assert await session.finish_turn() == preview
    assert not (await session.finish_turn()).speech


@run_in_event_loop
async def test_audio_after_finish_belongs_to_next_turn(session, sentences):
    tasks = []
    for sentence in sentences:
        session.feed(sentence.tobytes(), SAMPLE_RATE)
        tasks.append(session.finish_turn())
    results = await asyncio.gather(*tasks)
    assert [result.start_s for result in results] == pytest.approx([0.12, 2.38, 4.72], abs=0.4)


@pytest.mark.parametrize(("pause_s", "is_included"), [(3, True), (MAX_PAUSE_S, False)])
@run_in_event_loop
async def test_speech_before_long_pause_is_excluded(session, sentences, pause_s, is_included):
    for pcm in (sentences[0].tobytes(), make_silence(pause_s), sentences[1].tobytes()):
        session.feed(pcm, SAMPLE_RATE)
    assert ((await session.finish_turn()).start_s < 1) == is_included

    session.feed(sentences[0].tobytes() + make_silence(pause_s), SAMPLE_RATE)
    assert (await session.finish_turn()).speech == is_included


@run_in_event_loop
async def test_format_change_keeps_turn_and_clock(session, sentences):
    session.feed(sentences[0].tobytes(), SAMPLE_RATE)
    session.feed(read_sentences(8000)[1].tobytes(), 8000)
    result = await session.finish_turn()
    assert (result.start_s, result.end_s) == pytest.approx((0.12, 3.48), abs=0.5)


@pytest.mark.parametrize(("sample_rate", "channel_count"), [(0, 1), (100, 1), (16_000, 0)])
@run_in_event_loop
async def test_invalid_format_is_logged_once(
    session, sentences, sample_rate, channel_count, caplog
):
    for _ in range(2):
        session.feed(bytes(640), sample_rate, channel_count)
        assert await session.finish_turn() is None
    assert len(caplog.records) == 1

    session.feed(sentences[0].tobytes(), SAMPLE_RATE)
    assert (await session.finish_turn()).speech


@run_in_event_loop
async def test_backlog_is_bounded_and_session_recovers(recognizer, sentences, monkeypatch, caplog):
    release_event, fed_batches, feed = threading.Event(), [], Stream.feed

    def feed_after_release(stream, pcm):
        release_event.wait(TIMEOUT_S)
        fed_batches.append(pcm)
        return feed(stream, pcm)

    monkeypatch.setattr(Stream, "feed", feed_after_release)
    monkeypatch.setattr(turns, "MAX_PENDING_JOBS", 2)
    session = TurnRecognizer(recognizer, timeout_s=0.01)
    for _ in range(5):
        session.feed(sentences[1].tobytes(), SAMPLE_RATE)
    assert await session.finish_turn() is None
    release_event.set()
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
    assert len(fed_batches) == 2
    assert caplog.text.count("dropping audio") == 1

    session.feed(sentences[1].tobytes(), SAMPLE_RATE)
    monkeypatch.setattr(session, "_timeout_s", TIMEOUT_S)
    expected_start_s = 5 * len(sentences[1]) / SAMPLE_RATE + 0.62
    assert (await session.finish_turn()).start_s == pytest.approx(expected_start_s, abs=0.4)


def test_invalid_arguments_raise_at_construction(recognizer):
    with pytest.raises(TypeError, match="recognizer is 'default'"):
        TurnRecognizer("default")
    with pytest.raises(ValueError, match="timeout_s must be positive, got 0"):
        TurnRecognizer(recognizer, timeout_s=0)


def test_format_tone():
    probabilities = {"anger": 0.214, "fear": 0.618, "neutral": 0.168}
    assert format_tone(probabilities, ("fear", "anger")) == "[tone of voice: fear 62%, anger 21%] "
    assert format_tone({}, ()) == ""
