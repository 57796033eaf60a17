"""A real Pipecat pipeline, with local stand-ins for the STT and LLM services."""

import asyncio
import time

from loguru import logger
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMUserAggregator,
    LLMUserAggregatorParams,
)
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.settings import STTSettings
from pipecat.services.stt_service import SegmentedSTTService
from pipecat.turns.user_turn_strategies import ExternalUserTurnStrategies
from pipecat.workers.runner import WorkerRunner

from benchmarks.voice_agents.call import TIMEOUT_S, Call, wait_until
from edgeser.integrations.pipecat import EmotionFrame, EmotionProcessor

logger.disable("pipecat")


class StandInSTT(SegmentedSTTService):
    def __init__(self, call):
        super().__init__(settings=STTSettings(model=None, language=None), ttfs_p99_latency=0.01)
        self._call = call

    async def run_stt(self, audio):
        yield frames.TranscriptionFrame(f"Sentence {self._call.sentence_count}.", "user", "")


class StandInLLM(FrameProcessor):
    def __init__(self, call):
        super().__init__()
        self._call = call

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        call = self._call
        call.received_frames.append(frame)
        if isinstance(frame, EmotionFrame):
            call.results.append(frame.result)
            call.delays_s.append(time.perf_counter() - call.turn_end_time)
        elif isinstance(frame, frames.LLMContextFrame):
            messages = frame.context.messages
            call.prompts.append([item["content"] for item in messages if item["role"] == "user"])
        await self.push_frame(frame, direction)


class PipecatCall(Call):
    sample_rate = 16_000  # The defaults of Pipecat's transports.
    frame_s = 0.02

    def __init__(self, recognizer, *, reader=None, aggregator_options=None, **options):
        """`reader` is a `PerceptionReader` to insert after the STT service."""
        super().__init__(recognizer, **options)
        self.received_frames = []
        self.turn_end_time = 0.0
        self._transcript_count = self._started_turn_count = 0
        self.plugin = recognizer and EmotionProcessor(recognizer, **self.plugin_options)
        self.context = LLMContext()
        default_options = {"user_turn_strategies": ExternalUserTurnStrategies()}
        self.aggregator = LLMUserAggregator(
            self.context,
            params=LLMUserAggregatorParams(**default_options | (aggregator_options or {})),
        )
        self.aggregator.add_event_handler("on_after_process_frame", self._count_transcript)
        self.aggregator.add_event_handler("on_before_push_frame", self._observe_turn)
        processors = [StandInSTT(self), reader, self.aggregator, self.plugin, StandInLLM(self)]
        self.worker = PipelineWorker(
            Pipeline(list(filter(None, processors))),
            params=PipelineParams(enable_expressive_conversation=bool(reader)),
        )
        self.worker.add_event_handler(
            "on_pipeline_error", lambda _, frame: self.errors.append(frame.error)
        )

    def _count_transcript(self, _, frame):
        self._transcript_count += isinstance(frame, frames.TranscriptionFrame)

    def _observe_turn(self, _, frame):
        if isinstance(frame, frames.InterruptionFrame):
            self._started_turn_count += 1
        elif isinstance(frame, frames.UserStoppedSpeakingFrame):
            self.turn_end_time = time.perf_counter()

    async def __aenter__(self):
        runner = WorkerRunner(handle_sigint=False)
        await runner.add_workers(self.worker)
        self._run_task = asyncio.create_task(runner.run())
        await wait_until(lambda: self.received_frames)
        return self

    async def __aexit__(self, *_):
        await self.worker.queue_frame(frames.EndFrame())
        await asyncio.wait_for(self._run_task, TIMEOUT_S)

    async def start_turn(self):
        started_turn_count = self._started_turn_count
        await self.worker.queue_frame(frames.ProposedUserStartedSpeakingFrame())
        await wait_until(lambda: self._started_turn_count > started_turn_count)

    async def speak_sentence(self, samples):
        self.sentence_count += 1
        await self.worker.queue_frame(frames.VADUserStartedSpeakingFrame())
        await self.send_audio(samples)
        await self.worker.queue_frame(frames.VADUserStoppedSpeakingFrame())
        await wait_until(lambda: self._transcript_count == self.sentence_count)

    async def send_frame(self, pcm):
        await self.worker.queue_frame(frames.InputAudioRawFrame(pcm, self.sample_rate, 1))

    async def end_turn(self):
        await self.worker.queue_frame(frames.ProposedUserStoppedSpeakingFrame())
