"""Microphone capture through PortAudio."""

import argparse
import os
import queue
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from edgeser.convert import AudioConverter
from edgeser.errors import DeviceError
from edgeser.samples import MAX_CHANNELS, Float32Array

CHUNK_S = 0.08
_QUEUE_CAPACITY_S = 10.0
_READ_TIMEOUT_S = 3.0
# ALSA's plugins (default, pulse, pipewire) report 32 to 128 channels, whatever the hardware has.
_MIN_ALSA_PLUGIN_CHANNELS = 32
_LIST_DEVICES_HINT = "`edgeser listen --list-devices` lists the devices"


@dataclass(frozen=True)
class InputDevice:
    index: int
    name: str
    channel_count: int
    sample_rate: int
    is_default: bool
    host_api: str = ""
    """PortAudio's name for the system interface, such as ALSA, MME or Windows WASAPI."""
    is_default_host_api: bool = True


def add_device_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--device", help="a microphone's index, or part of its name")


def list_input_devices() -> list[InputDevice]:
    """Return the devices with input channels, or raise `DeviceError` if there are none."""
    sounddevice = _import_sounddevice()
    host_apis = sounddevice.query_hostapis()
    devices = [
        InputDevice(
            index,
            device["name"],
            device["max_input_channels"],
            round(device["default_samplerate"]),
            is_default=index == sounddevice.default.device[0],
            host_api=host_apis[device["hostapi"]]["name"],
            is_default_host_api=device["hostapi"] == sounddevice.default.hostapi,
        )
        for index, device in enumerate(sounddevice.query_devices())
        if device["max_input_channels"]
    ]
    if not devices:
        raise DeviceError("no microphone was found; plug one in, or use files or --stdin")
    return devices


class Microphone:
    """A context manager that captures from `device` at its native sample rate."""

    def __init__(self, device: str | None = None) -> None:
        self.device = _select_device(list_input_devices(), device)
        self.sample_rate = self.device.sample_rate
        self.channel_count = _count_capture_channels(self.device)
        self.dropped_chunk_count = 0
        self._queue: queue.Queue[bytes] = queue.Queue(round(_QUEUE_CAPACITY_S / CHUNK_S))

    def __enter__(self) -> Self:
        sounddevice = _import_sounddevice()
        with ExitStack() as stack:
            stack.enter_context(_suppress_native_stderr())
            try:
                stream = sounddevice.RawInputStream(
                    self.sample_rate,
                    round(CHUNK_S * self.sample_rate),
                    self.device.index,
                    self.channel_count,
                    "float32",
                    callback=self._enqueue_chunk,
                )
                stack.callback(stream.close, ignore_errors=True)
                stream.start()
            except sounddevice.PortAudioError as error:
                raise DeviceError(
                    f"cannot open the microphone {self.device.name!r} ({error.args[0]}); "
                    f"check that it is plugged in and not in use; {_LIST_DEVICES_HINT}"
                ) from error
            self._close_stream = stack.pop_all().close
        return self

    def __exit__(self, *_: object) -> None:
        self._close_stream()

    def chunks(self) -> Iterator[Float32Array]:
        """Yield [samples, channels] chunks indefinitely. Raise `DeviceError` on a timeout."""
        while True:
            try:
                data = self._queue.get(timeout=_READ_TIMEOUT_S)
            except queue.Empty:
                raise DeviceError(
                    f"the microphone {self.device.name!r} stopped sending audio; "
                    "plug it in again, then restart"
                ) from None
            yield np.frombuffer(data, np.float32).reshape(-1, self.channel_count)

    def record(self, duration_s: float) -> Float32Array:
        """Discard the queued audio, and return the next `duration_s` seconds as 16 kHz mono."""
        with suppress(queue.Empty):
            while True:
                self._queue.get_nowait()
        chunks, chunk_count = self.chunks(), max(1, round(duration_s / CHUNK_S))
        frames = np.concatenate([next(chunks) for _ in range(chunk_count)])
        converter = AudioConverter(self.sample_rate, self.channel_count)
        return converter.convert_samples(frames.ravel(), is_last=True)

    def _enqueue_chunk(self, data: Any, _frame_count: int, _time: object, status: Any) -> None:
        # Exceptions in a PortAudio callback do not propagate, so it only enqueues and counts.
        self.dropped_chunk_count += status.input_overflow
        try:
            self._queue.put_nowait(bytes(data))
        except queue.Full:
            self.dropped_chunk_count += 1


def _count_capture_channels(device: InputDevice) -> int:
    """Return the count of physical inputs, because the microphone may be on any of them."""
    if device.host_api == "ALSA" and device.channel_count >= _MIN_ALSA_PLUGIN_CHANNELS:
        return 2
    return min(device.channel_count, MAX_CHANNELS)


def _select_device(devices: list[InputDevice], query: str | None) -> InputDevice:
    if query is None:
        return next((device for device in devices if device.is_default), devices[0])
    matches = [device for device in devices if query in (str(device.index), device.name)]
    if not matches and not query.isdecimal():
        matches = [device for device in devices if query.casefold() in device.name.casefold()]
    # Windows lists each microphone once per host API.
    matches = [device for device in matches if device.is_default_host_api] or matches
    if len(matches) != 1:
        reason = "several microphones match" if matches else "no microphone matches"
        raise DeviceError(f"{reason} {query!r}; {_LIST_DEVICES_HINT}")
    return matches[0]


def _import_sounddevice() -> Any:
    try:
        import sounddevice
    except OSError as error:
        raise DeviceError(
            "PortAudio is not installed; on Debian, Ubuntu or Raspberry Pi OS run: "
            "sudo apt install libportaudio2"
        ) from error
    return sounddevice


@contextmanager
def _suppress_native_stderr() -> Iterator[None]:
    """Discard what PortAudio and ALSA write to file descriptor 2, but keep `sys.stderr` working."""
    sys.stderr.flush()
    with os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace") as original_stderr:
        null_descriptor = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null_descriptor, 2)
        os.close(null_descriptor)
        try:
            with redirect_stderr(original_stderr if sys.stderr is sys.__stderr__ else sys.stderr):
                yield
        finally:
            os.dup2(original_stderr.fileno(), 2)
