"""Replaces a subgraph that computes a power spectrum with an FFT.

A model file computes its DFT as two matrix products, which suits onnxruntime but takes 90 kB of
constants. A chain of nodes is replaced only if running it proves that it is a power spectrum.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from edgeser_export.c_generator.constant_folding import evaluate_node
from edgeser_export.c_generator.loops import add_contiguous_rows
from edgeser_export.c_generator.program import Array, Operation, Program, Shape, View, create_view

CHAIN_OPERATORS = (
    *("Reshape", "MatMul", "Reshape", "Transpose", "MatMul"),
    *("Mul", "Transpose", "Split", "Add", "Reshape"),
)
_RELATIVE_TOLERANCE = 1e-5


def find_spectrum_chain(
    first_node: onnx.NodeProto, consumers: Mapping[str, Sequence[onnx.NodeProto | None]]
) -> list[onnx.NodeProto]:
    """Return the nodes from `first_node` on, if they are an unbranched `CHAIN_OPERATORS`.

    In `consumers`, None stands for a graph output.
    """
    chain: list[onnx.NodeProto] = []
    candidates: list[onnx.NodeProto | None] = [first_node]
    for operator in CHAIN_OPERATORS:
        node = candidates[0] if len(set(map(id, candidates))) == 1 else None
        if node is None or node.op_type != operator:
            return []
        chain.append(node)
        candidates = [consumer for name in node.output for consumer in consumers.get(name, ())]
    return chain


def identify_bins(
    chain: Sequence[onnx.NodeProto], shape: Shape, constants: dict[str, Array], opset: int
) -> Array | None:
    """Return the DFT bin of each output column, or None if `chain` is not a power spectrum.

    `shape` is that of its input.
    """
    frames_name = chain[0].input[0]
    known_names = {frames_name, *constants, *(name for node in chain for name in node.output)}
    has_one_input = all(name in known_names for node in chain for name in node.input)
    if not has_one_input or len(shape) != 2 or shape[1] % 4:
        return None

    def run_chain(frames: Array) -> Array:
        tensors = constants | {frames_name: frames.astype(np.float32)}
        for node in chain:
            tensors |= evaluate_node(node, tensors, opset)
        return tensors[chain[-1].output[0]]

    # In this frame, the magnitude of each bin is its index.
    ramp = np.fft.irfft(np.arange(shape[1] // 2 + 1))
    magnitudes = np.sqrt(np.abs(run_chain(np.broadcast_to(ramp, shape))[0]))
    bins = np.rint(np.nan_to_num(magnitudes)).clip(0, shape[1] // 2).astype(int)
    noise = np.random.default_rng(0).normal(size=shape)
    actual, expected = run_chain(noise), np.abs(np.fft.rfft(noise))[:, bins] ** 2
    tolerance = _RELATIVE_TOLERANCE * expected.max()
    is_spectrum = actual.shape == expected.shape and np.abs(actual - expected).max() < tolerance
    return bins if is_spectrum else None


def add_power_spectrum(program: Program, frames: View, bins: Array) -> View:
    """Return the power of `frames` [rows, size] at `bins`, as [rows, bins]."""
    frames = add_contiguous_rows(program, frames)
    row_count, size = frames.shape
    program.add_kernel("spectrum")
    cosines = np.cos(2 * np.pi * np.arange(size + size // 4) / size).astype(np.float32)
    constants = ", ".join(map(program.add_constant, (cosines, bins.astype(np.int32))))
    output = create_view((row_count, len(bins)))

    def format_code(target: View, workspace: View, source: View) -> str:
        pointers = ", ".join(view.format_pointer() for view in (target, workspace, source))
        return f"compute_power_spectrum({pointers}, {constants}, {len(bins)}, {size});\n"

    outputs = [output, create_view((row_count, 2 * size))]
    program.operations.append(Operation(outputs, [frames], format_code, starts_row_loop=True))
    return output
