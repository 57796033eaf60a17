import pytest
from livekit.agents.stt import SpeechEventType

from benchmarks.voice_agents.call import read_sentences, wait_until
from benchmarks.voice_agents.livekit_call import LiveKitCall, ObservedAgent

FIRST, SECOND, _ = read_sentences(LiveKitCall.sample_rate)


async def test_audio_passes_and_history_has_result_and_plain_transcript(recognizer):
    async with LiveKitCall(recognizer, add_to_context=True) as call:
        await call.speak_turn(FIRST)
        assert list(map(id, call.stt.received_frames)) == list(map(id, call.sent_frames))

    (message,), (result,) = call.get_messages("user"), call.results
    assert message.text_content == "Sentence 1."
    assert message.extra == {"edgeser": result.to_dict()}


@pytest.mark.parametrize("waits_for_request", [True, False])
async def test_preemptive_request_has_tone_and_is_used(recognizer, waits_for_request, caplog):
    async with LiveKitCall(recognizer, add_to_context=True) as call:
        await call.start_turn()
        await call.speak_sentence(FIRST, SpeechEventType.PREFLIGHT_TRANSCRIPT)
        if waits_for_request:
            await wait_until(lambda: call.prompts)
        call.send_stt_event(SpeechEventType.FINAL_TRANSCRIPT, "Sentence 1.")
        with caplog.at_level("DEBUG", "livekit.agents"):
            await call.end_turn()

    assert "using preemptive generation" in caplog.text
    ((prompt,),), (result,) = call.prompts, call.results
    assert prompt.startswith(f"[tone of voice: {result.top} ")
    assert call.get_messages("user")[0].extra == {"edgeser": result.to_dict()}


async def test_cleared_turn_is_excluded(recognizer):
    async with LiveKitCall(recognizer) as call:
        await call.send_audio(FIRST)
        call.session.clear_user_turn()
        await wait_until(lambda: len(call.stt.streams) == 2)
        await call.speak_turn(SECOND)

    (result,) = call.results
    assert result.speech
    assert result.start_s >= len(FIRST) / call.sample_rate


async def test_typed_message_has_no_tone(recognizer):
    async with LiveKitCall(recognizer, add_to_context=True) as call:
        await call.send_audio(FIRST)
        await call.session.generate_reply(user_input="Typed.")

    assert call.prompts == [["Typed."]]


async def test_agent_after_handoff_has_results(recognizer):
    async with LiveKitCall(recognizer) as call:
        await call.speak_turn(FIRST)
        call.session.update_agent(ObservedAgent(call))
        await wait_until(lambda: len(call.stt.streams) == 2)
        await call.speak_turn(SECOND)

    assert [result.speech for result in call.results] == [True, True]
