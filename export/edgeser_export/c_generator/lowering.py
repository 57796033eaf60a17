"""Conversion of an ONNX graph, at the input size of one hop, to a `Program`."""

from collections import defaultdict

import onnx
from onnx import numpy_helper

from edgeser.contract import OUTPUTS
from edgeser.model import Model
from edgeser_export.c_generator import spectrum
from edgeser_export.c_generator.constant_folding import evaluate_node
from edgeser_export.c_generator.loops import add_reshape
from edgeser_export.c_generator.operators import OPERATORS, Node
from edgeser_export.c_generator.program import (
    Program,
    UnsupportedGraphError,
    View,
    create_view,
)

_SUPPORTED_OPSETS = range(13, 18)


def _select_required_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return the nodes that the contract's outputs depend on, in the graph's order."""
    required_names, nodes = set(OUTPUTS), []
    for node in reversed(graph.node):
        if required_names.intersection(node.output):
            if node.domain or any(attribute.HasField("g") for attribute in node.attribute):
                raise UnsupportedGraphError(f"operator {node.op_type}")
            required_names.update(filter(None, node.input))
            nodes.append(node)
    return nodes[::-1]


class _GraphLowering:
    def __init__(self, model: onnx.ModelProto, inputs: dict[str, View]) -> None:
        self.opset = next((opset.version for opset in model.opset_import if not opset.domain), 0)
        if self.opset not in _SUPPORTED_OPSETS:
            raise UnsupportedGraphError(f"opset {self.opset}")
        self.program = Program()
        self.views = dict(inputs)
        self.constants = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer
        }
        self.nodes = _select_required_nodes(model.graph)
        self.consumers: dict[str, list[onnx.NodeProto | None]] = defaultdict(list)
        for name in OUTPUTS:
            self.consumers[name].append(None)
        for node in self.nodes:
            for name in filter(None, node.input):
                self.consumers[name].append(node)

    def lower_nodes(self) -> None:
        replaced_names: set[str] = set()
        for node in self.nodes:
            if replaced_names.intersection(node.output):
                continue
            if all(name in self.constants for name in filter(None, node.input)):
                self.constants |= evaluate_node(node, self.constants, self.opset)
            elif chain := self._replace_spectrum(node):
                replaced_names.update(replaced.output[0] for replaced in chain)
            else:
                self._lower_node(node)

    def get_flat_view(self, name: str) -> View:
        view = self.views.get(name) or self.program.get_view(self.constants[name])
        return add_reshape(self.program, view, (-1,))

    def _replace_spectrum(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        """Lower a power spectrum that starts at `node`, if there is one. Returns its nodes."""
        chain = spectrum.find_spectrum_chain(node, self.consumers)
        frames = self.views.get(node.input[0])
        if not chain or frames is None:
            return []
        bins = spectrum.identify_bins(chain, frames.shape, self.constants, self.opset)
        if bins is None:
            return []
        self.views[chain[-1].output[0]] = spectrum.add_power_spectrum(self.program, frames, bins)
        return chain

    def _lower_node(self, node: onnx.NodeProto) -> None:
        if node.op_type not in OPERATORS:
            raise UnsupportedGraphError(f"operator {node.op_type}")
        inputs = [self.views.get(name) or self.constants.get(name) for name in node.input]
        attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
        result = OPERATORS[node.op_type](
            Node(self.program, node.op_type, inputs, attributes, len(node.output))
        )
        outputs = result if isinstance(result, list) else [result]
        if len(outputs) != len(node.output):
            raise UnsupportedGraphError(f"{node.op_type} with {len(node.output)} outputs")
        for name, value in zip(node.output, outputs, strict=True):
            if not isinstance(value, View):
                self.constants[name] = value
            elif name:
                self.views[name] = value


def lower_graph(model: Model) -> tuple[Program, dict[str, View]]:
    """Return the program, and a flat view of each of the contract's outputs."""
    sizes = {"audio": model.info.hop_samples, "state": model.state_size}
    inputs = {name: create_view((size,), name) for name, size in sizes.items()}
    lowering = _GraphLowering(onnx.load_from_string(model.path.read_bytes()), inputs)
    lowering.lower_nodes()
    return lowering.program, {name: lowering.get_flat_view(name) for name in OUTPUTS}
