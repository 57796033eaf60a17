"""Headerless PCM in streams, compared with libsndfile."""

import io

import numpy as np
import pytest
import soundfile

from edgeser import SAMPLE, AudioError
from edgeser.pcm import PcmDecoder

SUBTYPES = {"s16le": "PCM_16", "f32le": "FLOAT", "mulaw": "ULAW", "alaw": "ALAW"}


def encode_pcm(samples, encoding):
    file = io.BytesIO()
    soundfile.write(file, samples, 8000, SUBTYPES[encoding], "LITTLE", "RAW")
    return file.getvalue()


def decode_pcm(data, encoding, channel_count=1):
    options = {"subtype": SUBTYPES[encoding], "endian": "LITTLE", "format": "RAW"}
    return soundfile.read(io.BytesIO(data), samplerate=8000, channels=channel_count, **options)[0]


def get_anger_probabilities(results):
    return [result.probabilities.get("anger", 0) for result in results]


@pytest.fixture(scope="module")
def speech_pcm():
    return soundfile.read(SAMPLE, dtype="int16")[0]


@pytest.mark.parametrize("encoding", ["mulaw", "alaw"])
def test_every_g711_code_matches_libsndfile(encoding):
    codes = bytes(range(256))
    np.testing.assert_array_equal(
        PcmDecoder(encoding).decode(codes), decode_pcm(codes, encoding) * 32768
    )


@pytest.mark.parametrize("encoding", SUBTYPES)
@pytest.mark.parametrize(
    ("channel_count", "chunk_bytes", "buffer_type"),
    [(1, 160, bytes), (2, 333, memoryview), (3, 99999, bytearray)],
)
def test_bytes_match_arrays_when_chunks_split_frames(
    tiny_recognizer, make_chirp, encoding, channel_count, chunk_bytes, buffer_type
):
    data = encode_pcm(np.outer(make_chirp(8000), [1, 0.5, -1][:channel_count]), encoding)
    stream, results = tiny_recognizer.stream(8000, encoding=encoding, channels=channel_count), []
    for start in range(0, len(data), chunk_bytes):
        results += stream.feed(buffer_type(data[start : start + chunk_bytes]))
    expected = tiny_recognizer.timeline(decode_pcm(data, encoding, channel_count), 8000)
    assert get_anger_probabilities(results + stream.flush()) == pytest.approx(
        get_anger_probabilities(expected), abs=1e-5
    )


def test_typed_buffers_are_samples(tiny_recognizer, speech_pcm):
    expected = tiny_recognizer.stream(8000).feed(speech_pcm)
    for encoding in (None, "s16le"):
        for chunk in (speech_pcm, memoryview(speech_pcm)):
            assert tiny_recognizer.stream(8000, encoding=encoding).feed(chunk) == expected
    assert tiny_recognizer.predict(memoryview(speech_pcm), 8000).speech


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        (np.float32([0, np.nan]).tobytes()[1:] + b"\0\0", "NaN"),
        (np.zeros(4, np.int16), "dtype int16"),
        (np.zeros((2, 9), np.float32), r"shape \(2, 9\)"),
        ("AAAA", "type str"),
    ],
)
def test_invalid_chunk_leaves_decoder_unchanged(chunk, message):
    decoder, data = PcmDecoder("f32le"), np.float32([0.25, -0.5]).tobytes()
    assert not decoder.decode(data[:1]).size
    with pytest.raises(AudioError, match=message):
        decoder.decode(chunk)
    assert decoder.decode(data[1:]).tolist() == [0.25, -0.5]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda pcm: memoryview(pcm.tobytes()), "encoding='s16le'"),
        (lambda pcm: pcm.astype(np.int32), "16-bit values"),
        (lambda pcm: np.frombuffer(encode_pcm(pcm, "mulaw"), np.uint8), "mu-law"),
        (lambda pcm: np.frombuffer(encode_pcm(pcm, "alaw"), np.uint8), "A-law"),
    ],
)
@pytest.mark.parametrize("chunk_size", [160, 10**6])
def test_misdeclared_samples_are_rejected(
    tiny_recognizer, speech_pcm, transform, message, chunk_size
):
    samples, stream = transform(speech_pcm), tiny_recognizer.stream(8000)
    with pytest.raises(AudioError, match=message):
        for start in range(0, 8000, chunk_size):
            stream.feed(samples[start : start + chunk_size])
    with pytest.raises(AudioError, match=r"encoding|16-bit values"):
        tiny_recognizer.predict(samples, 8000)


@pytest.mark.parametrize(
    "transform",
    [
        lambda pcm: pcm.astype(np.int32) << 16,
        lambda pcm: pcm.astype(np.int32) >> 8 << 8,
        lambda pcm: np.concatenate([np.arange(160), pcm.astype(int) * 999]).astype(np.int32),
        lambda pcm: (pcm // 256 + 128).astype(np.uint8),
        lambda pcm: (pcm // 8 + 128).clip(0, 255).astype(np.uint8),
    ],
)
def test_quiet_and_clipped_linear_samples_are_accepted(tiny_recognizer, speech_pcm, transform):
    samples, stream = transform(speech_pcm)[:8000], tiny_recognizer.stream(8000)
    results = [hop for chunk in samples.reshape(-1, 160) for hop in stream.feed(chunk)]
    assert (results + stream.flush())[-1].end_s == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoding": "ulaw"}, "'ulaw'.*mulaw"),
        ({"encoding": "alaw", "channels": 0}, "channels is 0"),
        ({"channels": 2}, "only to bytes"),
        ({"unit": "turn"}, "unit is 'turn'"),
        ({"pause_s": 1}, "unit='segment'"),
    ],
)
def test_invalid_stream_option_is_rejected(tiny_recognizer, options, message):
    with pytest.raises(AudioError, match=message):
        tiny_recognizer.stream(8000, **options)
