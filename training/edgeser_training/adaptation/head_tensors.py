"""Reading and replacing the linear head of a neural model file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from scipy.special import softmax

from edgeser.contract import EMBEDDING_TENSOR_NAME, ModelInfo
from edgeser.errors import ModelError
from edgeser_training.inference.embeddings import HEAD_BIAS, HEAD_WEIGHT
from edgeser_training.inference.speech_hops import SpeechHopOutputs

Float64Array = NDArray[np.float64]


@dataclass(frozen=True)
class LinearHead:
    """The classifier softmax(embedding @ weight.T + bias)."""

    labels: tuple[str, ...]
    weight: Float64Array  # [class_count, embedding_size]
    bias: Float64Array  # [class_count]

    def compute_logits(self, embeddings: NDArray[np.floating]) -> Float64Array:
        return np.asarray(embeddings @ self.weight.T + self.bias)

    def compute_probabilities(self, embeddings: NDArray[np.floating]) -> Float64Array:
        return np.asarray(softmax(self.compute_logits(embeddings), axis=-1))

    def predict_clips(self, clip_embeddings: Sequence[SpeechHopOutputs]) -> Float64Array:
        """Return probabilities [clip_count, class_count], pooled as in `Recognizer.predict`."""
        return np.array(
            [hops.compute_mean(self.compute_probabilities(hops.values)) for hops in clip_embeddings]
        )

    def with_labels(self, labels: Sequence[str]) -> "LinearHead":
        """Select the rows of `labels`. A new label gets the mean row, so it is never the argmax."""
        indices = [self.labels.index(label) if label in self.labels else -1 for label in labels]
        weight = np.vstack([self.weight, self.weight.mean(axis=0)])
        bias = np.append(self.bias, self.bias.mean())
        return LinearHead(tuple(labels), weight[indices], bias[indices])


def read_head(model: onnx.ModelProto, labels: tuple[str, ...]) -> LinearHead:
    """Return the head of `model`, or raise `ModelError` if it has no linear head."""
    _check_linear_head(model.graph)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    weight, bias = (numpy_helper.to_array(tensors[name]) for name in (HEAD_WEIGHT, HEAD_BIAS))
    return LinearHead(labels, weight.astype(np.float64), bias.astype(np.float64))


def serialize_with_head(model: onnx.ModelProto, head: LinearHead, info: ModelInfo) -> bytes:
    """Serialize a copy of `model` with `head`, its labels, and the other metadata in `info`."""
    adapted_model = onnx.ModelProto()
    adapted_model.CopyFrom(model)
    values = {HEAD_WEIGHT: head.weight, HEAD_BIAS: head.bias}
    for tensor in adapted_model.graph.initializer:
        if (name := tensor.name) in values:
            tensor.CopyFrom(numpy_helper.from_array(values[name].astype(np.float32), name))
    del adapted_model.graph.value_info[:]
    for output in adapted_model.graph.output:
        if output.name == "probabilities":
            shape = ("hops", len(head.labels))
            output.CopyFrom(
                helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, shape)
            )
    helper.set_model_props(adapted_model, replace(info, labels=head.labels).to_metadata())
    model_bytes: bytes = adapted_model.SerializeToString()
    return model_bytes


def _check_linear_head(graph: onnx.GraphProto) -> None:
    """Raise `ModelError` unless `probabilities` is softmax(embedding @ weight.T + bias)."""
    producers = {name: node for node in graph.node for name in node.output}
    output_node = producers.get("probabilities", onnx.NodeProto())
    layer = producers.get(output_node.input[0]) if output_node.op_type == "Softmax" else None
    if (
        layer
        and layer.op_type == "Gemm"
        and layer.input == [EMBEDDING_TENSOR_NAME, HEAD_WEIGHT, HEAD_BIAS]
    ):
        attributes = {item.name: helper.get_attribute_value(item) for item in layer.attribute}
        defaults = {"alpha": 1.0, "beta": 1.0, "transA": 0}
        if defaults | attributes == defaults | {"transB": 1}:
            return
    raise ModelError(
        "adaptation needs a neural model with a linear head; use default, large or a neural "
        "model from `edgeser train`, or retrain a handcrafted model with its recipe"
    )
