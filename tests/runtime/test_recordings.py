"""Recordings with gaps, offsets, several tracks or concatenated parts, and their sources."""

import io
import shlex
import struct
import subprocess
import tracemalloc
import zipfile

import numpy as np
import pytest
import soundfile

from edgeser import AudioError
from edgeser.audio import check_audio, read_audio, read_blocks, read_channel_blocks

# Each 0.5 s has its own frequency, so a decoded window identifies its time in the source.
TONE_S = 0.5
FREQUENCIES_HZ = 300 + 100 * np.arange(12)
DURATION_S = TONE_S * len(FREQUENCIES_HZ)
TONES = 0.3 * np.sin(2 * np.pi * np.cumsum(FREQUENCIES_HZ.repeat(8000)) / 16000)
TONE_INDICES = list(range(len(FREQUENCIES_HZ)))

GAP_FILTER = "-af asetpts='PTS+gte(T\\,3)*{}/TB'"
GAP_SUFFIXES = ("opus", "ogg", "webm", "m4a", "ts", "wma")
CONCATENATED_SUFFIXES = ("mp3", "aac", "ogg", "opus", "wav")
FAST_ENCODER_OPTIONS = {
    **dict.fromkeys(("opus", "webm"), "-compression_level 0"),
    **dict.fromkeys(("aac", "m4a"), "-aac_coder fast"),
}
# File name -> FFmpeg's options.
RECORDINGS = {
    **{f"gap.{suffix}": GAP_FILTER.format(3) + " -b:a 48k" for suffix in GAP_SUFFIXES},
    **{f"late.{suffix}": "-output_ts_offset 30" for suffix in ("ogg", "opus", "webm", "m4a")},
    **{f"mono.{suffix}": "" for suffix in (*CONCATENATED_SUFFIXES, "m4a", "ts", "webm")},
    **{f"stereo.{suffix}": "-ar 48000 -ac 2" for suffix in CONCATENATED_SUFFIXES},
    **{f"segment%d.{suffix}": "-f segment -segment_time 2" for suffix in ("opus", "ogg", "flac")},
    "long-gap.webm": GAP_FILTER.format(3000),
    "absurd-gap.webm": GAP_FILTER.format(10**7),
    "many-gaps.webm": "-af asetpts='PTS+floor(T)*3000/TB'",
    "short-gaps.webm": "-af asetnsamples=320,asetpts='PTS*2'",
    "call.flac": "-af pan=stereo|c0=c0|c1=0*c0,aresample=8000",
    "gsm.wav": "-ar 8000 -c:a libgsm_ms",
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory, require_program):
    directory = tmp_path_factory.mktemp("recordings")
    soundfile.write(directory / "tones.wav", TONES, 16000)
    outputs = " ".join(
        f"{options} {FAST_ENCODER_OPTIONS.get(name.rpartition('.')[2], '')} {name}"
        for name, options in RECORDINGS.items()
    )
    video_input = "-f lavfi -i color=s=16x16:d=10:r=2"
    two_tracks = "-map 1 -map 0 -disposition:a:0 0 -disposition:a:1 default"
    for arguments in (
        f"-i tones.wav {outputs}",
        f"{video_input} -itsoffset 4 -i tones.wav -c:v mpeg4 video.mp4 -c:v mpeg4 video.mkv",
        f"-i tones.wav -f lavfi -t 6 -i anullsrc=r=16000 {two_tracks} tracks.mp4 "
        f"{two_tracks} tracks.mkv",
    ):
        command = [require_program("ffmpeg"), "-v", "error", *shlex.split(arguments)]
        subprocess.run(command, cwd=directory, check=True)
    return directory


def find_tone_indices(audio):
    """Return the index of the tone at the middle of each 0.5 s, or None where there is silence."""
    indices = []
    for start in range(4000, len(audio) - 2000, 8000):
        window = audio[start : start + 800]
        frequency_hz = np.abs(np.fft.rfft(window)).argmax() * 20
        indices.append(round((frequency_hz - 300) / 100) if window.std() > 0.02 else None)
    return indices


def assert_duration(audio, expected_s, tolerance_s=0.15):
    assert len(audio) / 16000 == pytest.approx(expected_s, abs=tolerance_s)


@pytest.mark.parametrize("suffix", GAP_SUFFIXES)
def test_timestamp_gap_becomes_silence(directory, suffix):
    audio = read_audio(directory / f"gap.{suffix}")
    assert_duration(audio, DURATION_S + 3)
    indices = find_tone_indices(audio)
    # Ogg has one timestamp per page, so its gap may start up to 1 s late.
    assert (indices[:6], indices[-4:]) == (TONE_INDICES[:6], TONE_INDICES[-4:])
    assert indices.count(None) == 6


def test_gaps_shorter_than_jitter_tolerance_accumulate(directory):
    assert_duration(read_audio(directory / "short-gaps.webm"), 2 * DURATION_S)


