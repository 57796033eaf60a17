"""The golden vectors are current."""

import numpy as np
import pytest

from edgeser import Recognizer
from edgeser.model import list_bundled_models
from edgeser.segments import SegmentOptions
from firmware_notes.golden import make

STALE_MESSAGE = "the golden vectors are stale; run: python -m firmware_notes.golden.make"


def assert_rows_match(actual_rows, expected_rows, tolerance):
    for key in expected_rows[0]:
        actual, expected = ([row[key] for row in rows] for rows in (actual_rows, expected_rows))
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=STALE_MESSAGE)


def test_each_bundled_model_has_vectors():
    names = sorted(path.stem for path in make.GOLDEN_DIRECTORY.glob("*.json"))
    assert names == sorted(list_bundled_models()), STALE_MESSAGE


def test_hop_vectors_are_current(bundled_model):
    golden = make.read_golden_vectors(bundled_model.stem)
    current = make.compute_golden_vectors(bundled_model, make.read_input())
    hops = current.pop("hops")
    assert {key: golden[key] for key in current} == current, STALE_MESSAGE
    assert_rows_match(hops, golden["hops"], golden["tolerance"])

    results = Recognizer(bundled_model).stream(16_000).feed(make.read_input())
    assert {result.speech for result in results} == {True, False}
    for hop, result in zip(hops, results, strict=True):
        if result.speech:
            probabilities = list(result.probabilities.values())
            assert probabilities == pytest.approx(hop["probabilities"], abs=golden["tolerance"])


def test_segment_vectors_are_current(bundled_model):
    golden, recognizer = make.read_golden_vectors(bundled_model.stem), Recognizer(bundled_model)
    for case in golden["segment_cases"]:
        segments = make.compute_segments(
            recognizer,
            make.read_segment_input(),
            SegmentOptions(**case["options"]),
            case["flush_samples"],
        )
        vectors = [*map(make.convert_to_vector, segments)]
        assert_rows_match(vectors, case["segments"], golden["tolerance"])
