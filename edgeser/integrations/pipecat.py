"""A Pipecat frame processor that recognises the emotion of each user turn."""

import asyncio
from dataclasses import dataclass

from pipecat.frames.frames import (
    EndFrame,
    Frame,
    InputAudioRawFrame,
    LLMContextFrame,
    LLMContextUserTurnFrame,
    SystemFrame,
    UserStartedSpeakingFrame,
    UserStoppedSpeakingFrame,
    VADUserStoppedSpeakingFrame,
)
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.frame_processor import FrameCallback, FrameDirection, FrameProcessor

from edgeser.integrations.tone import format_tone
from edgeser.integrations.turns import DEFAULT_TIMEOUT_S, TurnRecognizer
from edgeser.recognizer import Recognizer
from edgeser.result import Result


@dataclass
class EmotionFrame(SystemFrame):
    """The result of one user turn. As a system frame, it survives interruptions."""

    result: Result


class EmotionProcessor(FrameProcessor):
    """Forwards every frame, and pushes an `EmotionFrame` downstream after each user turn.

    Its position is between the user aggregator and the LLM. The `on_emotion` event has the
    arguments `(processor, result)`.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        *,
        add_to_context: bool = False,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        name: str | None = None,
    ) -> None:
        """With `add_to_context`, the tone precedes each spoken user message in the LLM context.

        A turn has no result if inference takes longer than `timeout_s` after its end.
        """
        super().__init__(name=name)
        self._turns = TurnRecognizer(recognizer, timeout_s=timeout_s)
        self._add_to_context = add_to_context
        self._finished_turn: asyncio.Task[Result | None] | None = None
        self._push_tasks: set[asyncio.Task[None]] = set()
        self._transcript: str | None = None  # Of the spoken message that has no tone yet.
        self._last_queued_frame: SystemFrame | None = None  # None once it has been forwarded.
        self._register_event_handler("on_emotion")

    async def queue_frame(
        self,
        frame: Frame,
        direction: FrameDirection = FrameDirection.DOWNSTREAM,
        callback: FrameCallback | None = None,
    ) -> None:
        # A processor's queue and observers cost about as much CPU per audio frame as inference.
        # So audio bypasses them, unless it would overtake a queued system frame.
        if (
            isinstance(frame, InputAudioRawFrame)
            and direction is FrameDirection.DOWNSTREAM
            and self.next
            and not (callback or self._last_queued_frame)
        ):
            self._turns.feed(frame.audio, frame.sample_rate, frame.num_channels)
            await self.next.queue_frame(frame, direction)
            return
        if isinstance(frame, SystemFrame):
            self._last_queued_frame = frame
        await super().queue_frame(frame, direction, callback)

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, InputAudioRawFrame):
            self._turns.feed(frame.audio, frame.sample_rate, frame.num_channels)
        elif isinstance(frame, UserStartedSpeakingFrame):
            self._finished_turn = None
        elif isinstance(frame, VADUserStoppedSpeakingFrame):
            self._turns.submit_buffer()
        elif isinstance(frame, UserStoppedSpeakingFrame) and not self._finished_turn:
            self._finished_turn = self._turns.finish_turn()
            # A separate task, so that audio frames never wait for inference.
            task = self.create_task(self._push_result(self._finished_turn))
            self._push_tasks.add(task)
            task.add_done_callback(self._push_tasks.discard)
        elif isinstance(frame, LLMContextUserTurnFrame) and self._add_to_context:
            self._transcript = frame.text
        elif isinstance(frame, LLMContextFrame) and self._transcript:
            await self._add_tone(frame.context, self._transcript)
        elif isinstance(frame, EndFrame) and self._push_tasks:
            await asyncio.wait(self._push_tasks)
        await self.push_frame(frame, direction)
        if frame is self._last_queued_frame:
            self._last_queued_frame = None

    async def cleanup(self) -> None:
        for task in list(self._push_tasks):
            await self.cancel_task(task)
        await super().cleanup()  # type: ignore[no-untyped-call]

    async def _push_result(self, turn: asyncio.Task[Result | None]) -> None:
        if result := await turn:
            await self.push_frame(EmotionFrame(result))
            await self._call_event_handler("on_emotion", result)

    async def _add_tone(self, context: LLMContext, transcript: str) -> None:
        self._transcript = None
        message = context.messages[-1] if context.messages else None
        if not isinstance(message, dict) or message.get("role") != "user":
            return
        content = message.get("content")
        if not isinstance(content, str) or not content.endswith(transcript):
            return
        # Speculative and LLM-gated strategies run the LLM before they end the turn. The shield
        # keeps the turn's `EmotionFrame` when an interruption cancels this coroutine.
        if result := await asyncio.shield(self._finished_turn or self._turns.preview_turn()):
            message["content"] = format_tone(result.probabilities, result.emotions) + content
