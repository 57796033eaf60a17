"""The C generator's operators, each compared with onnxruntime by the export's parity check."""

import re

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper, parser

from edgeser.contract import ModelInfo
from edgeser.model import Model, find_model, open_session
from edgeser_export import c_source
from edgeser_export.c_generator.memory import Allocation, assign_offsets
from edgeser_export.c_generator.schedule import generate_step_function
from edgeser_export.graph import export_model
from edgeser_training.features.spectrum import PowerSpectrum

HOP_SAMPLES = 840
# `x` is one hop as [4, 7, 30]. The tensors named y0, y1, ... are the outputs to compare.
GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
operators (float[840] audio, float[6] state)
    => (float[1, C] probabilities, float[1] speech, float[6] next_state)
{{
    x = Reshape(audio, [4, 7, 30])
    {nodes}
    probabilities = Concat<axis = 1>({outputs})
    speech = ReduceSum(state)
    first, second, third = Split(state)
    latest = Slice(audio, [0], [2])
    next_state = Concat<axis = 0>(latest, first, second)
}}
"""
CASES = {
    "elementwise": """
        row = Slice(x, [0], [1], [1]) y0 = Sub(x, row) y1 = Exp(x) y2 = Log(y1) y3 = Div(row, y1)
        y4 = Sqrt(y1) y5 = Neg(x) y6 = Sigmoid(x) y7 = Tanh(x) y8 = Relu(x) y9 = Max(x, y5)
        y10 = Min(x, row) mask = Less(x, row) y11 = Where(mask, y1, row)
        y12 = Clip(x, low, high) y13 = Clip(x, , high)""",
    "data_movement": """
        y0 = Transpose<perm = [2, 0, 1]>(x) y1 = Slice(x, [-2, 1], [-99, 99], [1, 2], [-2, 4])
        y2 = Gather<axis = 2>(x, [7, 0, 29, -3]) y3 = Gather<axis = 1>(y0, [1, 2])
        y4, y5 = Split<axis = -2>(x, [2, 5]) y6 = Concat<axis = 1>(y5, y4)
        expanded = Unsqueeze(y1, [0, -1]) y7 = Squeeze(expanded) shape = Shape(y0)
        y8 = Reshape(x, shape) y9 = Reshape(y5, [0, -1])""",
    "reductions": """
        y0 = ReduceMean<axes = [0, -1]>(x) y1 = ReduceSum<keepdims = 0>(x, [1])
        y2 = ReduceMax<axes = [-2]>(x) y3 = ReduceSumSquare<axes = [0]>(x) y4 = Softmax<axis = 1>(x)
        y5 = CumSum(x, axis) y6 = ReduceMax<keepdims = 0>(x)""",
    "windows": """
        y0 = Conv<pads = [2, 1]>(x, kernel, kernel_bias)
        y1 = MaxPool<kernel_shape = [5], pads = [2, 2]>(x)""",
    "matrix_products": """
        y0 = MatMul(x, dense) y1 = MatMul(x, quantized) y2 = MatMul(x, sparse)
        transposed = Transpose<perm = [0, 2, 1]>(x) y3 = MatMul(x, transposed)
        rows = Reshape(transposed, [-1, 30]) y4 = Gemm(rows, dense, dense_bias)
        y5 = Gemm<transB = 1>(rows, rows, high) wide = Reshape(x, [2, 420])
        y6 = MatMul(wide, tall_sparse) strided = Slice(wide, [0], [60], [1], [2])
        y7 = MatMul(strided, quantized)""",
}


def create_weights():
    rng = np.random.default_rng(0)
    codes = rng.integers(-127, 128, (30, 21))
    codes[0] = 127
    weights = {
        "low": -0.01,
        "high": 0.02,
        "kernel": rng.normal(size=(3, 7, 4)),
        "kernel_bias": rng.normal(size=3),
        "dense": rng.normal(size=(30, 13)),
        "dense_bias": rng.normal(size=13),
        "quantized": codes * rng.uniform(0.001, 0.01, 21),
        "sparse": rng.normal(size=(30, 9)) * (rng.random((30, 9)) < 0.2),
        "tall_sparse": rng.normal(size=(420, 8)) * (rng.random((420, 8)) < 0.2),
    }
    return {name: np.float32(value) for name, value in weights.items()} | {"axis": np.int64(1)}


def write_model(nodes, path):
    """Write `GRAPH` with `nodes`, in which a list of integers may stand for an input."""
    constants = create_weights()

    def name_constant(match):
        name = f"integers{len(constants)}"
        constants[name] = np.array(match[1].split(","), np.int64)
        return name

    names = sorted(set(re.findall(r"y\d+", nodes)))
    nodes += "".join(f" flat_{name} = Flatten<axis = 0>({name})" for name in names)
    text = GRAPH.format(nodes=nodes, outputs=", ".join(f"flat_{name}" for name in names))
    model = parser.parse_model(re.sub(r"(?<=, )\[([-\d, ]+)\]", name_constant, text))
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    )
    inputs = {"audio": np.zeros(HOP_SAMPLES, np.float32), "state": np.zeros(6, np.float32)}
    output_count = open_session(model.SerializeToString()).run(None, inputs)[0].size
    info = ModelInfo(tuple(map(str, range(output_count))), HOP_SAMPLES, 1)
    onnx.helper.set_model_props(model, info.to_metadata())
    onnx.save(model, path)
    return path


@pytest.fixture
def export_checked_source(require_program, tmp_path, monkeypatch):
    """A function that exports a model without the fallback, at a tight tolerance."""
    require_program("cc")
    monkeypatch.setattr(c_source, "TOLERANCE", 1e-4)

    def export(model):
        c_source.export_c(model, tmp_path / "model.c")
        assert "#define EDGESER_STATE_IN_PLACE" in (tmp_path / "model.h").read_text()
        return (tmp_path / "model.c").read_text()

    return export


@pytest.mark.parametrize("name", CASES)
def test_operators_match_onnxruntime(export_checked_source, tmp_path, name):
    source = export_checked_source(write_model(CASES[name], tmp_path / "model.onnx"))
    kernels = set(re.findall(r"^    multiply_(\w+)\(&", source, re.MULTILINE))
    expected = {"float", "int8_t", "sparse_uint8_t", "sparse_uint16_t"}
    assert kernels == (expected if name == "matrix_products" else set())


class SpectrumModel(torch.nn.Module):
    def __init__(self, size, radix):
        super().__init__()
        self.size = size
        self.spectrum = PowerSpectrum(np.hanning(size) / 10, radix, size // 2)

    def forward(self, audio, state):
        frames = state.stack_delayed_frames(audio.reshape(-1, self.size // 2), (1,), self.size // 2)
        power = self.spectrum(frames)
        return power.reshape(-1, 2 * self.spectrum.output_count), power[::2, 0]


@pytest.mark.parametrize(
    ("size", "radix", "basis_gain", "uses_fft"),
    [(400, 20, 1, True), (256, 16, 1, True), (256, 16, 1.001, False)],
)
def test_only_a_true_dft_becomes_an_fft(
    export_checked_source, tmp_path, size, radix, basis_gain, uses_fft
):
    module = SpectrumModel(size, radix)
    module.spectrum.second_basis[3] *= basis_gain
    labels = tuple(map(str, range(2 * module.spectrum.output_count)))
    export_model(module, ModelInfo(labels, size, 8), tmp_path / "model.onnx")
    assert ("compute_power_spectrum" in export_checked_source(tmp_path / "model.onnx")) == uses_fft


@pytest.mark.parametrize("name", ["hcs", "hcw"])
def test_handcrafted_models_need_no_fallback(name):
    assert "compute_power_spectrum" in generate_step_function(Model(find_model(name))).body


def test_live_allocations_never_overlap():
    rng = np.random.default_rng(0)
    allocations = [
        Allocation(rng.integers(1, 100), start, start + rng.integers(10))
        for start in rng.integers(100, size=200)
    ]
    occupancy = np.zeros((110, assign_offsets(allocations)), int)
    for item in allocations:
        occupancy[item.first_use : item.last_use + 1, item.offset : item.offset + item.size] += 1
    assert occupancy.max() == 1
    assert occupancy.sum() == sum(
        item.size * (item.last_use - item.first_use + 1) for item in allocations
    )


def test_scratch_size_of_a_chain_is_its_largest_adjacent_pair():
    sizes = np.random.default_rng(0).permutation([900, 1000, *[10] * 30])
    allocations = [Allocation(size, index, index + 1) for index, size in enumerate(sizes)]
    assert assign_offsets(allocations) == max(sizes[1:] + sizes[:-1])
