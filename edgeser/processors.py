"""The consumers of a stream's hops: one result per hop, or one for all of them."""

from collections.abc import Iterator
from typing import Protocol

from edgeser.contract import SAMPLE_RATE, SPEECH_THRESHOLD
from edgeser.labels import LabelSelection
from edgeser.model import Model
from edgeser.result import Result, make_no_speech_result
from edgeser.samples import Float32Array
from edgeser.summary import SpeechPool, UtteranceCounter


class HopProcessor(Protocol):
    """Runs a model on consecutive hops of 16 kHz mono, and owns the model state."""

    @property
    def next_start_s(self) -> float:
        """A lower bound on the `start_s` of every future result."""

    def count_required_hops(self) -> int:
        """Return how many hops the stream may buffer without delaying a result."""

    def process_hops(self, audio: Float32Array, padding: int = 0) -> list[Result]:
        """Consume whole hops. The last `padding` samples are not part of the input."""

    def finish(self) -> list[Result]:
        """Return the remaining results, and reset the model state."""


class _ContinuousProcessor:
    """Carries the model state from the first hop to the last."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._reset_state()

    def _reset_state(self) -> None:
        self._state = self._model.create_state()
        self._position = 0

    @property
    def next_start_s(self) -> float:
        return self._position / SAMPLE_RATE

    def count_required_hops(self) -> int:
        return 1

    def _run_model(
        self, audio: Float32Array, padding: int
    ) -> Iterator[tuple[list[float], float, int]]:
        """Yield (output row, speech score, sample count) for each hop, and advance the position."""
        hop_samples, samples_per_call = self._model.info.hop_samples, self._model.samples_per_call
        for offset in range(0, len(audio), samples_per_call):
            call_audio = audio[offset : offset + samples_per_call]
            rows, speech_scores, self._state = self._model.run(call_audio, self._state)
            remaining_samples = len(audio) - padding - offset
            for row, speech_score in zip(rows, speech_scores, strict=True):
                sample_count = min(hop_samples, remaining_samples)
                remaining_samples -= hop_samples
                self._position += sample_count
                yield row, speech_score, sample_count


class TimelineProcessor(_ContinuousProcessor):
    """Returns one result per hop."""

    def __init__(self, model: Model, selection: LabelSelection) -> None:
        self._selection = selection
        super().__init__(model)

    def _reset_state(self) -> None:
        super()._reset_state()
        self._counter = UtteranceCounter(self._model.info.hop_s)

    def process_hops(self, audio: Float32Array, padding: int = 0) -> list[Result]:
        results, counter, hop_samples = [], self._counter, self._model.info.hop_samples
        for row, speech_score, sample_count in self._run_model(audio, padding):
            start, end = self._position - sample_count, self._position
            if counter.add_hop(speech_score > SPEECH_THRESHOLD):
                speech_sample_count = (counter.speech_hop_count - 1) * hop_samples + sample_count
                results.append(self._selection.make_result(row, start, end, speech_sample_count))
            else:
                results.append(make_no_speech_result(start / SAMPLE_RATE, end / SAMPLE_RATE))
        return results

    def finish(self) -> list[Result]:
        self._reset_state()
        return []


class PoolingProcessor(_ContinuousProcessor):
    """Accumulates the hops of one recording in `pool`, and returns no results itself."""

    def __init__(self, model: Model, speech_threshold: float = SPEECH_THRESHOLD) -> None:
        super().__init__(model)
        self.pool = SpeechPool(model.info, speech_threshold)

    def process_hops(self, audio: Float32Array, padding: int = 0) -> list[Result]:
        for hop in self._run_model(audio, padding):
            self.pool.add_hop(*hop)
        return []

    def finish(self) -> list[Result]:
        return []

    def make_result(self, selection: LabelSelection) -> Result:
        """Return the result for all the hops so far."""
        if not (speech_sample_count := self.pool.speech_sample_count):
            return make_no_speech_result(0.0, self._position / SAMPLE_RATE)
        mean = self.pool.compute_mean()
        return selection.make_result(mean, 0, self._position, speech_sample_count)
