"""Array and stream inference, compared with a numpy implementation of the tiny model."""

from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from edgeser import SAMPLE, AudioError, Recognizer
from edgeser.audio import read_audio
from edgeser.convert import AudioConverter
from edgeser.summary import compute_hop_weights
from edgeser.timing import read_sample_pcm

hypothesis_settings = settings(max_examples=40, deadline=None, derandomize=True)


def convert_to_array(results):
    return np.array(
        [
            [result.start_s, result.end_s, *(result.probabilities.values() or [0] * 3)]
            for result in results
        ],
        float,
    )


def feed_in_chunks(recognizer, samples, sample_rate, chunk_sizes):
    stream, results, start = recognizer.stream(sample_rate), [], 0
    for chunk_size in cycle(chunk_sizes):
        results += stream.feed(samples[start : start + chunk_size])
        start += chunk_size
        if start >= len(samples):
            return results


def test_hop_results_match_numpy_reference(tiny_recognizer, make_chirp):
    hops = make_chirp(16000)[: 8 * 3840].reshape(8, -1).astype(float)
    power_ratio = (np.diff(hops) ** 2).sum(1) / (hops.var(1) * 3840)
    expected = softmax(np.outer(power_ratio, [4, 0, -4]) + np.array([-1, 0, 1]), axis=1)
    results = convert_to_array(tiny_recognizer.stream(16000).feed(hops.ravel()))
    np.testing.assert_allclose(results[:, 2:], expected, atol=1e-5)
    np.testing.assert_allclose(results[:, :2], np.arange(8)[:, None] * 0.24 + [0, 0.24])


def test_predict_is_weighted_mean_of_timeline(tiny_recognizer, make_chirp):
    samples = np.pad(make_chirp(16000), 3 * 3840)
    hops = list(tiny_recognizer.timeline(samples, 16000))
    weights = compute_hop_weights(np.array([hop.speech for hop in hops]), 0.24)
    expected = np.average(convert_to_array(hops)[:, 2:], axis=0, weights=weights)
    result = tiny_recognizer.predict(samples, 16000)
    assert list(result.probabilities.values()) == pytest.approx(expected)
    assert (result.start_s, result.end_s) == (0, len(samples) / 16000)


def test_emotions_are_labels_above_uniform_probability(tiny_recognizer, make_chirp):
    results = list(tiny_recognizer.timeline(make_chirp(16000), 16000))
    tones = np.sin(np.outer([3, 0.1, 0.1, 0.1, 3], np.arange(3840)))
    results.append(tiny_recognizer.predict(tones.ravel(), 16000))
    assert {len(result.emotions) for result in results} == {1, 2}
    for result in results:
        ranked = sorted(result.probabilities.items(), key=lambda pair: -pair[1])
        assert result.emotions == tuple(
            label for label, probability in ranked if probability > 1 / 3
        )
        assert result.top == ranked[0][0]


def test_silence_has_no_emotion(tiny_recognizer):
    result = tiny_recognizer.predict(np.zeros(8000, np.int16), 8000)
    assert (result.speech, result.probabilities, result.emotions) == (False, {}, ())
    assert (result.top, result.end_s) == (None, 1)


@hypothesis_settings
@given(st.lists(st.booleans(), max_size=60), st.sampled_from([0.1, 0.24, 0.5, 2.0]))
def test_hop_weights_match_reference_loop(speech, hop_s):
    expected, speech_hop_count, pause_hop_count = [], 0, 0
    for is_speech in speech:
        pause_hop_count = 0 if is_speech else pause_hop_count + 1
        speech_hop_count = 0 if pause_hop_count * hop_s >= 1 else speech_hop_count + is_speech
        expected.append(min(speech_hop_count * hop_s, 2) * is_speech)
    weights = compute_hop_weights(np.array([speech, speech], bool), hop_s)
    np.testing.assert_allclose(weights, [expected, expected])


@hypothesis_settings
@given(
    chunk_sizes=st.lists(st.integers(0, 20000), max_size=5).map(
        lambda chunk_sizes: [*chunk_sizes, 97]
    ),
    sample_rate=st.sampled_from([8000, 11025, 16000, 44100, 48000]),
    gains=st.sampled_from([1.0, [1.0], [0, 1.0], [1.0, -1.0], [0.5, 0, 1, 0, -1, 0.1]]),
)
def test_results_are_invariant_to_chunk_size(
    tiny_recognizer, make_chirp, chunk_sizes, sample_rate, gains
):
    samples = np.multiply.outer(make_chirp(sample_rate), gains).astype(np.float32)
    expected = convert_to_array(tiny_recognizer.stream(sample_rate).feed(samples))
    assert len(expected) >= 7
    np.testing.assert_allclose(
        convert_to_array(feed_in_chunks(tiny_recognizer, samples, sample_rate, chunk_sizes)),
        expected,
        atol=1e-6,
    )


