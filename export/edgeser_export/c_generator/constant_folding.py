"""Evaluation of single ONNX nodes at export time."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from edgeser_export.c_generator.program import Array, UnsupportedGraphError


def evaluate_node(
    node: onnx.NodeProto, constants: Mapping[str, Array], opset: int
) -> dict[str, Array]:
    """Return the outputs of `node`, all of whose inputs are in `constants`."""
    inputs = {name: constants[name] for name in node.input if name}
    graph = onnx.helper.make_graph(
        [node],
        "node",
        [onnx.helper.make_empty_tensor_value_info(name) for name in inputs],
        [onnx.helper.make_empty_tensor_value_info(name) for name in node.output],
    )
    try:
        outputs = ReferenceEvaluator(graph, opsets={"": opset}).run(None, inputs)
    except (RuntimeError, TypeError, ValueError) as error:
        raise UnsupportedGraphError(f"{node.op_type} on constants") from error
    return dict(zip(node.output, map(np.asarray, outputs), strict=True))
