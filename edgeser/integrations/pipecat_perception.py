"""edgeser as a classifier for Pipecat's `PerceptionReader` (alpha; Pipecat 1.19 or later)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pipecat.classifiers.base_classifier import (
    BaseClassifier,
    ChoiceQuestion,
    ChoiceResult,
    ClassifierAudio,
    ClassifierError,
    ClassifierInput,
    ClassifierQuestion,
    ClassifierResult,
)
from pipecat.expressive.processors.perception_reader import PerceptionQuestion, PerceptionSource

from edgeser.integrations.turns import check_recognizer, run_in_worker
from edgeser.recognizer import Recognizer

MAX_AUDIO_S = 30.0

_SIGNAL_DESCRIPTION = (
    "The emotions that listeners would perceive in the user's voice, each with the expected "
    "fraction of listeners. An estimate of how the speech sounds, not of what the user feels."
)


class EmotionClassifier(BaseClassifier):
    """Answers `question`, a choice between the recognizer's labels, about one audio clip."""

    def __init__(self, recognizer: Recognizer, *, name: str | None = None) -> None:
        check_recognizer(recognizer)
        super().__init__(name=name)  # type: ignore[no-untyped-call]
        self._recognizer = recognizer
        self.question = ChoiceQuestion(
            instructions="Which emotion would listeners perceive in the voice?",
            options=dict.fromkeys(recognizer.labels),
        )

    @property
    def model(self) -> str:
        return f"edgeser/{self._recognizer.path.stem}"

    @property
    def supports_audio(self) -> bool:
        return True

    @property
    def max_audio_secs(self) -> float:
        return MAX_AUDIO_S

    async def _ask(
        self,
        state: str | dict[str, Any] | list[Any],
        questions: Mapping[str, ClassifierQuestion],
        inputs: Sequence[ClassifierInput] = (),
    ) -> tuple[dict[str, ClassifierResult], None]:
        for name, question in questions.items():
            if question != self.question:
                raise ClassifierError(f"question {name!r} is unsupported; pass classifier.question")
        if len(inputs) != 1 or not isinstance(clip := inputs[0], ClassifierAudio):
            raise ClassifierError(f"inputs has {len(inputs)} items; pass one ClassifierAudio")
        try:
            result = await run_in_worker(
                lambda: self._recognizer.predict(np.frombuffer(clip.audio, "<i2"), clip.sample_rate)
            )
        except Exception as error:  # `PerceptionReader` reports only `ClassifierError`.
            raise ClassifierError(f"emotion recognition failed: {error}") from error
        if result.top is None:
            raise ClassifierError(f"no speech in {clip.duration_secs:.1f} s of audio")
        answer = ChoiceResult(
            choice=result.top, probabilities=result.probabilities, confidence=result.confidence
        )
        return dict.fromkeys(questions, answer), None


class EmotionSource(PerceptionSource):
    """Reports the most probable labels of each user turn as the signal `signal_name`."""

    def __init__(
        self,
        recognizer: Recognizer,
        *,
        signal_name: str = "voice_emotion",
        timeout_s: float | None = None,
    ) -> None:
        classifier = EmotionClassifier(recognizer)
        question = PerceptionQuestion(question=classifier.question, description=_SIGNAL_DESCRIPTION)
        super().__init__(
            classifier=classifier, questions={signal_name: question}, timeout=timeout_s
        )