def test_long_gap_is_read_in_constant_memory(directory):
    tracemalloc.start()
    sample_count = sum(map(len, read_blocks(directory / "long-gap.webm")))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sample_count / 16000 == pytest.approx(3000 + DURATION_S, abs=0.1)
    assert peak_bytes < 20e6


@pytest.mark.parametrize("name", ["absurd-gap.webm", "many-gaps.webm"])
def test_gaps_beyond_limit_are_rejected(directory, name):
    with pytest.raises(AudioError, match=r"\d+ s of gaps .* the limit is 3\d\d\d s"):
        sum(map(len, read_blocks(directory / name)))


@pytest.mark.parametrize("suffix", ["ogg", "opus", "webm", "m4a"])
def test_start_offset_is_ignored(directory, suffix):
    assert find_tone_indices(read_audio(directory / f"late.{suffix}")) == TONE_INDICES


@pytest.mark.parametrize("suffix", ["opus", "ogg", "flac"])
def test_each_segment_of_recording_has_its_own_duration(directory, suffix):
    for index in range(3):
        indices = find_tone_indices(read_audio(directory / f"segment{index}.{suffix}"))
        assert indices == TONE_INDICES[4 * index : 4 * index + 4]


@pytest.mark.parametrize("name", ["video.mp4", "video.mkv"])
def test_late_audio_track_is_on_video_clock(directory, name):
    assert find_tone_indices(read_audio(directory / name)) == [None] * 8 + TONE_INDICES


@pytest.mark.parametrize("name", ["tracks.mp4", "tracks.mkv"])
def test_default_audio_track_is_selected(directory, name):
    assert find_tone_indices(read_audio(directory / name)) == TONE_INDICES


def test_gsm_wav_is_read(directory):
    assert find_tone_indices(read_audio(directory / "gsm.wav")) == TONE_INDICES


def test_amr_silence_frames_keep_their_duration():
    speech_frame, no_data_frame = b"\x3c" + bytes(31), b"\x7c"  # 20 ms each (RFC 4867).
    data = b"#!AMR\n" + speech_frame * 50 + no_data_frame * 100 + speech_frame * 50
    assert_duration(read_audio(data), 4, 0.01)


@pytest.mark.parametrize(
    "names",
    [
        *((f"mono.{suffix}", f"stereo.{suffix}") for suffix in CONCATENATED_SUFFIXES),
        *((f"stereo.{suffix}", f"mono.{suffix}") for suffix in CONCATENATED_SUFFIXES),
        *((f"mono.{suffix}",) * 2 for suffix in ("ts", "webm")),
        *((f"mono.{suffix}",) * 10 for suffix in ("mp3", "ogg")),
        ("late.ogg", "stereo.opus"),
    ],
    ids=lambda names: f"{names[0]}-{names[-1]}-{len(names)}",
)
def test_concatenated_files_have_total_duration(directory, names):
    audio = read_audio(b"".join((directory / name).read_bytes() for name in names))
    assert_duration(audio, len(names) * DURATION_S, len(names) * 0.15)
    assert find_tone_indices(audio[-len(TONES) :]) == TONE_INDICES


def test_mp3_with_ape_cover_is_read_without_warning(directory, caplog):
    cover = np.random.default_rng(0).bytes(60_000)
    item = struct.pack("<II", len(cover), 2) + b"Cover Art (Front)\0" + cover
    header, footer = (
        b"APETAGEX" + struct.pack("<4I8x", 2000, len(item) + 32, 1, flags)
        for flags in (0xA0000000, 0x80000000)
    )
    audio = read_audio((directory / "mono.mp3").read_bytes() + header + item + footer)
    assert find_tone_indices(audio) == TONE_INDICES
    assert not caplog.records


def test_mp3_with_cover_between_parts_is_read_with_warning(directory, caplog):
    data = (directory / "mono.mp3").read_bytes()
    tag = b"ID3\3\0\0\0\x08\0\0" + np.random.default_rng(0).bytes(8 << 14)
    assert_duration(read_audio(data + tag + data), 2 * DURATION_S, 0.3)
    assert "<bytes>: skipped up to" in caplog.text


