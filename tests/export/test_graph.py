import numpy as np
import onnx
import pytest
import torch

import edgeser
from edgeser.audio import read_audio
from edgeser.contract import ModelInfo
from edgeser.errors import ModelError
from edgeser.model import find_model
from edgeser_export.graph import export_model
from edgeser_export.int8 import load_weights
from edgeser_export.streaming_state import StreamingState
from edgeser_training.inference.streaming_outputs import compute_hop_embeddings
from edgeser_training.networks.student import Student, StudentArchitecture

INFO = ModelInfo(tuple("abcdef"), 3840, 32)


@pytest.fixture(scope="module")
def student():
    student = Student(6, StudentArchitecture(verify_speech=True)).eval().requires_grad_(False)
    load_weights(student, find_model("default"))
    return student


@pytest.fixture(scope="module")
def speech():
    return torch.from_numpy(read_audio(edgeser.SAMPLE)[: 18 * 3840])


def test_bundled_weights_reproduce_the_onnx_outputs_in_torch(student):
    (hops,) = compute_hop_embeddings(student, [read_audio(edgeser.SAMPLE)])
    expected = hops.compute_mean(student.head(torch.from_numpy(hops.values)).softmax(-1).numpy())
    actual = edgeser.Recognizer().predict(edgeser.SAMPLE).probabilities
    np.testing.assert_allclose(expected, list(actual.values()), atol=1e-3)


def test_student_is_causal(student, speech):
    perturbed = torch.cat([speech[: 9 * 3840], torch.randn(9 * 3840)])
    probabilities, _ = student(torch.stack([speech, perturbed]), StreamingState())
    np.testing.assert_allclose(probabilities[0, :9], probabilities[1, :9], atol=1e-6)
    assert (probabilities[0, 9:] - probabilities[1, 9:]).abs().max() > 0.01


@pytest.mark.parametrize(("gain", "offset"), [(0.01, 0), (4, 0), (1, 0.2)])
def test_student_is_invariant_to_gain_and_dc_offset(student, speech, gain, offset):
    speech = speech + 1e-3 * torch.randn(len(speech), generator=torch.Generator().manual_seed(0))
    outputs = student(torch.stack([speech, speech * gain + offset]), StreamingState())
    for output in outputs:
        np.testing.assert_allclose(output[0], output[1], atol=5e-3)


def test_int8_export_uses_ir_8_and_opset_17_and_halves_the_size(student, tmp_path):
    export_model(student, INFO, tmp_path / "float.onnx")
    export_model(student, INFO, tmp_path / "int8.onnx", int8=True)
    model = onnx.load(tmp_path / "int8.onnx")
    assert model.ir_version == 8
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
    assert (tmp_path / "int8.onnx").stat().st_size < (tmp_path / "float.onnx").stat().st_size / 2


@pytest.mark.parametrize(("name", "max_bytes"), [("default", 1_000_000), ("large", 10_000_000)])
def test_bundled_models_are_within_size_limits(name, max_bytes):
    assert find_model(name).stat().st_size <= max_bytes


class PowerRatioModel(torch.nn.Module):
    def __init__(self, depends_on_block_size):
        super().__init__()
        self.depends_on_block_size = depends_on_block_size

    def forward(self, audio, state):
        power = (audio * audio).reshape(-1, 3840).mean(1, keepdim=True)
        previous_power = state.prepend_history(power, 1, 1)[:-1]
        total_power = power.sum() if self.depends_on_block_size else power + previous_power
        ratio = previous_power / (total_power + 1e-12)
        return torch.cat([ratio, 1 - ratio], 1), power[:, 0]


def test_export_preserves_epsilon_constants(tmp_path):
    module = PowerRatioModel(depends_on_block_size=False)
    export_model(module, ModelInfo(("a", "b"), 3840, 32), tmp_path / "m.onnx")
    recognizer = edgeser.Recognizer(tmp_path / "m.onnx")
    assert not recognizer.predict(np.zeros(9000), sample_rate=16000).speech


def test_parity_failure_preserves_the_existing_file(tmp_path):
    (tmp_path / "m.onnx").write_bytes(b"existing model")
    module = PowerRatioModel(depends_on_block_size=True)
    with pytest.raises(ModelError, match="differs from its source"):
        export_model(module, ModelInfo(("a", "b"), 3840, 32), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_bytes() == b"existing model"


def test_load_weights_rejects_another_architecture():
    with pytest.raises(ModelError, match="another network"):
        load_weights(Student(6, StudentArchitecture(width=64)), find_model("default"))
