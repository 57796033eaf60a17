"""Print the emotion of each turn in a Pipecat pipeline: python pipecat_turns.py [AUDIO_FILE]"""

import asyncio
import sys

import edgeser.audio
from edgeser.integrations.pipecat import EmotionProcessor
from loguru import logger
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.frames.frames import InputAudioRawFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.processors.audio.vad_processor import VADProcessor
from pipecat.tests.utils import SleepFrame, run_test
from pipecat.turns.user_stop import SpeechTimeoutUserTurnStopStrategy
from pipecat.turns.user_turn_processor import UserTurnProcessor
from pipecat.turns.user_turn_strategies import UserTurnStrategies

logger.disable("pipecat")
samples = edgeser.audio.read_audio(sys.argv[1] if sys.argv[1:] else edgeser.SAMPLE)
pcm = (samples.clip(-1, 1) * 32767).astype("<i2").tobytes() + bytes(48000)  # 1.5 s of silence.
frames = []  # Instead of a transport: 20 ms frames at 16 kHz, in real time.
for start in range(0, len(pcm), 640):
    frames += [InputAudioRawFrame(pcm[start : start + 640], 16000, 1), SleepFrame(0.02)]

emotion = EmotionProcessor(edgeser.Recognizer())


@emotion.event_handler("on_emotion")
async def print_result(processor, result):
    print(f"{result.start_s:.1f} to {result.end_s:.1f} s: {', '.join(result.emotions)}")


stop = SpeechTimeoutUserTurnStopStrategy(user_speech_timeout=0.4, wait_for_transcript=False)
turns = UserTurnProcessor(user_turn_strategies=UserTurnStrategies(stop=[stop]))
pipeline = Pipeline([VADProcessor(vad_analyzer=SileroVADAnalyzer()), turns, emotion])
asyncio.run(run_test(pipeline, frames_to_send=frames, start_timeout=60))
