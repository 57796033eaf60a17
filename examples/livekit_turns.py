"""Print the emotion of each turn in a LiveKit session: python livekit_turns.py [AUDIO_FILE]"""

import asyncio
import sys

import edgeser.audio
from edgeser.integrations.livekit import EmotionAgent
from livekit.agents import AgentSession, io, stt, utils


class PlaceholderSTT(stt.STT):
    async def _recognize_impl(self, buffer, **options):
        return stt.SpeechEvent("final_transcript", alternatives=[stt.SpeechData("en", "Hello.")])


class PrintingAgent(EmotionAgent):
    async def on_emotion(self, result):
        print(f"{result.start_s:.1f} to {result.end_s:.1f} s: {', '.join(result.emotions)}")


class QueueInput(io.AudioInput):  # Instead of a room.
    queue = asyncio.Queue()

    async def __anext__(self):
        return await self.queue.get()


async def main(samples):
    placeholder = PlaceholderSTT(capabilities=stt.STTCapabilities(False, False))
    session = AgentSession(stt=placeholder, turn_handling={"turn_detection": "vad"})
    session.input.audio = QueueInput(label="file")
    await session.start(PrintingAgent(edgeser.Recognizer(), instructions="Be brief."))
    pcm = (samples.clip(-1, 1) * 32767).astype("<i2").tobytes() + bytes(48000)  # 1.5 s of silence.
    for frame in utils.audio.AudioByteStream(16000, 1).push(pcm):
        QueueInput.queue.put_nowait(await asyncio.sleep(frame.duration, frame))
    await session.aclose()


asyncio.run(main(edgeser.audio.read_audio(sys.argv[1] if sys.argv[1:] else edgeser.SAMPLE)))