@pytest.mark.parametrize("chunk_size", [7, 512, 3841, 30000])
def test_bundled_model_is_invariant_to_chunk_size_and_dtype(chunk_size):
    recognizer, pcm = Recognizer(), read_sample_pcm()
    expected = list(recognizer.timeline(pcm / 32768, 16000))
    del expected[len(pcm) // recognizer.info.hop_samples :]
    results = feed_in_chunks(recognizer, pcm, 16000, [chunk_size])
    assert any(result.speech for result in expected)
    for result, reference in zip(results, expected, strict=True):
        assert result.probabilities == pytest.approx(reference.probabilities, abs=1e-4)


@pytest.mark.parametrize(
    "transform",
    [
        lambda pcm: pcm,
        lambda pcm: pcm.astype(">i2"),
        lambda pcm: pcm.astype(np.int32) << 16,
        lambda pcm: (pcm >> 8).astype(np.int8),
        lambda pcm: ((pcm >> 8) + 128).astype(np.uint8),
        lambda pcm: (pcm / 32768).astype(np.float16),
        lambda pcm: (pcm / 32768).tolist(),
        lambda pcm: pcm.repeat(2)[::2],
        lambda pcm: pcm[None],
        lambda pcm: np.stack([pcm, pcm], axis=0),
        lambda pcm: np.stack([pcm, -pcm], axis=1),
    ],
)
def test_results_are_invariant_to_array_dtype_and_layout(tiny_recognizer, make_chirp, transform):
    pcm = np.round(make_chirp(16000) * 127).astype(np.int16) * 256
    expected = convert_to_array(tiny_recognizer.timeline(pcm / 32768, 16000))
    stream = tiny_recognizer.stream(16000)
    np.testing.assert_allclose(
        convert_to_array(tiny_recognizer.timeline(transform(pcm), 16000)), expected, atol=1e-6
    )
    np.testing.assert_allclose(
        convert_to_array(stream.feed(transform(pcm)) + stream.flush()), expected, atol=1e-6
    )


def test_stream_allows_dtype_changes_and_buffer_reuse(tiny_recognizer, make_chirp):
    pcm = np.round(make_chirp(48000) * 32767).astype(np.int16)
    stream, results, buffer = tiny_recognizer.stream(48000), [], np.empty(1000, np.int16)
    for index, buffer[:] in enumerate(pcm.reshape(-1, 1000)):
        results += stream.feed(buffer if index % 3 else buffer / 32768)
    np.testing.assert_allclose(
        convert_to_array(results),
        convert_to_array(tiny_recognizer.stream(48000).feed(pcm)),
        atol=1e-6,
    )


def test_downmix_preserves_both_channels_of_a_call(make_chirp):
    mono = make_chirp(16000)
    stereo = np.stack([np.pad(mono, (0, len(mono))), np.pad(mono / 4, (len(mono), 0))], axis=1)
    downmixed = AudioConverter(16000, 2).convert_samples(stereo.ravel(), is_last=True)
    np.testing.assert_allclose(downmixed[: len(mono)], mono)
    assert np.corrcoef(downmixed[len(mono) :], mono)[0, 1] > 0.99


def test_resampling_preserves_dc_offset_at_boundaries():
    converted = AudioConverter(44100, 1).convert_samples(
        np.full(44100, 0.3, np.float32), is_last=True
    )
    np.testing.assert_allclose(converted, np.full(16000, 0.3), atol=1e-6)


def test_flush_pads_partial_hop_with_dc_offset_and_resets_stream(tiny_recognizer, make_chirp):
    stream = tiny_recognizer.stream(16000)
    assert len(stream.feed(np.full(5000, 0.4))) == 1
    (last_result,) = stream.flush()
    assert (last_result.speech, last_result.start_s, last_result.end_s) == (
        False,
        0.24,
        5000 / 16000,
    )
    assert stream.flush() == []
    assert stream.feed(make_chirp(16000)) == tiny_recognizer.stream(16000).feed(make_chirp(16000))


@pytest.mark.parametrize(
    ("invalid_chunk", "cause"),
    [
        (np.array([0, np.nan], np.float32), "NaN"),
        (np.array([-np.inf, 0], np.float32), "NaN"),
        (np.array([0, -9000], np.float32), "32768"),
        (np.zeros((9, 2), np.float32), "2 channels"),
        (np.zeros((9, 2, 2), np.float32), "shape"),
        (np.zeros((99, 99), np.float32), "shape"),
        (np.zeros(9, complex), "complex128"),
        ([1, 2, 3], "int64"),
        (b"\0\0", "encoding="),
    ],
)
def test_invalid_chunk_is_rejected_and_leaves_stream_unchanged(
    tiny_recognizer, make_chirp, invalid_chunk, cause
):
    samples, stream = make_chirp(16000), tiny_recognizer.stream(16000)
    results = stream.feed(samples[:4998]) + stream.feed(samples[4998:5000])
    with pytest.raises(AudioError, match=cause):
        stream.feed(invalid_chunk)
    results += stream.feed(samples[5000:])
    np.testing.assert_allclose(
        convert_to_array(results),
        convert_to_array(tiny_recognizer.stream(16000).feed(samples)),
        atol=1e-6,
    )


@pytest.mark.parametrize(
    ("audio", "sample_rate", "cause"),
    [
        (np.zeros(9), None, "sample_rate="),
        (np.zeros(9), 16, "rate from 4000"),
        (np.zeros(9), float("nan"), "rate from 4000"),
        (np.zeros(9), "16000", "rate from 4000"),
        (np.zeros(0), 16000, "empty"),
        (np.array([np.nan]), 16000, "NaN"),
        (np.array([900], np.int32), 16000, "16-bit values"),
        (SAMPLE, 8000, "only to arrays"),
    ],
)
def test_timeline_validates_arguments_eagerly(tiny_recognizer, audio, sample_rate, cause):
    with pytest.raises(AudioError, match=cause):
        tiny_recognizer.timeline(audio, sample_rate)


def test_concurrent_streams_are_independent():
    recognizer, samples = Recognizer(), read_audio(SAMPLE)[:40000]

    def run_stream(index):
        return feed_in_chunks(
            recognizer, np.roll(samples, 999 * index), 16000 + 500 * (index % 3), [512]
        )

    with ThreadPoolExecutor(8) as pool:
        concurrent_results = list(pool.map(run_stream, range(32)))
    assert concurrent_results == [run_stream(index) for index in range(32)]
    assert concurrent_results[0] != concurrent_results[3]
