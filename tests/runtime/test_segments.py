"""Segments, intervals and split channels, compared with a batch reference implementation."""

import math
import subprocess
import sys
import tracemalloc
from itertools import cycle, islice, repeat
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from edgeser import SAMPLE, AudioError, Interval, Recognizer
from edgeser.audio import read_audio
from edgeser.contract import ModelInfo
from edgeser.sources import DecodedBlocks

HOP_SAMPLES, HOP_S = 4000, 0.25
# The samples script this model. A hop's speech score is its first sample plus the previous hop's
# second sample, and the logits grow with the hops since the state was zeroed.
SCRIPTED_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
scripted (float[N] audio, float[2] state)
    => (float[H, 2] probabilities, float[H] speech, float[2] next_state)
<int64[2] shape = {-1, 4000}, int64 first = {0}, int64 second = {1}, int64[1] zero = {0},
 int64[1] one = {1}, int64[1] last = {-1}, int64[1] end = {9999}, float[1, 2] weights = {0.1, -0.1},
 float unit = {1}>
{
    hops = Reshape(audio, shape)
    scores = Gather<axis = 1>(hops, first)
    carries = Gather<axis = 1>(hops, second)
    previous_carry, previous_total = Split(state)
    all_carries = Concat<axis = 0>(previous_carry, carries)
    delayed_carries = Slice(all_carries, zero, last)
    speech = Add(scores, delayed_carries)
    increments = Add(scores, unit)
    partial_totals = CumSum(increments, first)
    totals = Add(partial_totals, previous_total)
    embedding = Unsqueeze(totals, one)
    logits = MatMul(embedding, weights)
    probabilities = Softmax(logits)
    last_carry = Slice(carries, last, end)
    last_total = Slice(totals, last, end)
    next_state = Concat<axis = 0>(last_carry, last_total)
}
"""


@pytest.fixture(scope="module")
def recognizers(tmp_path_factory):
    """The scripted model for each utterance threshold."""
    directory, recognizers = tmp_path_factory.mktemp("scripted"), {}
    for threshold in (0.5, 0.8):
        model = onnx.parser.parse_model(SCRIPTED_GRAPH)
        info = ModelInfo(("late", "early"), HOP_SAMPLES, 16, utterance_threshold=threshold)
        onnx.helper.set_model_props(model, info.to_metadata())
        onnx.save(model, directory / f"{threshold}.onnx")
        recognizers[threshold] = Recognizer(directory / f"{threshold}.onnx")
    return recognizers


@pytest.fixture(scope="module")
def scripted(recognizers):
    return recognizers[0.5]


@pytest.fixture(scope="module")
def default_recognizer():
    return Recognizer()


def create_audio(scores, carries=0):
    hops = np.zeros((len(scores), HOP_SAMPLES), np.float32)
    hops[:, 0], hops[:, 1] = scores, carries
    return hops.ravel()


def parse_pattern(pattern):
    """Return audio with one hop per character: `#` is speech, `+` weak speech, `.` silence."""
    return create_audio([{"#": 0.9, "+": 0.6, ".": 0}[character] for character in pattern])


def get_hop_spans(results):
    return [(result.start_s / HOP_S, result.end_s / HOP_S) for result in results]


def convert_to_rows(results):
    return [[r.start_s, r.end_s, r.speech_s, *r.probabilities.values()] for r in results]


def feed_in_chunks(stream, samples, chunk_sizes):
    results, start = [], 0
    for chunk_size in cycle(chunk_sizes):
        if start >= len(samples):
            return results + stream.flush()
        results += stream.feed(samples[start : start + chunk_size])
        start += chunk_size


def compute_reference_rows(scores, carries, pause_hops, max_hops, threshold, utterance_threshold):
    """Apply the documented rules to whole arrays, with one run to the end per trigger."""

    def run_from(start):
        speech = np.full(len(scores), -1.0)
        speech[start:] = scores[start:] + np.append(0, carries[start:-1])
        totals = np.cumsum(np.where(np.arange(len(scores)) >= start, scores + 1, 0))
        return speech, softmax(np.outer(totals, [0.1, -0.1]), axis=1)

    odds = threshold / (1 - threshold) * utterance_threshold / (1 - utterance_threshold)
    rows, stop, previous_end, (speech, _) = [], 0, 0, run_from(0)
    while (triggers := np.flatnonzero(speech[stop:] > threshold)).size:
        trigger = stop + triggers[0]
        start = max(trigger - 1, previous_end)
        speech, probabilities = run_from(start)
        flags = "".join("#" if score > threshold else "." for score in speech)
        pause_start = (flags + "." * pause_hops).index("." * pause_hops, trigger)
        stop = min(pause_start + pause_hops, start + max_hops)
        indices = np.flatnonzero(speech[:stop] > threshold)
        if not indices.size:
            continue
        previous_end = indices[-1] + 1
        utterances = np.split(indices, np.flatnonzero(np.diff(indices) > 1 / HOP_S) + 1)
        if kept := [hops for hops in utterances if speech[hops].max() > odds / (1 + odds)]:
            weights = np.concatenate([np.arange(1, len(hops) + 1).clip(max=8) for hops in kept])
            mean = np.average(probabilities[np.concatenate(kept)], 0, weights)
            rows.append([start * HOP_S, previous_end * HOP_S, len(weights) * HOP_S, *mean])
    return rows


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**16),
    pause_hops=st.sampled_from([1, 2, 3, 6]),
    max_hops=st.sampled_from([2, 3, 7, 120]),
    threshold=st.sampled_from([0.25, 0.5, 0.75]),
    utterance_threshold=st.sampled_from([0.5, 0.8]),
    chunk_size=st.sampled_from([999, 4000, 9001, 50000]),
)
def test_segments_match_reference_for_arrays_and_any_chunk_size(
    recognizers, seed, pause_hops, max_hops, threshold, utterance_threshold, chunk_size
):
    rng = np.random.default_rng(seed)
    scores = np.repeat(rng.choice([0, 0, 0, 0.31, 0.63, 0.97], 20), rng.integers(1, 5, 20))
    carries = rng.choice([0, 0, 0, 0.6, -0.6], len(scores))
    expected = compute_reference_rows(
        scores, carries, pause_hops, max_hops, threshold, utterance_threshold
    )
    recognizer, audio = recognizers[utterance_threshold], create_audio(scores, carries)
    options = {
        "pause_s": pause_hops * HOP_S - 0.1,
        "max_segment_s": max_hops * HOP_S + 0.1,
        "speech_threshold": threshold,
    }
    stream = recognizer.stream(16000, unit="segment", **options)
    for results in (
        recognizer.segments(audio, 16000, **options),
        feed_in_chunks(stream, audio, [chunk_size]),
    ):
        np.testing.assert_allclose(convert_to_rows(results), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("pattern", "options", "expected_spans"),
    [
        ("....", {}, []),
        ("##.#..##...#", {}, [(0, 4), (5, 8), (10, 12)]),
        ("..#.#", {"pause_s": 0.01}, [(1, 3), (3, 5)]),
        (".#########", {"max_segment_s": 1}, [(0, 4), (4, 8), (8, 10)]),
        ("#" * 130, {}, [(0, 120), (120, 130)]),
        ("#" + "." * 130 + "#", {"pause_s": math.inf, "max_segment_s": math.inf}, [(0, 132)]),
        ("..++..##", {"speech_threshold": 0.7}, [(5, 8)]),
    ],
)
def test_segment_boundaries(scripted, pattern, options, expected_spans):
    segments = scripted.segments(parse_pattern(pattern), 16000, **options)
    assert get_hop_spans(segments) == expected_spans


def test_segment_without_speech_in_second_run_is_dropped(scripted):
    # After a segment of maximum length, the trigger has no pre-roll, and so loses the carry.
    audio = create_audio([0.9, 0.9, 0, 0, 0], [0, 0.6, 0, 0, 0])
    assert [hop.speech for hop in scripted.timeline(audio, 16000)] == [True] * 3 + [False] * 2
    assert get_hop_spans(scripted.segments(audio, 16000, max_segment_s=0.5)) == [(0, 2)]


def test_weak_utterance_counts_only_with_lower_speech_threshold(recognizers):
    recognizer, audio = recognizers[0.8], parse_pattern("++......+#+")
    assert get_hop_spans(recognizer.segments(audio, 16000)) == [(7, 11)]
    assert len(list(recognizer.segments(audio, 16000, speech_threshold=0.2))) == 2
    assert recognizer.predict(audio, 16000).speech_s == 3 * HOP_S
    assert not recognizer.predict(parse_pattern("++"), 16000).speech
    assert recognizers[0.5].predict(audio, 16000).speech_s == 5 * HOP_S


@pytest.mark.parametrize("pause_hops", [1, 2, 7])
def test_stream_returns_segment_as_soon_as_pause_ends(scripted, pause_hops):
    stream = scripted.stream(16000, unit="segment", pause_s=pause_hops * HOP_S)
    hops = parse_pattern(".....###........").reshape(-1, HOP_SAMPLES)
    assert [index for index, hop in enumerate(hops) if stream.feed(hop)] == [7 + pause_hops]


def test_flush_ends_segment_and_keeps_clock(scripted):
    stream, audio = scripted.stream(16000, unit="segment"), parse_pattern(".##")[:-2000]
    assert stream.feed(audio) == []
    (first,) = stream.flush()
    assert stream.flush() == stream.feed(audio) == []
    (second,) = stream.flush()
    assert get_hop_spans([first, second]) == [(0, 2.5), (2.5, 5)]
    assert (second.probabilities, second.speech_s) == (first.probabilities, 1.5 * HOP_S)


def test_hop_speech_duration_restarts_after_pause(scripted):
    hops = scripted.timeline(parse_pattern("##.#....#"), 16000)
    assert [hop.speech_s / HOP_S for hop in hops] == [1, 2, 0, 3, 0, 0, 0, 0, 1]


def test_embedding_is_pooled_like_probabilities(scripted):
    # The totals at the speech hops are 2.9 and 4.8, with weights 1 and 2.
    assert scripted.embed(parse_pattern(".##."), 16000) == pytest.approx([(2.9 + 2 * 4.8) / 3])
    assert scripted.embed(parse_pattern("..."), 16000) is None


@pytest.mark.parametrize("model", ["default", "hcs"])
def test_bundled_segments_equal_predict_on_their_audio(model):
    recognizer, samples = Recognizer(model), read_audio(SAMPLE)
    segments = list(recognizer.segments(SAMPLE))
    assert len(segments) >= 2
    for segment in segments:
        part = samples[round(segment.start_s * 16000) : round(segment.end_s * 16000)]
        expected = recognizer.predict(part, 16000)
        assert segment.probabilities == pytest.approx(expected.probabilities, abs=1e-4)
        assert (segment.speech_s, segment.confidence) == pytest.approx(
            (expected.speech_s, expected.confidence), abs=1e-4
        )


@pytest.mark.parametrize("chunk_size", [319, 30001])
def test_file_and_byte_stream_give_same_segments(default_recognizer, chunk_size):
    pcm, sample_rate = soundfile.read(SAMPLE, dtype="int16")
    stream = default_recognizer.stream(sample_rate, encoding="s16le", unit="segment")
    np.testing.assert_allclose(
        convert_to_rows(feed_in_chunks(stream, pcm.tobytes(), [chunk_size])),
        convert_to_rows(default_recognizer.segments(SAMPLE)),
        atol=1e-4,
    )


@pytest.mark.parametrize("method_name", ["segments", "timeline"])
def test_split_channels_merges_results_of_each_channel(tiny_recognizer, tmp_path, method_name):
    rng, method = np.random.default_rng(0), getattr(tiny_recognizer, method_name)
    is_active = rng.random((40, 3)) < [0.9, 0.4, 0.2]
    samples = is_active.repeat(17000, axis=0) * rng.uniform(-0.3, 0.3, (40 * 17000, 3))
    soundfile.write(tmp_path / "call.wav", samples, 16000, "FLOAT")
    expected = sorted(
        (result.start_s, channel, result.end_s, result.probabilities.get("anger", 0))
        for channel in range(3)
        for result in method(samples[:, channel], 16000)
    )
    for source in [(samples.T, 16000), (tmp_path / "call.wav",)]:
        results = method(*source, split_channels=True)
        actual = [(r.start_s, r.channel, r.end_s, r.probabilities.get("anger", 0)) for r in results]
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("gain_db", "expected_channels"), [(-30, [0, 1]), (-10, [0, 1, 1])])
def test_crosstalk_is_dropped_but_quiet_speech_is_kept(tiny_recognizer, gain_db, expected_channels):
    noise = np.random.default_rng(0).uniform(-0.9, 0.9, 32000)
    silence, quiet = np.zeros(400_000), noise * 10 ** (gain_db / 20)
    channels = np.block([[silence, noise, silence, 0 * noise], [silence, quiet, silence, quiet]])
    assert len(list(tiny_recognizer.segments(channels[1], 16000))) == 2
    segments = list(tiny_recognizer.segments(channels, 16000, split_channels=True))
    assert [segment.channel for segment in segments] == expected_channels


@pytest.mark.parametrize(
    "options",
    [{}, {"split_channels": True}, {"intervals": [(t, t + 20) for t in range(0, 999, 8)]}],
)
def test_segments_are_lazy_and_memory_is_flat(scripted, options):
    block = np.stack([parse_pattern("##.." * 8), parse_pattern("#" * 32)], axis=1)
    segments = scripted.segments(DecodedBlocks(repeat(block)), **options)
    tracemalloc.start()
    try:
        peak_bytes = []
        for _ in range(2):
            assert sum(1 for _ in islice(segments, 30)) == 30
            peak_bytes.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()
    assert peak_bytes[1] < 1.2 * peak_bytes[0] < 20e6


@pytest.mark.parametrize("block_frames", [777, 20000, 10**6])
def test_intervals_equal_predict_on_their_audio(tiny_recognizer, make_chirp, block_frames):
    chirp = make_chirp(16000)
    stereo = np.stack([np.pad(chirp, (0, 32000)), np.pad(chirp[::-1], 16000)], axis=1)
    intervals = [
        Interval(1.5, 9, "Ann", 1),
        Interval(0, 3.1, "Bo"),
        Interval(1.5, 1.6, None, 0),
        Interval(0.25, 1),
        Interval(2.5, 3, "silent", 0),
    ]
    blocks = DecodedBlocks(np.split(stereo, range(block_frames, len(stereo), block_frames)))
    results = tiny_recognizer.segments(blocks, intervals=iter(intervals))
    for result, index in zip(results, [1, 3, 0, 2, 4], strict=True):
        start_s, end_s, speaker, channel = intervals[index]
        part = stereo[round(start_s * 16000) : round(end_s * 16000)]
        expected = tiny_recognizer.predict(part if channel is None else part[:, channel], 16000)
        assert result.probabilities == pytest.approx(expected.probabilities, abs=1e-5)
        assert (result.start_s, result.end_s) == (start_s, min(end_s, 4))
        assert (result.speaker, result.channel) == (speaker, channel)
        assert result.speech == (speaker != "silent")


def test_empty_intervals_have_no_speech(tiny_recognizer):
    assert list(tiny_recognizer.segments(SAMPLE, intervals=[])) == []
    (result,) = tiny_recognizer.segments(SAMPLE, intervals=[(0.5, 0.5)])
    assert (result.speech, result.start_s, result.end_s) == (False, 0.5, 0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pause_s": 0}, "pause_s is 0"),
        ({"pause_s": "1"}, "pause_s is '1'"),
        ({"max_segment_s": math.nan}, "max_segment_s is nan"),
        ({"speech_threshold": 1}, "speech_threshold is 1"),
        ({"intervals": "turns.rttm"}, "intervals is 'turns.rttm'"),
        ({"intervals": (0, 1)}, r"intervals\[0\] is 0"),
        ({"intervals": [(0, 1), (2, 1)]}, r"intervals\[1\] is \(2, 1\)"),
        ({"intervals": [(0, math.inf)]}, "finite"),
        ({"intervals": [(0, 1, 7)]}, "speaker"),
        ({"intervals": [(0, 1, "a", -1)]}, "channel index"),
        ({"intervals": [(0, 1, "a", 1)]}, "has channel 1.*0 to 0"),
        ({"intervals": [(0, 1)], "split_channels": True}, "omit split_channels"),
        ({"intervals": [(0, 1)], "pause_s": 2}, "no effect"),
        ({"intervals": [(0, 1), (60, 61)]}, "starts at 60 s.*ends at 1 s"),
    ],
)
def test_invalid_segment_option_is_rejected(scripted, options, message):
    with pytest.raises(AudioError, match=message):
        list(scripted.segments(parse_pattern("####"), 16000, **options))


def test_asyncio_example_prints_one_line_per_turn(default_recognizer, tmp_path):
    example_path = Path(__file__).parents[2] / "examples/asyncio_turns.py"
    assert len(example_path.read_text().splitlines()) <= 15
    pcm, sample_rate = soundfile.read(SAMPLE, dtype="int16")
    for name in ("call.raw", "call.wav"):
        soundfile.write(tmp_path / name, pcm, sample_rate, "ULAW")
    stdout = subprocess.check_output(
        [sys.executable, example_path], input=(tmp_path / "call.raw").read_bytes(), timeout=120
    )
    turns = list(default_recognizer.segments(tmp_path / "call.wav"))
    assert len(turns) >= 2
    assert [line.split()[:3] for line in stdout.decode().splitlines()] == [
        [f"{turn.start_s:.2f}-{turn.end_s:.2f}", "s", turn.top] for turn in turns
    ]
