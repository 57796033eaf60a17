"""Decoding and prediction across containers, codecs, sample rates and channel layouts."""

import io
import struct
import subprocess

import numpy as np
import pytest
import soundfile
from scipy.signal import butter, correlate, sosfilt

from edgeser import SAMPLE, AudioError, Recognizer
from edgeser.audio import check_audio, find_audio_files, list_directory, read_audio
from edgeser.timing import read_sample_pcm

ORIGINAL = (read_sample_pcm() / 2**15).astype(np.float32)
with io.BytesIO() as wav_file:
    soundfile.write(wav_file, read_sample_pcm(), 16000, format="WAV")
    WAV_BYTES = wav_file.getvalue()

# File name -> FFmpeg's options.
LOSSLESS = {
    "16.wav": "",
    "24.wav": "-c:a pcm_s24le",
    "32.wav": "-c:a pcm_s32le",
    "float.wav": "-c:a pcm_f32le",
    "double.wav": "-c:a pcm_f64le",
    "rf64.wav": "-rf64 always",
    "unfinalized-rf64.wav": "-rf64 always -seekable 0",
    "unfinalized.flac": "-seekable 0",
    "unfinalized.caf": "-seekable 0",
    "a.w64": "",
    "a.flac": "",
    "a.aiff": "",
    "a.caf": "",
    "a.au": "",
    "a.wv": "",
    "pcm.avi": "-c:a pcm_s16le",
    "alac.m4a": "-c:a alac",
    "stereo.wav": "-af pan=stereo|c0=c0|c1=c0",
    "silent-left.wav": "-af pan=stereo|c1=c0",
    "silent-right.flac": "-af pan=stereo|c0=c0",
    "inverted.wav": "-af pan=stereo|c0=c0|c1=-1*c0",
    "centre-of-six.wav": "-af pan=5.1|c2=c0",
    "all-six.flac": "-af pan=5.1|c0=c0|c1=c0|c2=c0|c3=c0|c4=c0|c5=c0",
    "eight.flac": "-af pan=7.1|c2=c0",
}
LOSSY = {
    "8.wav": "-c:a pcm_u8",
    "mulaw.wav": "-c:a pcm_mulaw",
    "alaw.wav": "-ar 8000 -c:a pcm_alaw",
    "adpcm.wav": "-c:a adpcm_ima_wav",
    "whatsapp.ogg": "-c:a libopus -application voip -b:a 48k -frame_duration 120",
    "8k.wav": "-ar 8000",
    "11k.wav": "-ar 11025",
    "44k.wav": "-ar 44100 -ac 2",
    "192k.flac": "-ar 192000",
    "a.mp3": "-ar 44100 -b:a 128k",
    "variable.mp3": "-ar 44100 -q:a 2",
    "a.ogg": "-c:a libvorbis -q:a 6",
    "a.opus": "-b:a 64k",
    "a.m4a": "-ar 44100 -b:a 128k",
    "indexed.m4a": "-ar 44100 -b:a 128k -movflags faststart",
    "eight.opus": "-af pan=7.1|c2=c0 -b:a 512k",
    "sixteen.opus": "-af pan=hexadecagonal|c2=c0 -mapping_family 255 -b:a 1024k",
    "six.opus": "-af pan=5.1|c2=c0 -b:a 384k",
}
# These formats do not compensate for the encoder delay.
LOSSY_WITH_DELAY = {
    "a.webm": "-b:a 64k",
    "browser.webm": "-b:a 64k -live 1",
    "headerless.mp3": "-ar 44100 -q:a 2 -write_xing 0",
    "a.avi": "-ar 44100 -b:a 128k",
    "a.ts": "-ar 48000",
    "a.flv": "-ar 44100 -b:a 128k",
    "a.ac3": "-ar 48000",
    "a.wma": "-ar 44100 -b:a 128k",
    "a.aac": "-ar 44100 -b:a 128k",
    "safari.mp4": "-ar 44100 -b:a 128k -movflags frag_keyframe+empty_moov",
}
FORMATS = LOSSLESS | LOSSY | LOSSY_WITH_DELAY


