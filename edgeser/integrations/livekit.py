"""A LiveKit agent that recognises the emotion of each user turn."""

import asyncio
import math
import time
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

from livekit import rtc
from livekit.agents import Agent, FlushSentinel, ModelSettings, llm, stt

from edgeser.integrations.tone import format_tone
from edgeser.integrations.turns import DEFAULT_TIMEOUT_S, TurnRecognizer
from edgeser.recognizer import Recognizer
from edgeser.result import Result

EXTRA_KEY = "edgeser"
"""The key of `Result.to_dict()` in a user message's `extra`. The value is None after an error."""


class EmotionAgent(Agent):
    """An `Agent` that attaches a result to each spoken user message, and calls `on_emotion`.

    An override of `stt_node`, `on_user_turn_completed` or `llm_node` must call `super()`.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        *,
        add_to_context: bool = False,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        **agent_options: Any,
    ) -> None:
        """With `add_to_context`, the LLM receives the tone before each spoken user message.

        A turn has no result if inference takes longer than `timeout_s` after its end.
        `agent_options` are the arguments of `Agent`.
        """
        self._turns = TurnRecognizer(recognizer, timeout_s=timeout_s)
        self._add_to_context = add_to_context
        self._finished_turn: asyncio.Task[Result | None] | None = None
        self._audio_start_time = self._turn_end_time = math.inf
        super().__init__(**agent_options)

    async def on_emotion(self, result: Result) -> None:
        """Override this to receive each user turn's result. The reply waits until it returns."""

    def stt_node(
        self, audio: AsyncIterable[rtc.AudioFrame], model_settings: ModelSettings
    ) -> AsyncIterable[stt.SpeechEvent | str]:
        # `AgentSession.clear_user_turn` restarts this node, and has no other hook.
        self._turns.discard_turn()
        self._audio_start_time = time.time()
        return Agent.default.stt_node(self, self._tap_audio(audio), model_settings)

    async def on_user_turn_completed(
        self, turn_ctx: llm.ChatContext, new_message: llm.ChatMessage
    ) -> None:
        self._finished_turn, self._turn_end_time = self._turns.finish_turn(), time.time()
        if result := await _attach_result(new_message, self._finished_turn):
            await self.on_emotion(result)

    async def llm_node(
        self, chat_ctx: llm.ChatContext, tools: list[llm.Tool], model_settings: ModelSettings
    ) -> AsyncIterator[llm.ChatChunk | str | FlushSentinel]:
        # The tone is added here, because LiveKit discards its preemptive LLM request if
        # `on_user_turn_completed` changes the message's text or the context.
        await self._attach_preemptive_result(chat_ctx)
        if self._add_to_context:
            chat_ctx = llm.ChatContext([_copy_with_tone(item) for item in chat_ctx.items])
        async for chunk in Agent.default.llm_node(self, chat_ctx, tools, model_settings):
            yield chunk

    async def _tap_audio(
        self, audio: AsyncIterable[rtc.AudioFrame]
    ) -> AsyncIterator[rtc.AudioFrame]:
        async for frame in audio:
            samples = frame.data[: frame.samples_per_channel * frame.num_channels]
            self._turns.feed(samples, frame.sample_rate, frame.num_channels)
            yield frame

    async def _attach_preemptive_result(self, chat_ctx: llm.ChatContext) -> None:
        """Attach a result to a preemptive request's message, which no other hook receives."""
        message = next(
            (item for item in reversed(chat_ctx.messages()) if item.role == "user"), None
        )
        if (
            message is None
            or EXTRA_KEY in message.extra
            or message.transcript_confidence is None  # A typed message.
            or message.created_at < self._audio_start_time  # Spoken to a previous agent.
        ):
            return
        if self._finished_turn and message.created_at <= self._turn_end_time:
            await _attach_result(message, self._finished_turn)
        else:
            await _attach_result(message, self._turns.preview_turn())


async def _attach_result(
    message: llm.ChatMessage, turn: asyncio.Task[Result | None]
) -> Result | None:
    # Two hooks may await `turn`, and LiveKit may cancel one of them.
    result = await asyncio.shield(turn)
    message.extra[EXTRA_KEY] = result.to_dict() if result else None
    return result


def _copy_with_tone(item: llm.ChatItem) -> llm.ChatItem:
    """Return `item` with its tone, if it has one. The session's history keeps the original."""
    if item.type != "message" or not (fields := item.extra.get(EXTRA_KEY)):
        return item
    tone = format_tone(fields["probabilities"], fields["emotions"])
    match item.content:
        case [str(transcript), *other_content]:
            return item.model_copy(update={"content": [tone + transcript, *other_content]})
    return item
