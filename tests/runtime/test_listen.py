"""The listen command, with input from a pipe and from PortAudio."""

import io
import json
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import soundfile
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text
from scipy.signal import correlate

from benchmarks.virtual_microphone import Terminal
from edgeser import SAMPLE, DeviceError, Recognizer
from edgeser.contract import ModelInfo
from edgeser.display import Dashboard
from edgeser.microphone import InputDevice, _select_device
from edgeser.output import format_emotions
from edgeser.result import make_no_speech_result, make_speech_result
from edgeser.timing import read_sample_pcm

LISTEN_COMMAND = [sys.executable, "-m", "edgeser", "listen"]


@contextmanager
def start_process(command, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def get_single_error_line(command, **options):
    completed = subprocess.run(command, capture_output=True, timeout=60, **options)
    (line,) = completed.stderr.decode().splitlines()
    assert (completed.returncode, completed.stdout) == (1, b"")
    return line


def test_stdin_results_are_incremental_and_match_file_results(tiny_recognizer):
    data = read_sample_pcm().repeat(2).tobytes()
    options = [
        "--model",
        tiny_recognizer.path,
        "--json",
        "--stdin",
        "--rate",
        "16000",
        "--channels",
        "2",
    ]
    with start_process([*LISTEN_COMMAND, *options], stdin=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(data[:16001])  # One hop, and a partial sample.
        first_line = process.stdout.readline()
        remaining_output, errors = process.communicate(data[16001:])
    assert (process.returncode, errors) == (0, b"")
    for line, hop in zip(
        [first_line, *remaining_output.splitlines()],
        tiny_recognizer.timeline(read_sample_pcm(), 16000),
        strict=True,
    ):
        assert json.loads(line)["end_s"] == hop.end_s
        assert json.loads(line)["probabilities"] == pytest.approx(hop.probabilities, abs=1e-6)


@pytest.fixture
def listen_to_bytes(run_cli, tiny_recognizer, monkeypatch):
    """A function that runs `listen --stdin` in this process, on 8 kHz `data`."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run_listen(data, *arguments, buffer_type=io.BytesIO):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(buffer_type(data)))
        options = ["--model", tiny_recognizer.path, "--stdin", "--rate", 8000]
        return run_cli("listen", *options, *arguments)

    return run_listen


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "empty"), (SAMPLE.read_bytes(), "-t raw"), (b".snd" + bytes(99), "-t raw")],
    ids=["empty", "wav", "au"],
)
def test_stdin_requires_raw_samples(listen_to_bytes, data, cause):
    status, lines, (error,) = listen_to_bytes(data)
    assert (status, lines, cause in error) == (1, [], True)


@pytest.mark.parametrize(
    ("encoding", "subtype"),
    [("s16le", "PCM_16"), ("f32le", "FLOAT"), ("mulaw", "ULAW"), ("alaw", "ALAW")],
)
def test_stdin_segments_match_libsndfile_decoding(
    listen_to_bytes, tiny_recognizer, tmp_path, encoding, subtype
):
    path = tmp_path / "a.raw"
    soundfile.write(path, soundfile.read(SAMPLE)[0], 8000, subtype, "LITTLE")
    samples, _ = soundfile.read(path, samplerate=8000, channels=1, subtype=subtype, endian="LITTLE")
    _, lines, _ = listen_to_bytes(path.read_bytes(), "--encoding", encoding, "--segments", "--json")
    expected = list(tiny_recognizer.segments(samples, 8000))
    assert len(lines) == len(expected) > 1
    for row, segment in zip(map(json.loads, lines), expected, strict=True):
        assert (row["start_s"], row["end_s"]) == (segment.start_s, segment.end_s)
        assert row["probabilities"] == pytest.approx(segment.probabilities, abs=1e-5)


def test_interrupt_prints_open_segment(listen_to_bytes, make_chirp):
    class InterruptedBuffer(io.BytesIO):
        def read1(self, size):
            if data := super().read1(size):
                return data
            raise KeyboardInterrupt

    options = ["--encoding", "f32le", "--segments", "--json", "--labels", "anger,neutral"]
    data = make_chirp(8000).tobytes()
    status, (line,), _ = listen_to_bytes(data, *options, buffer_type=InterruptedBuffer)
    row = json.loads(line)
    assert (status, row["end_s"], list(row["probabilities"])) == (0, 2, ["anger", "neutral"])


@pytest.mark.parametrize("arguments", [[], ["--segments"]])
def test_dashboard_lists_library_segments(listen_to_bytes, tiny_recognizer, monkeypatch, arguments):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    samples, _ = soundfile.read(SAMPLE, dtype="int16")
    _, lines, _ = listen_to_bytes(samples.tobytes(), *arguments)
    screen = Text.from_ansi("\n".join(lines)).plain
    segments = list(tiny_recognizer.segments(samples, 8000))
    assert len(segments) > 1
    for segment in segments[-3:]:
        assert f"0:{int(segment.start_s):02d}  {format_emotions(segment)}" in screen


def test_microphone_speech_is_detected_and_sigint_exits_cleanly(virtual_microphone):
    with start_process([*LISTEN_COMMAND, "--json"], env=virtual_microphone) as process:
        assert not json.loads(process.stdout.readline())["speech"]
        subprocess.run(["paplay", SAMPLE], env=virtual_microphone, check=True)
        process.send_signal(signal.SIGINT)
        lines, errors = process.communicate(timeout=20)
    assert (process.returncode, errors) == (0, b"")
    hops = [json.loads(line) for line in lines.splitlines()]
    expected = sum(hop.speech for hop in Recognizer().timeline(SAMPLE))
    assert sum(hop["speech"] for hop in hops) == pytest.approx(expected, abs=4)


def test_record_returns_played_audio(virtual_microphone, tmp_path):
    script = f"""
import subprocess, numpy
from edgeser.microphone import Microphone
with Microphone("pulse") as microphone:
    next(microphone.chunks())
    player = subprocess.Popen(["paplay", {str(SAMPLE)!r}])
    numpy.save("recorded.npy", microphone.record(2))
    player.kill()
"""
    subprocess.run([sys.executable, "-c", script], env=virtual_microphone, cwd=tmp_path, check=True)
    recorded, played = np.load(tmp_path / "recorded.npy"), read_sample_pcm()[4000:16000] / 32768
    assert len(recorded) == 32000
    assert correlate(recorded, played).max() / (played @ played) == pytest.approx(1, abs=0.15)


def test_disconnected_microphone_produces_one_error_line(virtual_microphone):
    with start_process([*LISTEN_COMMAND, "--json"], env=virtual_microphone) as process:
        process.stdout.readline()
        disconnect_command = ["pactl", "unload-module", "module-null-sink"]
        subprocess.run(disconnect_command, env=virtual_microphone, check=True)
        _, errors = process.communicate(timeout=30)
    (line,) = errors.decode().splitlines()
    assert process.returncode == 1
    assert "plug it in" in line


def test_devices_are_listed_and_unknown_device_is_rejected(virtual_microphone):
    listing = subprocess.check_output(
        [*LISTEN_COMMAND, "--list-devices"], env=virtual_microphone, text=True
    )
    assert "pulse" in listing
    assert listing.count("(default)") == 1
    assert "--list-devices" in get_single_error_line(
        [*LISTEN_COMMAND, "--device", "zzz"], env=virtual_microphone
    )


def test_device_open_failure_produces_one_error_line(virtual_microphone):
    subprocess.run(["pactl", "unload-module", "module-null-sink"], env=virtual_microphone)
    assert "plugged in" in get_single_error_line(
        [*LISTEN_COMMAND, "--device", "pulse"], env=virtual_microphone
    )


def test_missing_microphone_produces_one_error_line(virtual_microphone, tmp_path):
    (tmp_path / "alsa.conf").write_text("pcm.default { type hw card 31 }\n")
    without_devices = virtual_microphone | {"ALSA_CONFIG_PATH": str(tmp_path / "alsa.conf")}
    assert "no microphone" in get_single_error_line(LISTEN_COMMAND, env=without_devices)


def test_missing_portaudio_error_names_package():
    hide_portaudio = "import ctypes.util; ctypes.util.find_library = lambda name: None"
    script = f"{hide_portaudio}; from edgeser.cli import main; exit(main(['listen']))"
    assert "apt install libportaudio2" in get_single_error_line([sys.executable, "-c", script])


def test_device_is_selected_by_index_name_or_substring():
    names = ["USB Mic 7", "USB Mic", "Webcam"]
    devices = [InputDevice(index, name, 1, 48000, index == 2) for index, name in enumerate(names)]
    assert [_select_device(devices, query).index for query in (None, "0", "USB Mic", "web")] == [
        2,
        0,
        1,
        2,
    ]
    for query in ("usb", "7"):
        with pytest.raises(DeviceError):
            _select_device(devices, query)


def test_dashboard_renders_in_terminal(virtual_microphone, require_program):
    require_program("tmux")
    shell_command = f"trap : INT; {shlex.join(LISTEN_COMMAND)}; echo status $?; sleep 60"
    with Terminal(shell_command, virtual_microphone) as terminal:
        terminal.wait_for_text("waiting for speech")
        with start_process(["paplay", SAMPLE], env=virtual_microphone):
            assert "▆▆" in terminal.wait_for_text("● speech")
        terminal.run_tmux("send-keys", "C-c")
        assert terminal.wait_for_text("status 0").count("Ctrl-C stops") == 1
        assert terminal.run_tmux("display-message", "-p", "#{cursor_flag}") == "1\n"


def render_dashboard(dashboard, width=80):
    console = Console(width=width, color_system=None)
    with console.capture() as capture:
        console.print(dashboard)
    return capture.get()


@pytest.mark.parametrize("width", [30, 80, 200])
def test_dashboard_fits_width_and_escapes_labels(width):
    labels = ("[bold]\x1b[2J", "怒り" * 20)
    dashboard = Dashboard(ModelInfo(labels, 3840, 1), "title\x07", 16000)
    results = [make_speech_result(labels, [0.75, 0.25], 0, 0.24)]
    dashboard.update(np.array([0.5, -0.5]), results, results)
    lines = render_dashboard(dashboard, width).splitlines()
    assert all(line.isprintable() and cell_len(line) <= width for line in lines)
    assert any("[bold]" in line and "75%" in line for line in lines)


def test_dashboard_skips_redraws_in_silence_and_reports_no_signal():
    dashboard = Dashboard(ModelInfo(("a", "b"), 16000, 1), "", 16000)
    redraw_flags = [
        dashboard.update(np.zeros(16000), [make_no_speech_result(start_s, start_s + 1)], [])
        for start_s in range(9)
    ]
    assert sum(redraw_flags) == 1
    assert "no signal" in render_dashboard(dashboard)
