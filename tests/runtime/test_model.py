"""Loading of valid, incompatible and corrupt model files."""

import numpy as np
import onnx
import pytest

from edgeser import ModelError, Recognizer
from edgeser.contract import ModelInfo
from edgeser.model import list_bundled_models


def test_metadata_round_trips():
    info = ModelInfo(("怒り", 'a "b"'), 1600, 3, {"licence": "MIT"}, utterance_threshold=0.9)
    assert ModelInfo.from_metadata(info.to_metadata()) == info


@pytest.mark.parametrize("name", list_bundled_models())
def test_bundled_models_load_by_name(name):
    recognizer = Recognizer(name)
    assert recognizer.path.name == f"{name}.onnx"
    assert recognizer.labels == ("anger", "disgust", "fear", "happiness", "neutral", "sadness")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"format_version": None}, "not an edgeser model"),
        ({"format_version": "2"}, "newer.*upgrade edgeser"),
        ({"sample_rate": "8000"}, "sample_rate must be 16000"),
        ({"hop_samples": "0"}, "hop_samples"),
        ({"hop_samples": "9" * 5000}, "hop_samples"),
        ({"utterance_threshold": "1"}, "utterance_threshold .* got '1'"),
        ({"utterance_threshold": "nan"}, "utterance_threshold"),
        ({"utterance_threshold": "high"}, "utterance_threshold"),
        ({"max_hops": None}, "max_hops"),
        ({"labels": '["a", "a", "b"]'}, "labels"),
        ({"labels": '[["a"], 1, null]'}, "labels"),
        ({"labels": "[" * 100_000}, "labels"),
        ({"replace": ("audio", "waveform")}, "contract"),
        ({"replace": ("float[1] state", "float[S] state")}, "contract"),
        ({"replace": ("float[1]", "float[9000000000]")}, "contract"),
        ({"replace": ("ir_version: 8", "ir_version: 99")}, "upgrade onnxruntime"),
        ({"replace": ('"" : 17', '"" : 99')}, "upgrade onnxruntime"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_contract_violation_is_rejected_at_load(make_model, overrides, message):
    with pytest.raises(ModelError, match=rf"^\S+tiny.onnx: .*{message}.*$"):
        Recognizer(make_model(**overrides))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"labels": '["a", "b"]'}, "wrong shape"),
        ({"hop_samples": "1000"}, "failed during inference"),
        ({"replace": ("Softmax", "Log")}, "NaN"),
    ],
)
def test_inference_failure_raises_without_stderr_output(
    make_model, make_chirp, capfd, overrides, message
):
    with pytest.raises(ModelError, match=message):
        Recognizer(make_model(**overrides)).predict(make_chirp(16000), 16000)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("byte_count", [0, 10, 500])
def test_truncated_model_is_rejected_without_output(tiny_recognizer, tmp_path, capfd, byte_count):
    (tmp_path / "truncated.onnx").write_bytes(tiny_recognizer.path.read_bytes()[:byte_count])
    with pytest.raises(ModelError, match="not a complete"):
        Recognizer(tmp_path / "truncated.onnx")
    assert capfd.readouterr() == ("", "")


def test_unknown_name_error_lists_bundled_models():
    with pytest.raises(ModelError, match=r"no such model.*default"):
        Recognizer("huge")


def test_external_data_is_rejected(tiny_recognizer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.zeros(3, np.float32).tofile("weights.bin")
    model = onnx.load(tiny_recognizer.path)
    bias = next(tensor for tensor in model.graph.initializer if tensor.name == "bias")
    bias.ClearField("float_data")
    bias.data_location = onnx.TensorProto.EXTERNAL
    bias.external_data.add(key="location", value="weights.bin")
    (tmp_path / "external.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="self-contained"):
        Recognizer("external.onnx")
