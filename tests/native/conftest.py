import itertools

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from benchmarks import native_hosts
from edgeser.contract import ModelInfo
from edgeser.model import find_model, list_bundled_models
from edgeser.timing import read_sample_pcm
from firmware_notes.golden.make import read_golden_vectors, read_segment_input

LABELS = ("anger", 'déjà "vu" */ ??/ \\\n', "😀")

# A recurrent network whose output depends on its state, with float16 weights cast at load.
GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
tiny (float[N] audio, float[40] state)
    => (float[H, 3] probabilities, float[H] speech, float[40] next_state)
<int64[2] hop_shape = {-1, 320}, int64[3] step_shape = {-1, 1, 8},
 int64[3] state_shape = {1, 1, 20}, int64[2] row_shape = {-1, 20}, int64[1] flat_shape = {-1},
 int64[2] split_sizes = {20, 20}, float threshold = {0.2}>
{
    hops = Reshape(audio, hop_shape)
    filters = Cast<to = 1>(filters_float16)
    bands = MatMul(hops, filters)
    levels = Abs(bands)
    steps = Reshape(levels, step_shape)
    flat_hidden, flat_cell = Split(state, split_sizes)
    hidden = Reshape(flat_hidden, state_shape)
    cell = Reshape(flat_cell, state_shape)
    outputs, next_hidden, next_cell = LSTM<hidden_size = 20>(steps, W, R, , , hidden, cell)
    embedding = Reshape(outputs, row_shape)
    logits = Gemm(embedding, head)
    probabilities = Softmax(logits)
    level = ReduceMean<axes = [1], keepdims = 0>(levels)
    is_speech = Greater(level, threshold)
    speech = Cast<to = 1>(is_speech)
    joined_state = Concat<axis = 0>(next_hidden, next_cell)
    next_state = Reshape(joined_state, flat_shape)
}
"""
WEIGHTS = {"filters_float16": (320, 8), "W": (1, 80, 8), "R": (1, 80, 20), "head": (20, 3)}


@pytest.fixture(scope="session")
def make_model(tmp_path_factory):
    """Write the tiny model, with a string replacement in its graph or metadata overrides."""

    def write_model(replace=("", ""), **overrides):
        model = parser.parse_model(GRAPH.replace(*replace))
        rng = np.random.default_rng(0)
        for name, shape in WEIGHTS.items():
            dtype = np.float16 if name.endswith("float16") else np.float32
            values = rng.normal(0, 0.4, shape).astype(dtype)
            model.graph.initializer.append(numpy_helper.from_array(values, name))
        metadata = ModelInfo(LABELS, 320, 8).to_metadata() | overrides
        onnx.helper.set_model_props(model, {k: v for k, v in metadata.items() if v is not None})
        path = tmp_path_factory.mktemp("model") / "tiny.onnx"
        onnx.save(model, path)
        return path

    return write_model


@pytest.fixture(scope="session")
def tiny_model(make_model):
    return make_model()


@pytest.fixture(scope="session", params=list_bundled_models())
def bundled_model(request):
    return find_model(request.param)


@pytest.fixture(scope="session")
def hosts(skip_or_fail):
    if not native_hosts.IS_INSTALLED:
        skip_or_fail(native_hosts.NOT_INSTALLED_MESSAGE)
    return native_hosts


@pytest.fixture(scope="session")
def speech_pcm():
    """Under two seconds, which keeps emulated runs short, ending in the middle of a hop."""
    return read_sample_pcm()[:30_000]


@pytest.fixture(scope="session")
def sanitized_build(hosts):
    """The directory of a C host build with AddressSanitizer and UndefinedBehaviorSanitizer."""
    with pytest.MonkeyPatch.context() as patch:
        suppressions_path = hosts.ROOT / "tests/native/onnxruntime.leaks"
        patch.setenv("LSAN_OPTIONS", f"suppressions='{suppressions_path}':print_suppressions=0")
        yield hosts.build_library(hosts.SANITIZER_FLAGS)


@pytest.fixture
def assert_segments_match(hosts, tmp_path):
    """Run `cases`, in the format of the golden vectors, with the protocol of segments_check.c."""

    def run_and_compare(program, cases, pcm, tolerance, model_arguments=()):
        pcm.tofile(tmp_path / "input.pcm")
        chunk_sizes = itertools.cycle([160, len(pcm), 1, 4099])
        lines = [
            [*case["options"].values(), next(chunk_sizes), *case["flush_samples"]] for case in cases
        ]
        stdin = "".join(" ".join(map(str, line)) + "\n" for line in lines).encode()
        output = hosts.run_program([*program, tmp_path / "input.pcm", *model_arguments], stdin)
        actual = np.array([line.split() for line in output.splitlines()], float)
        keys = ("start_s", "end_s", "speech_s", "confidence")
        expected = np.array(
            [
                [index, *map(segment.get, keys), *segment["probabilities"]]
                for index, case in enumerate(cases)
                for segment in case["segments"]
            ]
        )
        np.testing.assert_allclose(actual[:, :4], expected[:, :4], rtol=0, atol=1e-6)
        np.testing.assert_allclose(actual[:, 4:], expected[:, 4:], rtol=0, atol=tolerance)

    return run_and_compare


@pytest.fixture
def assert_golden_segments_match(assert_segments_match):
    def run_and_compare(program, model_name, model_arguments=()):
        golden = read_golden_vectors(model_name)
        cases, tolerance = golden["segment_cases"], golden["tolerance"]
        assert_segments_match(program, cases, read_segment_input(), tolerance, model_arguments)

    return run_and_compare