@pytest.fixture(scope="module")
def encoded_directory(tmp_path_factory, require_program):
    directory = tmp_path_factory.mktemp("formats")
    output_arguments = [
        argument for name, options in FORMATS.items() for argument in (*options.split(), name)
    ]
    command = [require_program("ffmpeg"), "-v", "error", "-i", "source.wav", *output_arguments]
    (directory / "source.wav").write_bytes(WAV_BYTES)
    subprocess.run(command, cwd=directory, check=True)
    return directory


@pytest.fixture(scope="module")
def default_recognizer():
    return Recognizer()


@pytest.fixture(scope="module")
def original_result(default_recognizer):
    return default_recognizer.predict(ORIGINAL, 16000)


def assert_probabilities_close(result, expected, tolerance):
    assert result.speech
    assert result.probabilities == pytest.approx(expected.probabilities, abs=tolerance)


@pytest.mark.parametrize("name", LOSSLESS)
def test_lossless_formats_decode_to_identical_samples(encoded_directory, name):
    np.testing.assert_allclose(read_audio(encoded_directory / name), ORIGINAL, atol=1e-6)


@pytest.mark.parametrize("name", LOSSY | LOSSY_WITH_DELAY)
def test_lossy_formats_correlate_with_original(encoded_directory, name):
    decoded = read_audio(encoded_directory / name)
    actual, expected = (
        sosfilt(butter(8, 2500, fs=16000, output="sos"), audio) for audio in (decoded, ORIGINAL)
    )
    correlation = correlate(actual, expected) / np.linalg.norm(actual) / np.linalg.norm(expected)
    assert correlation.max() > 0.98
    assert len(decoded) == pytest.approx(len(ORIGINAL), abs=1600)
    if name not in LOSSY_WITH_DELAY:
        assert correlation.argmax() == len(ORIGINAL) - 1


@pytest.mark.parametrize("name", ["inverted.wav", "8k.wav", "a.mp3", "a.opus", "safari.mp4"])
def test_prediction_is_invariant_to_format(
    encoded_directory, default_recognizer, original_result, name
):
    tolerance = 1e-4 if name in LOSSLESS else 0.1
    assert_probabilities_close(
        default_recognizer.predict(encoded_directory / name),
        original_result,
        tolerance,
    )


@pytest.mark.parametrize("offset", [0.01, -0.3])
def test_prediction_is_robust_to_dc_offset(default_recognizer, original_result, offset):
    assert_probabilities_close(
        default_recognizer.predict(ORIGINAL + offset, 16000),
        original_result,
        0.05,
    )


@pytest.mark.parametrize(
    "leading_samples", [5 * 16000, *np.random.default_rng(0).integers(1, 6 * 16000, 4).tolist()]
)
def test_prediction_is_robust_to_silence_padding(
    default_recognizer, original_result, leading_samples
):
    padded = np.pad(ORIGINAL, (leading_samples, 7 * 16000))
    assert_probabilities_close(default_recognizer.predict(padded, 16000), original_result, 0.1)


@pytest.mark.parametrize("noise_ratio", [0, 0.02, 0.1])
@pytest.mark.parametrize("non_speech_hops", [25, 500])
def test_vad_sensitivity_is_unchanged_after_long_non_speech(
    default_recognizer, noise_ratio, non_speech_hops
):
    def count_speech_hops(leading_hops):
        audio = np.pad(ORIGINAL, (leading_hops * default_recognizer.info.hop_samples, 0))
        audio += np.random.default_rng(0).normal(0, noise_ratio * ORIGINAL.std(), len(audio))
        return sum(hop.speech for hop in default_recognizer.timeline(audio, 16000))

    assert count_speech_hops(non_speech_hops) >= count_speech_hops(0) - 1 > 10


def test_vad_accepts_quiet_speech_and_rejects_silence_and_noise(default_recognizer):
    assert default_recognizer.predict(ORIGINAL / 30, 16000).speech
    noise = np.random.default_rng(0).normal(0, 0.05, 48000)
    for samples in (np.zeros(48000), np.full(48000, 0.2), noise):
        assert not default_recognizer.predict(samples, 16000).speech


