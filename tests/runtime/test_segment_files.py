"""Segment files, in the layouts that diarizers, transcribers and spreadsheets write."""

import pytest

from edgeser import DataError, Interval, read_segments

NAMED = [Interval(0.5, 2.09, "Zoë Li"), Interval(61.25, 3601.0, "Ben")]
NUMBERED = [Interval(0.5, 2.09, "SPEAKER_00"), Interval(61.25, 3601.0, "SPEAKER_01")]
UNNAMED = [Interval(0.5, 2.09), Interval(61.25, 3601.0)]


def make_srt(first_text, second_text):
    return (
        f"1\n00:00:00,500 --> 00:00:02,090\n{first_text}\n\n"
        f"2\n00:01:01,250 --> 01:00:01,000\n{second_text}\n"
    )


VALID_FILES = {
    "pyannote.rttm": (
        "SPEAKER waveform 1 0.500 1.590 <NA> <NA> SPEAKER_00 <NA> <NA>\n"
        "SPEAKER waveform 1 61.250 3539.750 <NA> <NA> SPEAKER_01 <NA> <NA>\n",
        NUMBERED,
    ),
    "nist.rttm": (
        ";; comment\nSPKR-INFO a 0 <NA> <NA> <NA> unknown Ben <NA>\n"
        "SPEAKER a 0   0.5   1.59 <NA> <NA> Zoë Li <NA> <NA>\n\n"
        "SPEAKER\ta\t0\t61.25\t3539.75\t<NA>\t<NA>\tBen\t0.9\n",
        NAMED,
    ),
    "channels.rttm": (
        "SPEAKER a 2 0 1 <NA> <NA> B <NA> <NA>\nSPEAKER a 1 1 1 <NA> <NA> <NA> <NA> <NA>",
        [Interval(0, 1, "B", 1), Interval(1, 2, None, 0)],
    ),
    "whisper.srt": (make_srt("Remember this: it is late.", "[Music]"), UNNAMED),
    "whisperx.srt": (make_srt("[SPEAKER_00]: Hello", "[SPEAKER_01]: <u>Yes</u>"), NUMBERED),
    "whisper_cpp.srt": (
        make_srt("(speaker 0) Hello", "(speaker 1) Yes"),
        [Interval(0.5, 2.09, "speaker 0"), Interval(61.25, 3601, "speaker 1")],
    ),
    "windows.SRT": (
        "\ufeff" + make_srt("<b>Zoë Li:</b> Hi", "Ben: 1").replace("\n", "\r\n"),
        NAMED,
    ),
    "whisper.vtt": (
        "WEBVTT\n\n00:00.500 --> 00:02.090\nAt 10:30\n\n01:01.250 --> 01:00:01.000\nYes\n",
        UNNAMED,
    ),
    "zoom.vtt": ("WEBVTT\n\n" + make_srt("Zoë Li: Hi: all", "Ben: Yes").replace(",", "."), NAMED),
    "teams.vtt": (
        "WEBVTT\n\nNOTE Confidence: 0.9\n\n1f-2e/32-0\n00:00:00.500 --> 00:00:02.090 align:start\n"
        "<v Zo&#235; Li>Note: two\nlines</v>\n\n00:01:01.250 --> 01:00:01.000\n<v.loud Ben>Yes\n",
        NAMED,
    ),
    "teams_unpadded.vtt": (
        "WEBVTT\n0:0:0.500 --> 0:0:2.90\n<v Zoë Li>Hi</v>\n0:1:1.250 --> 1:0:1.0\n<v Ben>Yes</v>",
        NAMED,
    ),
    "whisper.tsv": ('start\tend\ttext\n500\t2090\t"Hi\n61250\t3601000\tYes\n', UNNAMED),
    "whisper_cpp.csv": ('start,end,text\n500,2090," Hi, all"\n61250,3601000," Yes"\n', UNNAMED),
    "whole_seconds.csv": ("start,end,text\n1,5,Hi\n6,9,Yes\n", [Interval(1, 5), Interval(6, 9)]),
    "excel.csv": (
        "\ufeffInterview;;\r\n\r\nSpeaker Name;Start (s);End (s)\r\n"
        "Zoe\u0308  Li ;0,5;2,090\r\n;;\r\nBen;61,25;3.601,00\r\n",
        NAMED,
    ),
    "timestamps.csv": (
        'start time,end time,speaker,notes\n0:00.5,"00:00:02,090",Zoë Li,"two\nlines"\n'
        "1:01.25,0 days 01:00:01,Ben",
        NAMED,
    ),
    "pandas.csv": (
        ",onset_ms,duration_ms,speaker,channel\n0,500,1590,NaN,1.0\n",
        [Interval(0.5, 2.09, None, 1)],
    ),
}


@pytest.mark.parametrize("name", VALID_FILES)
def test_file_is_read(tmp_path, name):
    text, expected = VALID_FILES[name]
    (tmp_path / name).write_bytes(text.encode())
    assert read_segments(tmp_path / name) == expected


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.json", b"{}", "use .rttm"),
        ("a.csv", "start,end\n0,1".encode("utf-16"), "not UTF-8"),
        ("a.csv", b"0,1,Ana\n", "no header"),
        ("a.csv", b"start,end\n", "no segments"),
        ("a.csv", b"start,end\n0,1\n5,4\n", "line 3: the segment ends at 4 s"),
        ("a.csv", b"start,end\n-1,1\n", "line 2: the time '-1'"),
        ("a.csv", b"start,end\n0,nan\n", "'nan' is invalid"),
        ("a.csv", b'start,end\n0,"1,234"\n', "ambiguous"),
        ("a.csv", b"start;end\n0,5;2\n1.201;1.203\n", "line 3: the time '1.201' is ambiguous"),
        ("a.csv", b"start_ms;end_ms\n0;1.234\n", "ambiguous"),
        ("a.csv", b"start,end,speaker\n0,5,1,5,Ana\n", "5 cells"),
        ("a.csv", b'start,end,speaker\n0,1,"\n1,2,"\n2,3,Ben\n', "line 2: a quote"),
        ("a.csv", b"start,end,start_ms\n0,1,0\n", "both 'start' and 'start_ms'"),
        ("a.csv", b"start,end,channel\n0,1,left\n", "the channel 'left'"),
        ("a.csv", b"file,start,end\na.wav,0,1\n,1,2\n", "line 3: the file cell"),
        ("a.csv", b"file,start,end\na.wav,0,1\nb.wav,1,2\n", "2 recordings"),
        ("a.rttm", b"SPEAKER my call 1 0 1 <NA> <NA> A <NA> <NA>\n", "line 1"),
        ("a.srt", b"1\n00:00:01,000 --> 00:00:61,000\nHi\n", "line 2: the time"),
        ("a.srt", b"1\nOO:00:01,000 --> 00:00:02,000\nHi\n", "line 2: the cue timing"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(DataError, match=cause):
        read_segments(tmp_path / name)


def test_recording_is_selected_by_trailing_path_parts(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("file,start,end\nx\\a.wav,0,1\ny/a.wav,1,2\nmy_call.v2,2,3\n")
    names = ["data/x/a.wav", "y/a.flac", "my call.v2.mp3"]
    assert [read_segments(path, name) for name in names] == [
        [Interval(start_s, start_s + 1)] for start_s in range(3)
    ]
    for name, cause in [("z/a.wav", "2 recordings"), ("b.wav", "no recordings")]:
        with pytest.raises(DataError, match=cause):
            read_segments(path, name)
