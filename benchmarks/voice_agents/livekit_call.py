"""A real LiveKit `AgentSession`, with local stand-ins for the room, the STT and the LLM."""

import asyncio
import time

from livekit import rtc
from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, Agent, AgentSession, llm, stt
from livekit.agents.voice.io import AudioInput

from benchmarks.voice_agents.call import Call, wait_until
from edgeser.integrations.livekit import EmotionAgent


class QueueAudioInput(AudioInput):
    def __init__(self):
        super().__init__(label="queue")
        self.queue = asyncio.Queue()

    async def __anext__(self):
        return await self.queue.get()


class StandInSTT(stt.STT):
    def __init__(self):
        super().__init__(capabilities=stt.STTCapabilities(streaming=True, interim_results=True))
        self.received_frames = []
        self.streams = []

    async def _recognize_impl(self, buffer, **_):
        raise NotImplementedError("this STT only streams")

    def stream(self, *, conn_options=DEFAULT_API_CONNECT_OPTIONS, **_):
        self.streams.append(_StandInSTTStream(stt=self, conn_options=conn_options))
        return self.streams[-1]


class _StandInSTTStream(stt.RecognizeStream):
    async def _run(self):
        async for frame in self._input_ch:
            self._stt.received_frames.append(frame)

    def send_event(self, event_type, text=""):
        alternatives = [stt.SpeechData(language="en", text=text, confidence=1.0)] if text else []
        self._event_ch.send_nowait(stt.SpeechEvent(event_type, alternatives=alternatives))


class StandInLLM(llm.LLM):
    def __init__(self, prompts):
        super().__init__()
        self._prompts = prompts

    def chat(self, *, chat_ctx, conn_options=DEFAULT_API_CONNECT_OPTIONS, **_):
        messages = chat_ctx.messages()
        self._prompts.append([item.text_content for item in messages if item.role == "user"])
        return _StandInLLMStream(self, chat_ctx=chat_ctx, tools=[], conn_options=conn_options)


class _StandInLLMStream(llm.LLMStream):
    async def _run(self):
        delta = llm.ChoiceDelta(role="assistant", content="I see.")
        self._event_ch.send_nowait(llm.ChatChunk(id="reply", delta=delta))


class ObservedAgent(EmotionAgent):
    def __init__(self, call):
        super().__init__(call.recognizer, instructions="Reply.", **call.plugin_options)
        self._call = call

    async def on_user_turn_completed(self, turn_ctx, new_message):
        self._hook_start_time = time.perf_counter()
        await super().on_user_turn_completed(turn_ctx, new_message)

    async def on_emotion(self, result):
        self._call.results.append(result)
        self._call.delays_s.append(time.perf_counter() - self._hook_start_time)


class LiveKitCall(Call):
    sample_rate = 24_000  # The defaults of LiveKit's room input.
    frame_s = 0.05

    async def __aenter__(self):
        self.stt, self.sent_frames = StandInSTT(), []
        # The default turn detector and interruption mode may call LiveKit Cloud.
        turn_handling = {
            "turn_detection": "stt",
            "endpointing": {"min_delay": 0},
            "interruption": {"mode": "vad"},
        }
        self.session = AgentSession(
            stt=self.stt, llm=StandInLLM(self.prompts), vad=None, turn_handling=turn_handling
        )
        self.session.on("error", self.errors.append)
        self.session.input.audio = self._audio_input = QueueAudioInput()
        agent = ObservedAgent(self) if self.recognizer else Agent(instructions="Reply.")
        await self.session.start(agent)
        await wait_until(lambda: self.stt.streams)
        return self

    async def __aexit__(self, *_):
        await self.session.aclose()

    def get_messages(self, role):
        return [item for item in self.session.history.messages() if item.role == role]

    def send_stt_event(self, event_type, text=""):
        self.stt.streams[-1].send_event(event_type, text)

    async def start_turn(self):
        self.send_stt_event(stt.SpeechEventType.START_OF_SPEECH)

    async def speak_sentence(self, samples, event_type=stt.SpeechEventType.FINAL_TRANSCRIPT):
        self.sentence_count += 1
        await self.send_audio(samples)
        self.send_stt_event(event_type, f"Sentence {self.sentence_count}.")

    async def send_audio(self, samples):
        await super().send_audio(samples)
        await wait_until(lambda: len(self.stt.received_frames) == len(self.sent_frames))

    async def send_frame(self, pcm):
        self.sent_frames.append(rtc.AudioFrame(pcm, self.sample_rate, 1, len(pcm) // 2))
        self._audio_input.queue.put_nowait(self.sent_frames[-1])

    async def end_turn(self):
        reply_count = len(self.get_messages("assistant"))
        self.send_stt_event(stt.SpeechEventType.END_OF_SPEECH)
        await wait_until(lambda: len(self.get_messages("assistant")) > reply_count)
