"""Merging, splitting and running the two graphs of a handcrafted model.

The feature graph outputs the tensor `features` [hops, F], which is the classifier graph's input.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper

from edgeser.contract import FEATURES_TENSOR_NAME, INPUTS, OUTPUTS, SAMPLE_RATE
from edgeser.model import open_session
from edgeser.samples import Float32Array
from edgeser_training.families.handcrafted.subgraphs import ML_DOMAIN, ML_OPSET, concatenate_graphs
from edgeser_training.inference.speech_hops import SpeechHopOutputs

_HOPS_PER_CALL = 32


def merge_graphs(
    feature_model: onnx.ModelProto, classifier_graph: onnx.GraphProto, class_count: int
) -> onnx.ModelProto:
    """Return a model with the contract's outputs. `classifier_graph` computes `probabilities`."""
    graph = concatenate_graphs(feature_model.graph, classifier_graph)
    graph.value_info.append(graph.output[0])
    graph.output[0].CopyFrom(
        helper.make_tensor_value_info(OUTPUTS[0], onnx.TensorProto.FLOAT, ["hops", class_count])
    )
    opsets = [opset for opset in feature_model.opset_import if not opset.domain]
    if any(node.domain == ML_DOMAIN for node in graph.node):
        opsets.append(helper.make_opsetid(ML_DOMAIN, ML_OPSET))
    return helper.make_model(graph, opset_imports=opsets, ir_version=feature_model.ir_version)


def split_model(model: onnx.ModelProto) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """Return the feature model and the classifier model in `model`."""
    extractor = onnx.utils.Extractor(model)
    return (
        extractor.extract_model(list(INPUTS), [FEATURES_TENSOR_NAME, *OUTPUTS[1:]]),
        extractor.extract_model([FEATURES_TENSOR_NAME], [OUTPUTS[0]]),
    )


def pad_to_whole_hops(audio: Float32Array, hop_samples: int) -> Float32Array:
    """Pad the end of `audio` with its DC offset, as the runtime does."""
    return np.pad(audio, (0, -len(audio) % hop_samples), "mean", stat_length=hop_samples)


def run_feature_graph(
    session: Any, audio: Float32Array, block_samples: int
) -> tuple[Float32Array, Float32Array]:
    """Stream `audio` through `session` in blocks. Return features [hops, F] and speech [hops]."""
    state, block_outputs = np.zeros(session.get_inputs()[1].shape, np.float32), []
    for start in range(0, len(audio), block_samples):
        block = audio[start : start + block_samples]
        *outputs, state = session.run(None, {"audio": block, "state": state})
        block_outputs.append(outputs)
    features, speech = map(np.concatenate, zip(*block_outputs, strict=True))
    return features, speech


def create_feature_function(
    feature_model_bytes: bytes, hop_samples: int
) -> Callable[[Float32Array], SpeechHopOutputs]:
    """Return a function from a clip's audio to the features of its speech hops."""
    session = open_session(feature_model_bytes)

    def extract_features(audio: Float32Array) -> SpeechHopOutputs:
        audio = pad_to_whole_hops(audio, hop_samples)
        features, speech = run_feature_graph(session, audio, _HOPS_PER_CALL * hop_samples)
        return SpeechHopOutputs.from_hops(features, speech, hop_samples / SAMPLE_RATE)

    return extract_features


def create_classifier_function(
    classifier_model: onnx.ModelProto,
) -> Callable[[Float32Array], Float32Array]:
    """Return a function from features [rows, F] to probabilities [rows, C]."""
    session = open_session(classifier_model.SerializeToString())
    return lambda features: np.asarray(session.run(None, {FEATURES_TENSOR_NAME: features})[0])
