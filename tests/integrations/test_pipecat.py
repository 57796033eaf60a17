import asyncio

import pytest
from pipecat.frames import frames
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.frame_processor import FrameDirection
from pipecat.tests.utils import run_test

from benchmarks.voice_agents.call import TIMEOUT_S, read_sentences, wait_until
from benchmarks.voice_agents.pipecat_call import PipecatCall
from edgeser.integrations.pipecat import EmotionFrame, EmotionProcessor


def make_audio_frame(sample_rate=16_000):
    return frames.InputAudioRawFrame(read_sentences(16_000)[0].tobytes(), sample_rate, 1)


async def run_processor(processor, sent_frames, direction=FrameDirection.DOWNSTREAM):
    return await run_test(
        processor,
        frames_to_send=sent_frames,
        frames_to_send_direction=direction,
        start_timeout=TIMEOUT_S,
    )


async def test_frames_pass_unchanged_and_result_precedes_end_frame(recognizer):
    processor, event_results = EmotionProcessor(recognizer, timeout_s=TIMEOUT_S), []
    processor.add_event_handler("on_emotion", lambda _, result: event_results.append(result))
    sent_frames = [
        frames.UserStartedSpeakingFrame(),
        audio_frame := make_audio_frame(),
        frames.UserStoppedSpeakingFrame(),
        frames.UserStoppedSpeakingFrame(),  # A duplicate ends no second turn.
        frames.TextFrame("text"),
    ]
    downstream_frames, upstream_frames = await run_processor(processor, sent_frames)

    (emotion_frame,) = [frame for frame in downstream_frames if isinstance(frame, EmotionFrame)]
    forwarded_ids = [id(frame) for frame in downstream_frames if frame is not emotion_frame]
    assert forwarded_ids == list(map(id, sent_frames))
    assert audio_frame.audio == make_audio_frame().audio
    assert emotion_frame.result.speech
    assert event_results == [emotion_frame.result]
    assert upstream_frames == []


async def test_audio_that_bypasses_queue_keeps_its_order(recognizer):
    pcm = read_sentences(16_000)[0].tobytes()
    audio_frames = [
        frames.InputAudioRawFrame(pcm[start : start + 640], 16_000, 1)
        for start in range(0, len(pcm), 640)
    ]
    async with PipecatCall(recognizer) as call:
        sent_frames = []
        for index, audio_frame in enumerate(audio_frames):
            if index % 5 == 0:
                sent_frames.append(frames.UserSpeakingFrame())
                await call.plugin.queue_frame(sent_frames[-1])
            sent_frames.append(audio_frame)
            await call.plugin.queue_frame(audio_frame)
            await asyncio.sleep(0)
        await call.plugin.queue_frame(frames.UserStoppedSpeakingFrame())

    assert [frame for frame in call.received_frames if frame in sent_frames] == sent_frames
    (expected,) = recognizer.segments(read_sentences(16_000)[0], 16_000)
    assert call.results[0].probabilities == pytest.approx(expected.probabilities, abs=1e-4)


async def test_upstream_frames_pass(recognizer):
    sent_frames = [frames.BotStartedSpeakingFrame()]
    processor = EmotionProcessor(recognizer)
    _, upstream_frames = await run_processor(processor, sent_frames, FrameDirection.UPSTREAM)
    assert upstream_frames == sent_frames


async def test_unsupported_sample_rate_is_logged_and_frames_pass(recognizer, caplog):
    sent_frames = [make_audio_frame(sample_rate=100), frames.UserStoppedSpeakingFrame()]
    assert await run_processor(EmotionProcessor(recognizer), sent_frames) == (sent_frames, [])
    assert "the sample rate is 100" in caplog.text


@pytest.mark.parametrize("is_speculation", [False, True])
async def test_request_before_end_of_turn_has_tone(recognizer, is_speculation):
    context = LLMContext([{"role": "user", "content": "Hello."}])
    sent_frames = [
        frames.UserStartedSpeakingFrame(),
        make_audio_frame(),
        frames.LLMContextUserTurnFrame("Hello.", "", speculation=is_speculation),
        frames.LLMContextFrame(context, speculation=is_speculation),
        frames.LLMContextFrame(context),  # A repeated request adds no second tone.
    ]
    processor = EmotionProcessor(recognizer, add_to_context=True, timeout_s=TIMEOUT_S)
    downstream_frames, _ = await run_processor(processor, sent_frames)

    assert downstream_frames == sent_frames
    assert context.messages[0]["content"].count("[tone of voice: ") == 1


async def test_typed_message_has_no_tone(recognizer):
    async with PipecatCall(recognizer, add_to_context=True) as call:
        await call.speak_turn(read_sentences(call.sample_rate)[0])
        messages = [{"role": "user", "content": "Typed."}]
        await call.worker.queue_frame(frames.LLMMessagesAppendFrame(messages, run_llm=True))
        await wait_until(lambda: len(call.prompts) == 2)

    assert call.prompts[0][0].startswith("[tone of voice: ")
    assert call.prompts[1] == [call.prompts[0][0], "Typed."]