@pytest.mark.parametrize(
    ("riff_bytes", "data_bytes"),
    [
        (0, 0),
        (8, 0),
        (36, 0),
        (0xFFFFFFFF, 0xFFFFFFFF),
        (0x7FFFF024, 0x7FFFF000),  # sox, writing to a pipe
        (0x80000024, 0x80000000),  # arecord
        (2_000_000_036, 2_000_000_000),
        (2_000_000_000, len(WAV_BYTES) - 44),
        (10 * len(WAV_BYTES), len(WAV_BYTES) - 44),
        (1000, len(WAV_BYTES) - 44),
        (len(WAV_BYTES), len(WAV_BYTES)),  # The lengths include the header.
        (2084, 2048),  # Updated only after the first block.
    ],
)
def test_wav_with_unfinalized_header_is_read_completely(tmp_path, riff_bytes, data_bytes):
    data = bytearray(WAV_BYTES)
    struct.pack_into("<I", data, 4, riff_bytes)
    struct.pack_into("<I", data, 40, data_bytes)
    (tmp_path / "a.wav").write_bytes(data)
    np.testing.assert_array_equal(read_audio(tmp_path / "a.wav"), ORIGINAL)


def test_wav_ending_in_partial_sample_is_read(tmp_path):
    header = WAV_BYTES[:40] + bytes(4)
    for sample_count in (8192, 8193):
        data = WAV_BYTES[44 : 44 + 2 * sample_count + 1]
        (tmp_path / "a.wav").write_bytes(b"RIFF\0\0\0\0" + header[8:] + data)
        np.testing.assert_array_equal(read_audio(tmp_path / "a.wav"), ORIGINAL[:sample_count])


@pytest.mark.parametrize(
    "trailer", [bytes(3000), b"LYRICSBEGIN" + b"la " * 300], ids=["pad", "tag"]
)
def test_trailing_mp3_padding_and_tags_are_skipped(encoded_directory, tmp_path, trailer):
    (tmp_path / "a.mp3").write_bytes((encoded_directory / "a.mp3").read_bytes() + trailer)
    decoded = read_audio(tmp_path / "a.mp3")
    np.testing.assert_allclose(
        decoded[:70000], read_audio(encoded_directory / "a.mp3")[:70000], atol=1e-6
    )


@pytest.mark.parametrize("name", ["a.mp3", "a.opus", "a.ogg", "a.flac", "a.m4a"])
def test_file_with_zeroed_region_is_rejected(encoded_directory, tmp_path, name):
    data = np.fromfile(encoded_directory / name, np.uint8)
    data[len(data) // 2 : len(data) * 7 // 10] = 0
    data.tofile(tmp_path / name)
    with pytest.raises(AudioError, match="corrupt"):
        read_audio(tmp_path / name)


@pytest.mark.parametrize("chunk_id", [None, b"id3 ", b"LIST", b"iXML", b"_PMX"])
def test_metadata_after_wav_data_is_not_decoded(chunk_id):
    tag = b"ID3\3\0\0\0\0\x10\0" + b"\x7f" * 2048
    chunk_header = chunk_id + struct.pack("<I", len(tag)) if chunk_id else b""
    np.testing.assert_array_equal(read_audio(WAV_BYTES + chunk_header + tag), ORIGINAL)


def test_wav_with_latin1_tag_is_read(tmp_path):
    path = tmp_path / "a.wav"
    with soundfile.SoundFile(path, "w", 16000, 1, "FLOAT") as file:
        file.title = "cafe latte"
        file.write(ORIGINAL)
    before, tag, after = path.read_bytes().partition(b"cafe latte")
    assert tag
    path.write_bytes(before + "café latte".encode("latin-1") + after)
    np.testing.assert_array_equal(read_audio(path), ORIGINAL)


@pytest.mark.parametrize("fraction", [0.5, 0.8])
@pytest.mark.parametrize(
    "name",
    [
        *("16.wav", "float.wav", "rf64.wav", "a.flac", "a.aiff", "a.caf", "a.mp3", "variable.mp3"),
        *("a.ogg", "a.opus", "a.m4a", "indexed.m4a", "a.webm", "a.au"),
    ],
)
def test_truncated_file_is_rejected(encoded_directory, tmp_path, name, fraction):
    data = (encoded_directory / name).read_bytes()
    (tmp_path / name).write_bytes(data[: round(fraction * len(data))])
    with pytest.raises(AudioError, match=r"truncated.*; "):
        read_audio(tmp_path / name)


@pytest.mark.parametrize(
    "name",
    [
        *("no suffix", "wrong.mp3", "wrong.m3u8", "-dash.wav", "née 怒り.WAV", "a%03d?#.wav"),
        *("concat:a|b.wav", "pipe:0", "new\nline.wav", "not-utf8-\udcff.wav"),
    ],
)
def test_file_name_does_not_affect_decoding(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(WAV_BYTES)
    np.testing.assert_array_equal(read_audio(name), ORIGINAL)


def test_video_with_shorter_audio_track_is_not_truncated(tmp_path, require_program):
    video_arguments = ["-f", "lavfi", "-i", "color=s=16x16:d=9:r=1"]
    output_arguments = ["-c:a", "flac", "a.mkv", "-c:a", "alac", "a.mov", "-an", "video-only.mp4"]
    command = [
        require_program("ffmpeg"),
        "-v",
        "error",
        *video_arguments,
        "-i",
        "-",
        *output_arguments,
    ]
    subprocess.run(command, cwd=tmp_path, input=WAV_BYTES, check=True)
    for name in ("a.mkv", "a.mov"):
        np.testing.assert_array_equal(read_audio(tmp_path / name), ORIGINAL)
    with pytest.raises(AudioError, match="no audio track"):
        read_audio(tmp_path / "video-only.mp4")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"Plain text.\n" * 100, "not an audio file"),
        (b"\x89PNG\r\n\x1a\n" + bytes(500), "not an audio file"),
        (WAV_BYTES[:20], "truncated"),
        (b"RIFF$\0\0\0" + WAV_BYTES[8:40] + bytes(4), "no samples"),
    ],
    ids=["empty", "text", "image", "partial header", "header only"],
)
@pytest.mark.parametrize("read_file", [read_audio, check_audio])
def test_non_audio_file_error_names_path_and_cause(tmp_path, content, cause, read_file):
    (tmp_path / "memo.wav").write_bytes(content)
    with pytest.raises(AudioError, match=rf"^\S+memo.wav: .*{cause}.*; .+$"):
        read_file(tmp_path / "memo.wav")


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "NaN"), (9e3, "32768")])
def test_float_file_with_out_of_range_samples_is_rejected(tmp_path, value, cause):
    soundfile.write(tmp_path / "a.wav", np.append(ORIGINAL, value), 16000, "FLOAT")
    with pytest.raises(AudioError, match=cause):
        read_audio(tmp_path / "a.wav")