# A false AAC header can claim 8 kB, which is 0.5 s here.
@pytest.mark.parametrize(("name", "max_loss_s"), [("stereo.mp3", 0.3), ("stereo.aac", 1.2)])
@pytest.mark.parametrize("seed", range(4))
def test_short_dropouts_are_skipped(directory, name, max_loss_s, seed):
    rng = np.random.default_rng(seed)
    data = np.fromfile(directory / name, np.uint8)
    for offset in rng.integers(3000, len(data) // 2, 2):
        data[offset : offset + 200] = rng.integers(256, size=200) * (seed % 2)
    audio = read_audio(data.tobytes())
    assert_duration(audio, DURATION_S, max_loss_s)
    assert find_tone_indices(audio[-32000:]) == TONE_INDICES[-4:]


def test_aac_decoding_resumes_after_invalid_frame_length(directory):
    data = (directory / "mono.aac").read_bytes()
    header_with_zero_length = b"\xff\xf1\x60\x40\x00\x1f\xfc"
    assert_duration(read_audio(data + header_with_zero_length + data), 2 * DURATION_S, 0.3)


def test_ogg_page_with_wrong_checksum_is_reported(directory):
    data = bytearray((directory / "mono.opus").read_bytes())
    data[len(data) // 2] ^= 1
    with pytest.raises(AudioError, match=r"corrupt: \d+ of \d+ bytes are invalid"):
        read_audio(data)


def test_ogg_without_final_page_or_with_trailing_tag_is_read(directory):
    data = (directory / "mono.opus").read_bytes()
    assert_duration(read_audio(data + b"TAG" + bytes(125)), DURATION_S, 0)
    assert find_tone_indices(read_audio(data[: data.rindex(b"OggS")]))[:10] == TONE_INDICES[:10]


def test_webm_with_wall_clock_duration_is_read(directory):
    header, duration_id, remainder = (
        (directory / "mono.webm").read_bytes().partition(b"\x44\x89\x88")
    )
    assert struct.unpack_from(">d", remainder)[0] == pytest.approx(1000 * DURATION_S, abs=50)
    data = header + duration_id + struct.pack(">d", 1000 * DURATION_S + 800) + remainder[8:]
    assert_duration(read_audio(data), DURATION_S)


def test_channels_are_read_separately(directory):
    audio = np.concatenate(list(read_channel_blocks(directory / "call.flac")))
    assert audio.shape == (len(TONES), 2)
    np.testing.assert_allclose(audio[100:-100, 0], TONES[100:-100], atol=0.01)
    assert not audio[:, 1].any()


def test_single_channel_equals_mono_across_gap(directory):
    audio = np.concatenate(list(read_channel_blocks(directory / "gap.webm")))
    np.testing.assert_array_equal(audio, read_audio(directory / "gap.webm")[:, None])


def test_channel_count_change_is_rejected_when_splitting(directory):
    data = (directory / "mono.ogg").read_bytes() + (directory / "stereo.ogg").read_bytes()
    with pytest.raises(AudioError, match="channel count changes from 1 to 2"):
        list(read_channel_blocks(data))


class ReadOnlyStream:
    """A response body: it has only `read`, which returns short chunks."""

    def __init__(self, data):
        self._file = io.BytesIO(data)

    def read(self, byte_count):
        return self._file.read(min(byte_count, 1000))


def open_after_prefix(data):
    file = io.BytesIO(b"prefix" + data)
    file.seek(len(b"prefix"))
    return file


def open_zip_member(data):
    archive = zipfile.ZipFile(io.BytesIO(), "w", zipfile.ZIP_DEFLATED)
    archive.writestr("member", data)
    return archive.open("member")


@pytest.mark.parametrize("name", ["mono.m4a", "mono.opus", "mono.wav"])
@pytest.mark.parametrize(
    "create_source",
    [bytes, bytearray, memoryview, io.BytesIO, ReadOnlyStream, open_after_prefix, open_zip_member],
)
def test_every_kind_of_source_gives_samples_of_path(directory, name, create_source):
    source = create_source((directory / name).read_bytes())
    np.testing.assert_array_equal(read_audio(source), read_audio(directory / name))
    assert not getattr(source, "closed", False)


@pytest.mark.parametrize("as_path", [False, True])
def test_pipe_with_index_at_end_is_read(directory, as_path):
    path = directory / "mono.m4a"
    assert path.read_bytes().index(b"moov") > path.read_bytes().index(b"mdat")
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as process:
        source = f"/dev/fd/{process.stdout.fileno()}" if as_path else process.stdout
        np.testing.assert_array_equal(read_audio(source), read_audio(path))


def test_unusable_file_objects_are_rejected(directory):
    path = directory / "mono.wav"
    with path.open() as text_file, pytest.raises(AudioError, match=r"mono.wav: .* str, not bytes"):
        read_audio(text_file)
    with path.open("rb") as file:
        file.read()
        with pytest.raises(AudioError, match=r"mono.wav: .*seek\(0\)"):
            read_audio(file)
    with pytest.raises(AudioError, match="closed file"):
        read_audio(file)


def test_read_error_during_decoding_is_reported(directory):
    class FailingFile(io.BytesIO):
        def read(self, byte_count):
            if 50_000 < self.tell() < 150_000:
                raise OSError("the disk failed")
            return super().read(byte_count)

    with pytest.raises(AudioError, match="<FailingFile>: the disk failed"):
        read_audio(FailingFile((directory / "mono.wav").read_bytes()))


@pytest.mark.parametrize("read_source", [read_audio, check_audio])
def test_raw_pcm_bytes_are_rejected(read_source):
    with pytest.raises(AudioError, match=r"^<bytes>: not an audio file.*raw PCM"):
        read_source((TONES * 2**15).astype("<i2").tobytes())
