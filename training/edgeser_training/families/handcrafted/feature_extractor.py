"""The torch source of a handcrafted model's feature graph: the VAD and one feature set."""

from collections.abc import Callable
from typing import ClassVar, Literal

import onnx
from torch import Tensor, nn

from edgeser.contract import FEATURES_TENSOR_NAME
from edgeser.model import find_model
from edgeser_export.graph import trace_module
from edgeser_export.streaming_state import StreamingState
from edgeser_training.cache.keys import compute_cache_key
from edgeser_training.features.front_end import STEP_SAMPLES
from edgeser_training.features.handcrafted.paper import PaperHCS, PaperHCW
from edgeser_training.features.handcrafted.voice_functionals import VoiceFunctionals
from edgeser_training.networks.vad import load_bundled_vad, pool_speech_steps

FeatureSetName = Literal["hcs", "hcw", "hcs-paper", "hcw-paper"]
FEATURE_SETS: dict[str, Callable[[], VoiceFunctionals | PaperHCS | PaperHCW]] = {
    "hcs": lambda: VoiceFunctionals(use_segments=True),
    "hcw": lambda: VoiceFunctionals(use_segments=False),
    "hcs-paper": PaperHCS,
    "hcw-paper": PaperHCW,
}
# Tracing takes seconds, and every cross-validation fold needs the same graph.
_traced_models: dict[str, onnx.ModelProto] = {}


class FeatureExtractor(nn.Module):
    """Maps audio [N] of whole hops to features [hops, F] and speech probabilities [hops]."""

    STORED_NAMES: ClassVar = {"detector": "gate"}

    def __init__(self, feature_set: str) -> None:
        super().__init__()
        self.functionals = FEATURE_SETS[feature_set]()
        self.hop_samples = self.functionals.hop_samples
        self.detector = load_bundled_vad()
        self._cache_key = compute_cache_key(feature_set, find_model("default"))
        self.eval()

    def forward(self, audio: Tensor, state: StreamingState) -> tuple[Tensor, Tensor]:
        frames = self.detector.front_end(audio, state)
        step_speech = self.detector.vad(frames, state).sigmoid()
        speech = pool_speech_steps(step_speech, self.hop_samples // STEP_SAMPLES)
        return self.functionals(audio, frames, speech, state), speech

    def trace_graph(self) -> onnx.ModelProto:
        """Return this module as an ONNX model, which is shared and must not be modified."""
        if self._cache_key not in _traced_models:
            output_names = (FEATURES_TENSOR_NAME, "speech")
            _traced_models[self._cache_key] = trace_module(self, self.hop_samples, output_names)
        return _traced_models[self._cache_key]
