"""The ONNX operators that the generator implements, as of opsets 13 to 17.

Every tensor that depends on the model's inputs is float32. Booleans are stored as 0 and 1.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from edgeser_export.c_generator import loops
from edgeser_export.c_generator.matrices import add_lstm, add_matrix_product
from edgeser_export.c_generator.program import (
    Array,
    Program,
    UnsupportedGraphError,
    View,
    create_view,
)

_EXPRESSIONS = {
    "Abs": "fabsf({0})",
    "Add": "{0} + {1}",
    "Div": "{0} / {1}",
    "Exp": "expf({0})",
    "Greater": "{0} > {1} ? 1.0f : 0.0f",
    "Less": "{0} < {1} ? 1.0f : 0.0f",
    "Log": "logf({0})",
    "Max": "{0} < {1} ? {1} : {0}",
    "Min": "{0} > {1} ? {1} : {0}",
    "Mul": "{0} * {1}",
    "Neg": "-{0}",
    "Relu": "{0} < 0.0f ? 0.0f : {0}",
    "Sigmoid": "1.0f / (1.0f + expf(-{0}))",
    "Sqrt": "sqrtf({0})",
    "Sub": "{0} - {1}",
    "Tanh": "tanhf({0})",
    "Where": "{0} > 0.0f ? {1} : {2}",
}


@dataclass(frozen=True)
class Node:
    """An ONNX node whose inputs are views, constant arrays, or None where they are omitted."""

    program: Program
    operator: str
    inputs: Sequence[View | Array | None]
    attributes: dict[str, Any]
    output_count: int

    def get_optional_input(self, index: int) -> View | Array | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def get_input(self, index: int) -> View | Array:
        value = self.get_optional_input(index)
        if value is None:
            raise UnsupportedGraphError(f"{self.operator} without input {index}")
        return value

    def get_view(self, index: int) -> View:
        return self.program.get_view(self.get_input(index))

    def get_constant(self, index: int, default: Any = None) -> Array:
        if default is not None and self.get_optional_input(index) is None:
            return np.asarray(default)
        value = self.get_input(index)
        if isinstance(value, View):
            raise UnsupportedGraphError(f"{self.operator} whose input {index} is not constant")
        return value

    def require_attributes(self, **expected: object) -> None:
        """Raise unless each attribute is absent or has the value in `expected`."""
        for name, value in expected.items():
            if self.attributes.get(name, value) != value:
                raise UnsupportedGraphError(f"{self.operator} with {name}={self.attributes[name]}")

    def rearrange(self, function: Callable[[Array], Array]) -> View:
        return loops.add_rearrangement(self.program, self.get_view(0), function)


def _lower_elementwise(node: Node) -> View:
    expression = _EXPRESSIONS[node.operator]
    if node.operator in ("Max", "Min") and len(node.inputs) != 2:
        raise UnsupportedGraphError(f"{node.operator} with {len(node.inputs)} inputs")
    inputs = map(node.get_input, range(len(node.inputs)))
    return loops.add_elementwise(node.program, expression, *inputs)


def _lower_clip(node: Node) -> View:
    view = node.get_view(0)
    for index, operator in ((1, "Max"), (2, "Min")):
        if (limit := node.get_optional_input(index)) is not None:
            view = loops.add_elementwise(node.program, _EXPRESSIONS[operator], view, limit)
    return view


def _lower_cast(node: Node) -> View:
    node.require_attributes(to=onnx.TensorProto.FLOAT)
    return node.get_view(0)


def _lower_shape(node: Node) -> Array:
    axes = slice(node.attributes.get("start"), node.attributes.get("end"))
    return np.array(node.get_input(0).shape[axes], np.int64)


def _lower_reshape(node: Node) -> View:
    node.require_attributes(allowzero=0)
    view, lengths = node.get_view(0), node.get_constant(1).tolist()
    shape = tuple(length or view.shape[axis] for axis, length in enumerate(lengths))
    return loops.add_reshape(node.program, view, shape)


def _lower_flatten(node: Node) -> View:
    view = node.get_view(0)
    row_count = math.prod(view.shape[: node.attributes.get("axis", 1)])
    return loops.add_reshape(node.program, view, (row_count, -1))


def _lower_squeeze(node: Node) -> View:
    axes = tuple(node.get_constant(1, default=()))
    return node.rearrange(lambda indices: indices.squeeze(axes or None))


def _lower_unsqueeze(node: Node) -> View:
    return node.rearrange(lambda indices: np.expand_dims(indices, tuple(node.get_constant(1))))


def _lower_transpose(node: Node) -> View:
    return node.rearrange(lambda indices: indices.transpose(node.attributes.get("perm")))


def _lower_gather(node: Node) -> View:
    axis = node.attributes.get("axis", 0)
    return node.rearrange(lambda indices: indices.take(node.get_constant(1), axis))


def _lower_slice(node: Node) -> View:
    view, starts, ends = node.get_view(0), node.get_constant(1), node.get_constant(2)
    axes = node.get_constant(3, default=range(len(starts)))
    steps = node.get_constant(4, default=[1] * len(starts))
    slices = [slice(None)] * len(view.shape)
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        slices[axis] = slice(*map(int, bounds))
    return view[tuple(slices)]


def _lower_split(node: Node) -> list[View]:
    view, axis = node.get_view(0), node.attributes.get("axis", 0)
    equal_sizes = [view.shape[axis] // node.output_count] * node.output_count
    ends = np.cumsum(node.get_constant(1, default=equal_sizes))
    return [View(view.buffer, indices) for indices in np.split(view.indices, ends[:-1], axis)]


def _lower_concat(node: Node) -> View:
    inputs = [node.get_input(index) for index in range(len(node.inputs))]
    return loops.add_concatenation(node.program, inputs, node.attributes["axis"])


def _move_axes_last(view: View, axes: Sequence[int]) -> View:
    return view.rearrange(lambda indices: np.moveaxis(indices, axes, range(-len(axes), 0)))


def _lower_reduction(node: Node) -> View:
    node.require_attributes(noop_with_empty_axes=0)
    view = node.get_view(0)
    axes = node.attributes.get("axes") or node.get_constant(1, default=()).tolist()
    axes = axes or list(range(len(view.shape)))
    moved = _move_axes_last(view, axes)
    if node.operator == "ReduceMax":
        result = loops.add_maximum(node.program, moved, len(axes))
    else:
        update = "total + {0} * {0}" if node.operator == "ReduceSumSquare" else "total + {0}"
        result = loops.add_reduction(node.program, [moved], len(axes), update)
    if node.operator == "ReduceMean":
        count = math.prod(view.shape[axis] for axis in axes)
        result = loops.add_elementwise(node.program, f"{{0}} / {count}.0f", result)
    if node.attributes.get("keepdims", 1):
        return result.rearrange(lambda indices: np.expand_dims(indices, axes))
    return result


def _lower_softmax(node: Node) -> View:
    program, axis = node.program, node.attributes.get("axis", -1)
    logits = _move_axes_last(node.get_view(0), [axis])
    maximum = loops.add_maximum(program, logits, 1)
    exponentials = loops.add_elementwise(program, "expf({0} - {1})", logits, maximum[..., None])
    total = loops.add_reduction(program, [exponentials], 1, "total + {0}")
    result = loops.add_elementwise(program, "{0} / {1}", exponentials, total[..., None])
    return result.rearrange(lambda indices: np.moveaxis(indices, -1, axis))


def _lower_cumulative_sum(node: Node) -> View:
    node.require_attributes(exclusive=0, reverse=0)
    axis = node.get_constant(1).item()
    terms = _move_axes_last(node.get_view(0), [axis])
    sums = create_view(terms.shape)
    operations = node.program.operations
    operations.append(loops.create_assignment(sums[..., :1], "{0}", terms[..., :1]))
    if terms.shape[-1] > 1:
        inputs = sums[..., :-1], terms[..., 1:]
        operations.append(loops.create_assignment(sums[..., 1:], "{0} + {1}", *inputs))
    return sums.rearrange(lambda indices: np.moveaxis(indices, -1, axis))


def _lower_gemm(node: Node) -> View:
    node.require_attributes(alpha=1.0, beta=1.0, transA=0)
    right = node.get_input(1)
    if node.attributes.get("transB"):
        right = right.rearrange(np.transpose) if isinstance(right, View) else right.T
    return add_matrix_product(node.program, node.get_input(0), right, node.get_optional_input(2))


def _get_windows(node: Node, window_shape: Sequence[int], pad_value: float) -> View:
    """Convert the input [batch, channels, *lengths] to [batch, channels, *positions, *window]."""
    rank, view = len(window_shape), node.get_view(0)
    node.require_attributes(auto_pad=b"NOTSET", dilations=[1] * rank, strides=[1] * rank)
    pads = np.reshape(node.attributes.get("pads", [0] * 2 * rank), (2, rank))
    for axis, pad_lengths in enumerate(pads.T.tolist(), 2):
        if any(pad_lengths):
            constant = node.program.get_view(np.array(pad_value, np.float32))
            before, after = (
                constant.broadcast((*view.shape[:axis], length, *view.shape[axis + 1 :]))
                for length in pad_lengths
            )
            view = loops.add_concatenation(node.program, [before, view, after], axis)
    axes: Any = tuple(range(2, 2 + rank))
    return view.rearrange(lambda indices: sliding_window_view(indices, tuple(window_shape), axes))


def _lower_convolution(node: Node) -> View:
    node.require_attributes(group=1)
    kernel = node.get_view(1)  # [filters, channels, *window]
    rank = len(kernel.shape) - 2
    windows = _get_windows(node, kernel.shape[2:], 0)
    factors = [
        windows.rearrange(lambda indices: np.moveaxis(indices, 1, rank + 1)[:, None]),
        kernel[(slice(None), *[None] * rank)],
    ]
    result = loops.add_reduction(node.program, factors, rank + 1, "total + {0} * {1}")
    if node.get_optional_input(2) is None:
        return result
    bias = node.get_view(2)[(..., *[None] * rank)]
    return loops.add_elementwise(node.program, "{0} + {1}", result, bias)


def _lower_max_pool(node: Node) -> View:
    window_shape = node.attributes["kernel_shape"]
    windows = _get_windows(node, window_shape, -math.inf)
    return loops.add_maximum(node.program, windows, len(window_shape))


def _lower_lstm(node: Node) -> list[View]:
    node.require_attributes(
        direction=b"forward", layout=0, input_forget=0, clip=None, activations=None
    )
    steps, recurrent_matrix = node.get_view(0), node.get_constant(2)[0].T
    has_lengths_or_peepholes = any(node.get_optional_input(index) is not None for index in (4, 7))
    if steps.shape[1] != 1 or has_lengths_or_peepholes:
        raise UnsupportedGraphError("LSTM with a batch, sequence_lens or peepholes")
    biases = node.get_constant(3, default=np.zeros(2 * recurrent_matrix.shape[1], np.float32))
    weights = node.get_constant(1)[0].T, recurrent_matrix, biases.reshape(2, -1).sum(0)
    initial_states = node.get_view(5)[0], node.get_view(6)[0]
    outputs, cell = add_lstm(node.program, steps[:, 0], weights, *initial_states)
    return [outputs[:, None, None], outputs[None, -1:], cell[None]][: node.output_count]


OPERATORS: dict[str, Callable[[Node], View | Array | list[View]]] = {
    **dict.fromkeys(_EXPRESSIONS, _lower_elementwise),
    **dict.fromkeys(("ReduceMax", "ReduceMean", "ReduceSum", "ReduceSumSquare"), _lower_reduction),
    "Cast": _lower_cast,
    "Clip": _lower_clip,
    "Concat": _lower_concat,
    "Conv": _lower_convolution,
    "CumSum": _lower_cumulative_sum,
    "Flatten": _lower_flatten,
    "Gather": _lower_gather,
    "Gemm": _lower_gemm,
    "Identity": lambda node: node.get_view(0),
    "LSTM": _lower_lstm,
    "MatMul": lambda node: add_matrix_product(node.program, node.get_input(0), node.get_input(1)),
    "MaxPool": _lower_max_pool,
    "Reshape": _lower_reshape,
    "Shape": _lower_shape,
    "Slice": _lower_slice,
    "Softmax": _lower_softmax,
    "Split": _lower_split,
    "Squeeze": _lower_squeeze,
    "Transpose": _lower_transpose,
    "Unsqueeze": _lower_unsqueeze,
}
