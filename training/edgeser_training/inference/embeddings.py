"""Embeddings of a neural model file (the input of its head), computed without torch."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from edgeser import Recognizer
from edgeser.contract import EMBEDDING_TENSOR_NAME
from edgeser.errors import ModelError
from edgeser.model import find_model
from edgeser.samples import Float32Array
from edgeser_training.data.manifest import Clip
from edgeser_training.inference.batch import (
    get_probability_row,
    map_files_or_raise,
    predict_clip,
    run_on_clip,
)
from edgeser_training.inference.speech_hops import SpeechHopOutputs

# Tensor names in model files.
HEAD_WEIGHT = "head.weight"
HEAD_BIAS = "head.bias"

_CLASS_PROBABILITIES = "class_probabilities"

ModelSource = str | os.PathLike[str]


@dataclass(frozen=True)
class ClipEmbeddings:
    """Outputs pooled over speech hops as in `Recognizer.predict`; zeros if there is no speech."""

    vectors: Float32Array  # [clip_count, embedding_size]
    probabilities: Float32Array  # [clip_count, class_count]


def load_graph(model: ModelSource) -> onnx.ModelProto:
    """Validate a bundled model or a model file with the runtime, and parse it."""
    return onnx.load_model_from_string(Recognizer(model).path.read_bytes())


def has_embedding(model: ModelSource) -> bool:
    return bool(_get_embedding_size(load_graph(model)))


def embed_clips(model: ModelSource, clips: Sequence[Clip]) -> ClipEmbeddings:
    """Return one embedding and one probability row for each of `clips`."""
    with _open_embedding_recognizer(model) as (recognizer, class_count):
        outputs = np.array(
            map_files_or_raise(predict_clip, recognizer, clips, "Embedding"), np.float32
        )
    outputs = outputs.reshape(len(clips), len(recognizer.labels))
    return ClipEmbeddings(outputs[:, class_count:], outputs[:, :class_count])


def embed_hops(
    model: ModelSource, clips: Sequence[Clip]
) -> tuple[list[SpeechHopOutputs], list[SpeechHopOutputs]]:
    """Return (embeddings, probabilities) of the speech hops, each with one item per clip."""
    with _open_embedding_recognizer(model) as (recognizer, class_count):
        outputs = map_files_or_raise(_compute_hop_outputs, recognizer, clips, "Embedding")
    return (
        [replace(hops, values=hops.values[:, class_count:]) for hops in outputs],
        [replace(hops, values=hops.values[:, :class_count]) for hops in outputs],
    )


def _get_embedding_size(model: onnx.ModelProto) -> int:
    """Return the embedding's dimension, or 0 if `model` lacks an embedding or a head."""
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    tensor_names = {name for node in model.graph.node for name in node.output}
    if EMBEDDING_TENSOR_NAME not in tensor_names or not {HEAD_WEIGHT, HEAD_BIAS} <= shapes.keys():
        return 0
    return int(np.prod(shapes[HEAD_WEIGHT]) // np.prod(shapes[HEAD_BIAS]))


@contextmanager
def _open_embedding_recognizer(source: ModelSource) -> Iterator[tuple[Recognizer, int]]:
    """Yield a recognizer whose output is [probabilities, embedding], and the class count.

    The runtime thus applies the same framing, VAD and pooling to both. The modified model is a
    temporary file, because worker processes load it by path.
    """
    model, info = load_graph(source), Recognizer(source).info
    embedding_size, class_count = _get_embedding_size(model), len(info.labels)
    if not embedding_size:
        raise ModelError(
            f"{find_model(source)} has no embedding; use a neural model, such as default or large"
        )
    graph = model.graph
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [_CLASS_PROBABILITIES if name == "probabilities" else name for name in names]
    graph.node.append(
        onnx.helper.make_node(
            "Concat", [_CLASS_PROBABILITIES, EMBEDDING_TENSOR_NAME], ["probabilities"], axis=1
        )
    )
    del graph.value_info[:]
    output = next(output for output in graph.output if output.name == "probabilities")
    output.type.tensor_type.ClearField("shape")
    column_names = tuple(map(str, range(class_count + embedding_size)))
    onnx.helper.set_model_props(model, replace(info, labels=column_names).to_metadata())
    with TemporaryDirectory() as directory:
        path = Path(directory, "embedding.onnx")
        path.write_bytes(model.SerializeToString())
        yield Recognizer(path), class_count


def _compute_hop_outputs(recognizer: Recognizer, clip: Clip) -> SpeechHopOutputs:
    rows, is_speech = [], []
    for result in run_on_clip(recognizer.timeline, clip):
        rows.append(get_probability_row(result, len(recognizer.labels)).astype(np.float32))
        is_speech.append(result.speech)
    return SpeechHopOutputs.from_hops(np.array(rows), np.array(is_speech), recognizer.info.hop_s)