def test_missing_file_and_directory_are_rejected(tmp_path):
    with pytest.raises(AudioError, match="No such file"):
        read_audio(tmp_path / "absent.wav")
    with pytest.raises(AudioError, match="directory"):
        read_audio(tmp_path)


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile real.wav\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:5\n#EXTINF:5,\nreal.wav\n#EXT-X-ENDLIST\n",
    ],
)
def test_playlists_are_not_followed(tmp_path, monkeypatch, playlist):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "real.wav").write_bytes(WAV_BYTES)
    (tmp_path / "list.m3u8").write_text(playlist)
    with pytest.raises(AudioError, match="not an audio file"):
        read_audio("list.m3u8")


def test_url_is_treated_as_file_name():
    with pytest.raises(AudioError, match="No such file"):
        read_audio(SAMPLE.as_uri())


def test_find_audio_files_sorts_and_skips_hidden_and_non_audio_files(tmp_path):
    for name in ("b.WAV", "a/z.m4a", "notes.txt", "._b.WAV", ".trash/c.wav"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_audio_files(tmp_path) == [tmp_path / "a/z.m4a", tmp_path / "b.WAV"]


def test_list_directory_reports_skipped_files(tmp_path):
    audio_names, other_names = ["a.3ga", "a.m4v", "a.mpga", "a.weba"], ["notes.txt", "upload"]
    for name in (*audio_names, *other_names, ".hidden"):
        (tmp_path / name).touch()
    listing = list_directory(tmp_path)
    assert [path.name for path in listing.audio_paths] == audio_names
    assert [path.name for path in listing.skipped_paths] == other_names


def test_find_audio_files_follows_symlinks_without_cycles(tmp_path):
    for name in ("clips", "external"):
        (tmp_path / name).mkdir()
    (tmp_path / "external/a.wav").touch()
    (tmp_path / "clips/anger").symlink_to(tmp_path / "external")
    (tmp_path / "clips/cycle").symlink_to(tmp_path / "clips")
    assert find_audio_files(tmp_path / "clips") == [tmp_path / "clips/anger/a.wav"]
