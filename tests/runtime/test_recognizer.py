"""Encoded inputs, result fields, label restriction, embeddings, pickling and fork safety."""

import io
import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import pytest

from edgeser import SAMPLE, ModelError, Recognizer
from edgeser.audio import read_audio
from edgeser.model import list_bundled_models, open_session
from edgeser.result import estimate_confidence

# Each run holds a mutex, as onnxruntime's allocator does, but for long enough to make a fork
# during it certain.
FORK_SCRIPT = """
import os, signal, sys, threading, time
import numpy as np
import edgeser

recognizer = edgeser.Recognizer(sys.argv[1])
mutex, has_started = threading.Lock(), threading.Event()
run_session = recognizer._model._session.run

def run_with_mutex(*arguments):
    with mutex:
        has_started.set()
        time.sleep(0.2)
        return run_session(*arguments)

recognizer._model._session.run = run_with_mutex
samples = np.sin(np.arange(3840))
threading.Thread(target=recognizer.predict, args=(samples, 16000)).start()
has_started.wait()
if not (pid := os.fork()):
    signal.alarm(20)
    os._exit(not recognizer.predict(samples, 16000).speech)
assert os.waitpid(pid, 0)[1] == 0
assert recognizer.predict(samples, 16000).speech
"""


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview, io.BytesIO])
def test_encoded_bytes_give_result_of_file(tiny_recognizer, wrap):
    assert tiny_recognizer.predict(wrap(SAMPLE.read_bytes())) == tiny_recognizer.predict(SAMPLE)


def test_open_file_gives_result_of_path(tiny_recognizer):
    with SAMPLE.open("rb") as file:
        assert list(tiny_recognizer.segments(file)) == list(tiny_recognizer.segments(SAMPLE))


def test_to_dict_round_trips_through_json(tiny_recognizer):
    result = tiny_recognizer.predict(SAMPLE)
    record = result.to_dict()
    assert json.loads(json.dumps(record)) == record
    record["probabilities"].clear()
    assert result.to_dict()["probabilities"] == result.probabilities != {}
    assert tiny_recognizer.predict(np.zeros(8000), 8000).to_dict() == {
        **{"speech": False, "probabilities": {}, "emotions": [], "top": None},
        **{"start_s": 0, "end_s": 1, "confidence": 0, "speech_s": 0},
        **{"channel": None, "speaker": None},
    }


def test_confidence_grows_with_speech_from_chance_to_top_probability(tiny_recognizer):
    hop = np.sin(np.arange(3840))
    short, long = (tiny_recognizer.predict(np.tile(hop, count), 16000) for count in (1, 20))
    assert short.probabilities == pytest.approx(long.probabilities)
    assert 1 / 3 < short.confidence < long.confidence < long.probabilities[long.top]
    assert estimate_confidence(0.25, 4, 9.0) == 0.25


def test_labels_restrict_and_renormalise_every_result(tiny_recognizer):
    labels = ("neutral", "anger")
    recognizer = Recognizer(tiny_recognizer.path, labels=list(labels))
    assert recognizer.labels == recognizer.info.labels == labels
    restricted, unrestricted = (
        [each.predict(SAMPLE), *each.segments(SAMPLE), *each.timeline(SAMPLE)]
        for each in (recognizer, tiny_recognizer)
    )
    for result, reference in zip(restricted, unrestricted, strict=True):
        assert result.speech == reference.speech
        if result.speech:
            expected = np.array([reference.probabilities[label] for label in labels])
            assert tuple(result.probabilities) == labels
            assert list(result.probabilities.values()) == pytest.approx(expected / expected.sum())
            assert result.emotions == (result.top,) == (labels[expected.argmax()],)


@pytest.mark.parametrize("labels", [[], ["anger"], ["anger", "anger"], ["anger", "joy"], "anger"])
def test_invalid_labels_are_rejected(tiny_recognizer, labels):
    with pytest.raises(ModelError, match=r"labels is .*anger, neutral, sadness"):
        Recognizer(tiny_recognizer.path, labels=labels)


@pytest.mark.parametrize("name", [name for name in list_bundled_models() if name != "large"])
def test_embedding_is_classifier_input(name):
    recognizer = Recognizer(name)
    model = onnx.load(recognizer.path)
    tensor_name = "features" if "features" in recognizer.info.provenance else "embedding"
    model.graph.output.add(name=tensor_name)
    session = open_session(model.SerializeToString())
    hops = read_audio(SAMPLE)[: 5 * recognizer.info.hop_samples].reshape(5, -1)
    state, rows = np.zeros(session.get_inputs()[1].shape, np.float32), []
    for hop in hops:
        outputs = [tensor_name, "speech", "next_state"]
        (row,), (speech_score,), state = session.run(outputs, {"audio": hop, "state": state})
        rows += [row] if speech_score > 0.5 else []
    expected = np.average(rows, axis=0, weights=np.arange(1, len(rows) + 1))
    np.testing.assert_allclose(recognizer.embed(hops.ravel(), 16000), expected, 1e-3, 1e-3)


def test_embed_rejects_model_without_embedding(tiny_recognizer, capfd):
    with pytest.raises(ModelError, match="no tensor named embedding"):
        tiny_recognizer.embed(SAMPLE)
    assert capfd.readouterr().err == ""


def test_pickle_keeps_labels_and_survives_directory_change(tiny_recognizer, tmp_path, monkeypatch):
    shutil.copy(tiny_recognizer.path, tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)
    recognizer = Recognizer("model.onnx", labels=["sadness", "anger"])
    monkeypatch.chdir(tmp_path.parent)
    assert pickle.loads(pickle.dumps(recognizer)).predict(SAMPLE) == recognizer.predict(SAMPLE)


def test_unpickling_reloads_replaced_file(make_model):
    path = make_model()
    data = pickle.dumps(Recognizer(path))
    assert pickle.loads(data) is pickle.loads(data)
    make_model(recipe="replaced").replace(path)
    assert pickle.loads(data).info.provenance["recipe"] == "replaced"


def test_recognizer_works_in_process_pool():
    recognizer = Recognizer()
    assert str(recognizer.path).encode() not in pickle.dumps(recognizer)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(recognizer.predict, [SAMPLE] * 2)) == [recognizer.predict(SAMPLE)] * 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the platform has no fork")
def test_fork_waits_for_inference_in_other_threads(tiny_recognizer):
    subprocess.run(
        [sys.executable, "-c", FORK_SCRIPT, tiny_recognizer.path], check=True, timeout=120
    )
