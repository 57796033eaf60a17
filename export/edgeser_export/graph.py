"""Export of a streaming torch module as one ONNX file that meets the model contract."""

import copy
import io
import logging
import os
import warnings
from dataclasses import replace

import numpy as np
import onnx
import onnx_ir
import torch
from numpy.typing import NDArray
from onnx_ir.passes import common as passes
from onnxscript import optimizer
from torch import Tensor, nn

from edgeser.atomic import write_atomically
from edgeser.contract import EMBEDDING_TENSOR_NAME, SAMPLE_RATE, ModelInfo
from edgeser_export.four_bit import get_packed_weights, store_as_four_bit
from edgeser_export.int8 import round_weights, store_as_int8
from edgeser_export.parity import check_parity, create_probe_audio
from edgeser_export.streaming_state import StreamingState
from edgeser_export.tensor_names import HEAD_WEIGHT_NAME, get_stored_names

IR_VERSION = 8
OPSET = 17
_WRAPPER_PREFIX = "wrapped."


class _FlatStateWrapper(nn.Module):
    """Gives `module` the contract's signature, in which the state is one flat tensor."""

    def __init__(self, module: nn.Module, state_sizes: list[int]) -> None:
        super().__init__()
        self.wrapped = module
        self.state_sizes = state_sizes

    def forward(self, audio: Tensor, flat_state: Tensor) -> tuple[Tensor, ...]:
        state = StreamingState(torch.split(flat_state, self.state_sizes))
        outputs = self.wrapped(audio, state)
        return *outputs, torch.cat([tensor.reshape(-1) for tensor in state.next_tensors])


def _rename_tensors(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for tensor in graph.initializer:
        tensor.name = names.get(tensor.name, tensor.name)


def _fold_constants(model: onnx.ModelProto) -> onnx.ModelProto:
    """Run only exact passes: onnxscript's rewriter removes near-zero constants such as epsilons."""
    logging.getLogger("onnx_ir").setLevel(logging.ERROR)  # It logs a warning for every weight.
    ir_model = onnx_ir.serde.deserialize_model(model)
    optimizer.fold_constants(ir_model, onnx_shape_inference=True)
    for graph_pass in (
        passes.RemoveUnusedNodesPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.IdentityEliminationPass(),
    ):
        graph_pass(ir_model)
    return onnx_ir.serde.serialize_model(ir_model)


def _normalize_graph(graph: onnx.GraphProto, module: nn.Module) -> None:
    """Apply the stored weight names, name the `embedding` tensor, and remove tracing metadata."""
    del graph.input[2:]
    del graph.value_info[:]
    stored_names = get_stored_names(module)
    _rename_tensors(graph, {_WRAPPER_PREFIX + name: stored_names[name] for name in stored_names})
    head_inputs = [node.input[0] for node in graph.node if HEAD_WEIGHT_NAME in node.input]
    _rename_tensors(graph, dict.fromkeys(head_inputs, EMBEDDING_TENSOR_NAME))
    for node in graph.node:
        node.ClearField("name")
        node.ClearField("metadata_props")


def trace_module(
    module: nn.Module, hop_samples: int, outputs: tuple[str, ...] = ("probabilities", "speech")
) -> onnx.ModelProto:
    """Trace `module(audio [N], state)`, on the CPU. Each of `outputs` has one row per hop."""
    audio, state = torch.from_numpy(create_probe_audio(hop_samples)), StreamingState()
    with torch.no_grad():
        example_outputs = module.eval()(audio, state)
    state_sizes = [tensor.numel() for tensor in state.next_tensors]
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        # The TorchScript exporter keeps LSTM as one operator and emits the fewest nodes.
        # Weights are exported as inputs, so constant folding neither renames nor transforms them.
        torch.onnx.export(
            _FlatStateWrapper(module, state_sizes).eval(),
            (audio, torch.zeros(sum(state_sizes))),
            buffer,  # type: ignore[arg-type]
            input_names=["audio", "state"],
            output_names=[*outputs, "next_state"],
            dynamic_axes={"audio": {0: "samples"}},
            opset_version=OPSET,
            dynamo=False,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,
        )
    model = _fold_constants(onnx.load_from_string(buffer.getvalue()))
    _normalize_graph(model.graph, module)
    shapes = [["hops", *output.shape[1:]] for output in example_outputs] + [[sum(state_sizes)]]
    for output, shape in zip(model.graph.output, shapes, strict=True):
        output.CopyFrom(
            onnx.helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, shape)
        )
    model.ir_version = IR_VERSION
    return model


def serialize_model(model: onnx.ModelProto, info: ModelInfo) -> bytes:
    """Add `info` to `model` as metadata, validate it, and return the file's bytes."""
    onnx.helper.set_model_props(model, info.to_metadata())
    onnx.checker.check_model(model)
    model_bytes: bytes = model.SerializeToString()
    return model_bytes


def export_model(
    module: nn.Module,
    info: ModelInfo,
    path: str | os.PathLike[str],
    *,
    int8: bool = False,
    audio: NDArray[np.float32] | None = None,
) -> None:
    """Write `module(audio, state) -> (probabilities, speech)` if it passes the parity check.

    `module` may be on any device, and is not modified. The check runs on `audio`, or on a synthetic
    signal. With `int8`, the reference is `module` with identically quantised weights, so the check
    does not measure the accuracy lost to quantisation.
    """
    module = copy.deepcopy(module).cpu().eval()
    packed_weights = get_packed_weights(module)
    int8_names = round_weights(module, packed_weights) if int8 else set()
    model = trace_module(module, info.hop_samples)
    stored_names = get_stored_names(module)
    store_as_int8(model.graph, {stored_names[name] for name in int8_names})
    store_as_four_bit(
        model.graph, {stored_names[name]: packed_weights[name] for name in packed_weights}
    )
    precision = {"precision": ("int8" if int8 else "float32") + " and 4-bit" * bool(packed_weights)}
    model_bytes = serialize_model(model, replace(info, provenance={**info.provenance, **precision}))
    check_parity(
        module, model_bytes, info, create_probe_audio(3 * SAMPLE_RATE) if audio is None else audio
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(model_bytes)
