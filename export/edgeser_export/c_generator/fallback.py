"""C from emx-onnx-cgen, for graphs that `lowering` rejects. Its weights are all float32."""

import math
import re
import tempfile
from pathlib import Path

import onnx
from emx_onnx_cgen.compiler import Compiler, CompilerOptions
from emx_onnx_cgen.errors import CompilerError

from edgeser.contract import INPUTS, OUTPUTS
from edgeser.errors import ModelError
from edgeser.model import Model
from edgeser.operations import open_constant_folding_session
from edgeser_export.c_generator.memory import Allocation, assign_offsets
from edgeser_export.c_generator.program import StepFunction

_ENTRY_POINT = re.compile(r"_Bool graph_load\(.*?\nvoid graph\(.*?\) \{\n(.*)\}\n", re.DOTALL)
_DECLARATION = re.compile(r"    (\w+) (tmp\d+\w*)\[(\d+)\]((?:\[\d+\])*);\n")


def generate_float_step_function(model: Model) -> StepFunction:
    options = CompilerOptions(
        model_name="graph", large_temp_threshold_bytes=0, large_weight_threshold=0
    )
    try:
        generated = Compiler(options).compile(_build_single_hop_graph(model))
    except CompilerError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise ModelError(
            f"{model.path}: emx-onnx-cgen cannot compile it to C ({cause}); "
            "use the default model, or run this one on onnxruntime"
        ) from error
    definitions, body, _ = _ENTRY_POINT.split(generated)
    # Give the weights internal linkage, so that their names cannot collide with the caller's.
    definitions = re.sub(r"^extern const .*\n", "", definitions, flags=re.MULTILINE)
    definitions = definitions.replace("\nconst EMX_UNUSED ", "\nstatic const EMX_UNUSED ")
    body, scratch_fields = _allocate_scratch(
        re.sub(r"\bprobabilities\b", "(void *)probabilities", body)
    )
    return StepFunction(definitions, body, scratch_fields, supports_in_place_state=False)


def _build_single_hop_graph(model: Model) -> onnx.ModelProto:
    """Return the graph with static shapes and folded constants, so that weights stay in flash."""
    original = onnx.load_from_string(model.path.read_bytes())
    audio = next(tensor for tensor in original.graph.input if tensor.name == "audio")
    audio.type.tensor_type.shape.dim[0].dim_value = model.info.hop_samples
    outputs = [tensor for tensor in original.graph.output if tensor.name in OUTPUTS]
    original.graph.ClearField("output")
    original.graph.output.extend(outputs)

    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory, "folded.onnx"))
        open_constant_folding_session(original.SerializeToString(), optimized_model_filepath=path)
        folded = onnx.load(path)
    return onnx.helper.make_model(
        _strip_names(folded.graph),
        ir_version=original.ir_version,
        opset_imports=original.opset_import,
    )


def _strip_names(graph: onnx.GraphProto) -> onnx.GraphProto:
    """Remove names and doc strings, which emx-onnx-cgen copies unescaped into C comments."""
    new_names = {name: name for name in ("", *INPUTS, *OUTPUTS)}

    def assign_name(name: str) -> str:
        return new_names.setdefault(name, f"t{len(new_names)}")

    for node in graph.node:
        node.input[:] = map(assign_name, node.input)
        node.output[:] = map(assign_name, node.output)
        node.name = node.doc_string = ""
    for tensor in (*graph.initializer, *graph.value_info):
        tensor.name = assign_name(tensor.name)
    return onnx.helper.make_graph(
        graph.node,
        "edgeser",
        graph.input,
        graph.output,
        graph.initializer,
        value_info=graph.value_info,
    )


def _allocate_scratch(body: str) -> tuple[str, str]:
    """Replace the stack arrays in the C function `body` with pointers into `scratch`.

    Returns the new body and the field declarations of the scratch structure.
    """
    calls = _DECLARATION.sub("", body)
    use_lines: dict[str, list[int]] = {}
    for line_index, call in enumerate(calls.splitlines()):
        for name in re.findall(r"\w+", call):
            use_lines.setdefault(name, []).append(line_index)
    declarations = _DECLARATION.findall(body)
    pointers = fields = ""
    # One buffer per element type, because of C's strict aliasing rule.
    for buffer_type in sorted({c_type for c_type, *_ in declarations}):
        allocations = {
            (name, inner_shape): Allocation(
                int(length) * math.prod(map(int, re.findall(r"\d+", inner_shape))),
                use_lines[name][0],
                use_lines[name][-1],
            )
            for c_type, name, length, inner_shape in declarations
            if c_type == buffer_type
        }
        length = assign_offsets(allocations.values())
        fields += f"    {buffer_type} {buffer_type}_buffer[{length}];\n"
        for (name, inner_shape), allocation in allocations.items():
            address = f"scratch->{buffer_type}_buffer + {allocation.offset}"
            pointers += f"    {buffer_type} (*const {name}){inner_shape} = (void *)({address});\n"
    return pointers + calls, fields
