"""The student and window families, trained on real speech."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import edgeser
from edgeser.errors import DataError
from edgeser_training.cache.run_directory import RunDirectory
from edgeser_training.data.corpora import read_corpus
from edgeser_training.data.manifest import Clip
from edgeser_training.data.splits import Split, create_splits
from edgeser_training.evaluation.metrics import compute_macro_f1
from edgeser_training.experiments.recipe import load_recipe
from edgeser_training.inference.embeddings import embed_clips
from edgeser_training.networks.vad import VadNetwork, load_bundled_vad


@pytest.fixture(scope="module")
def emodb_split(shared_data):
    corpus = read_corpus("emodb", shared_data / "emodb")
    return create_splits(corpus.with_labels(["anger", "sadness"]))[0]


@pytest.fixture(scope="module")
def whisper_directory(get_encoder_directory):
    return get_encoder_directory("whisper-wide")


@pytest.fixture
def run(tmp_path):
    return RunDirectory(tmp_path / "run")


@pytest.fixture
def parse_recipe(tmp_path):
    def parse_recipe(text):
        (tmp_path / "recipe.toml").write_text(text)
        return load_recipe(tmp_path / "recipe.toml")

    return parse_recipe


def predict_with_export(trained, manifest, model_path):
    trained.export(model_path)
    recognizer = edgeser.Recognizer(model_path)
    results = [recognizer.predict(clip.audio) for clip in manifest.clips]
    return np.array([list(result.probabilities.values()) for result in results])


def read_metrics(run):
    return [json.loads(line) for line in run.metrics_path.read_text().splitlines()]


def test_finetune_learns_custom_labels(emodb_split, run, tmp_path):
    names = {"anger": "shouting", "sadness": "quiet"}
    parts = (emodb_split.train, emodb_split.dev, emodb_split.test)
    split = Split(*(part.rename_labels(names) for part in parts))
    recipe = load_recipe("finetune", ["voices=1", "loop.steps=25", "distil.rows=4"])
    trained = recipe.train_model(split, run)
    actual = predict_with_export(trained, split.test, tmp_path / "model.onnx")
    assert set(trained.summary.labels) == {"shouting", "quiet"}
    assert compute_macro_f1(split.test.vote_counts().argmax(1), actual.argmax(1)) > 0.9
    np.testing.assert_allclose(actual, trained.predict(split.test), atol=0.02)


@pytest.mark.parametrize("has_encoder_trunk", [False, True])
def test_distilled_student_exports_and_reloads_without_its_sources(
    emodb_split, whisper_directory, parse_recipe, run, tmp_path, has_encoder_trunk
):
    (tmp_path / "speech").mkdir()
    shutil.copy(edgeser.SAMPLE, tmp_path / "speech/sample.wav")
    trunk = f"shape = {{ encoder = '{whisper_directory}', encoder_depth = 1 }}"
    recipe = parse_recipe(f"""
        family = "student"
        voices = 2
        sources = {{ root = '{tmp_path}', unlabelled = {{ speech = 0.2 }} }}
        teacher = {{ encoder = '{whisper_directory}', layers = [1, 2], loop.steps = 5 }}
        {trunk if has_encoder_trunk else ""}
        distil.rows = 4
        loop.steps = 8
    """)
    train = emodb_split.train.subset(range(0, len(emodb_split.train.clips), 20))
    split = Split(train, emodb_split.dev.subset(range(3)), emodb_split.test.subset(range(3)))
    trained = recipe.train_model(split, run)
    expected = trained.predict(split.test)
    actual = predict_with_export(trained, split.test, tmp_path / "model.onnx")
    np.testing.assert_allclose(actual, expected, atol=2e-3)

    np.testing.assert_allclose(recipe.train_model(split, run).predict(split.test), expected, 1e-5)
    teacher_record, student_record = read_metrics(run)  # The second call has added no record.
    assert (teacher_record["stage"], teacher_record["dev_loss"]) == ("teacher", None)
    assert (student_record["stage"], student_record["step"]) == ("student", 8)
    assert min(student_record["train_loss"], student_record["dev_loss"]) > 0

    stored = recipe.locate_model(recipe.assemble_manifest(split), run)
    shutil.rmtree(tmp_path / "speech")
    np.testing.assert_allclose(stored.load_model().predict(split.test), expected, 1e-5)


@pytest.mark.parametrize("family", ["student", "window"])
def test_vad_trains_from_scratch(
    emodb_split, whisper_directory, parse_recipe, run, tmp_path, family
):
    window_settings = f"windows = 4\nshape = {{ encoder = '{whisper_directory}', layers = [1] }}"
    recipe = parse_recipe(f"""
        family = "{family}"
        voices = 1
        loop.steps = 1
        distil.rows = 4
        gate = {{ learn = true, rows = 5, loop.steps = 400 }}
        {window_settings if family == "window" else ""}
    """)
    train, dev = emodb_split.train.subset(range(40)), emodb_split.dev.subset(range(6))
    trained = recipe.train_model(replace(emodb_split, train=train, dev=dev), run)
    assert [record["stage"] for record in read_metrics(run)] == ["vad"] * 4 + [family]
    vad = next(module for module in trained.model.modules() if isinstance(module, VadNetwork))
    assert not vad.output.weight.cpu().equal(load_bundled_vad().vad.output.weight)
    trained.export(tmp_path / "model.onnx")
    recognizer = edgeser.Recognizer(tmp_path / "model.onnx")
    white_noise = np.random.default_rng(0).normal(0, 0.05, 48000)
    assert recognizer.predict(emodb_split.test.clips[0].audio).speech
    assert not recognizer.predict(white_noise, sample_rate=16000).speech


def test_missing_source_directory_error_names_the_setting(emodb_split, run, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DataError, match=r"--set sources\.root=DATA_ROOT"):
        load_recipe("default").train_model(emodb_split, run)


@pytest.mark.parametrize(("has_partner", "tuning_rows"), [(False, 0), (False, 4), (True, 0)])
def test_window_model_learns_and_its_export_matches_the_source_model(
    emodb_split, whisper_directory, parse_recipe, run, tmp_path, has_partner, tuning_rows
):
    partner_path = tmp_path / "partner.toml"
    partner_path.write_text('extends = "finetune"\nvoices = 1\nloop.steps = 10\ndistil.rows = 4')
    recipe = parse_recipe(f"""
        family = "window"
        partner = '{partner_path if has_partner else ""}'
        shape = {{ encoder = '{whisper_directory}', layers = [1, 2], four_bits = true }}
        voices = 1
        tuning = {{ rows = {tuning_rows} {", loop.steps = 10" if tuning_rows else ""} }}
        windows = 240
        distil.rows = 12
        loop.steps = 60
    """)
    split = replace(emodb_split, dev=emodb_split.dev.subset(range(6)))
    trained = recipe.train_model(split, run)
    actual = predict_with_export(trained, split.test, tmp_path / "model.onnx")
    assert compute_macro_f1(split.test.vote_counts().argmax(1), actual.argmax(1)) > 0.8
    was_tf32_allowed = torch.backends.cudnn.allow_tf32
    np.testing.assert_allclose(actual, trained.predict(split.test), atol=0.01)
    assert was_tf32_allowed and torch.backends.cudnn.allow_tf32
    embeddings = embed_clips(tmp_path / "model.onnx", [Clip(edgeser.SAMPLE)])
    assert embeddings.vectors.size == 256 + 160 * has_partner


def test_post_training_settings_reuse_the_checkpoint(emodb_split, run, tmp_path):
    split = replace(emodb_split, train=emodb_split.train.subset(range(12)))
    overrides = ["voices=1", "loop.steps=2", "distil.rows=4"]
    models = [
        load_recipe("finetune", [*overrides, *extra]).train_model(split, run)
        for extra in ([], ["acted_weight=0.5", "utterance_threshold=0.75"])
    ]
    assert len(read_metrics(run)) == 1
    weights = [trained.model.head.weight.flatten() for trained in models]
    assert torch.cosine_similarity(*weights, dim=0) < 0.95
    models[1].export(tmp_path / "model.onnx")
    assert edgeser.Recognizer(tmp_path / "model.onnx").info.utterance_threshold == 0.75


def test_variants_can_reuse_the_teacher_features_of_their_originals(
    emodb_split, whisper_directory, parse_recipe, tmp_path
):
    split, file_counts = replace(emodb_split, train=emodb_split.train.subset(range(8))), []
    for encode_variants in ("true", "false"):
        run = RunDirectory(tmp_path / encode_variants)
        parse_recipe(f"""
            family = "student"
            voices = 3
            shape.verify_speech = true
            distil.rows = 4
            loop.steps = 2
            [teacher]
            encoder = '{whisper_directory}'
            layers = [1]
            encode_variants = {encode_variants}
            loop.steps = 2
        """).train_model(split, run)
        file_counts.append(len(list(run.scratch_directory.glob("teacher-features-*"))))
    assert file_counts == [3, 1]
