"""Device selection and channel counts, against a mock of sounddevice."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from edgeser import DeviceError
from edgeser.microphone import CHUNK_S, Microphone


@pytest.fixture
def install_devices(monkeypatch):
    """A function that installs (name, host API, channel count) devices, and returns the mock."""

    def install_mock(*devices, default_host_api_index=0):
        host_apis = list(dict.fromkeys(host_api for _, host_api, _ in devices))
        rows = [
            {
                "name": name,
                "hostapi": host_apis.index(host_api),
                "max_input_channels": channel_count,
                "default_samplerate": 16000.0,
            }
            for name, host_api, channel_count in devices
        ]
        mock = SimpleNamespace(
            query_devices=lambda: rows,
            query_hostapis=lambda: [{"name": name} for name in host_apis],
            default=SimpleNamespace(device=(0, 0), hostapi=default_host_api_index),
        )
        monkeypatch.setitem(sys.modules, "sounddevice", mock)
        return mock

    return install_mock


def test_signal_on_third_of_four_inputs_is_captured(install_devices):
    tone = np.sin(np.arange(round(CHUNK_S * 16000)) / 5).astype(np.float32)
    inputs = np.outer(tone, np.float32([0, 0, 1, 0]))

    def open_stream(_rate, _block_frames, _index, channel_count, _dtype, callback):
        data = inputs[:, :channel_count].tobytes()
        return SimpleNamespace(
            start=lambda: callback(data, len(tone), None, SimpleNamespace(input_overflow=False)),
            close=lambda ignore_errors: None,
        )

    install_devices(("Interface: USB Audio (hw:1,0)", "ALSA", 4)).RawInputStream = open_stream
    with Microphone() as microphone:
        np.testing.assert_array_equal(next(microphone.chunks()), inputs)


@pytest.mark.parametrize(
    ("device", "expected_count"),
    [
        (("pulse", "ALSA", 32), 2),
        (("default", "ALSA", 128), 2),
        (("Mixer", "Core Audio", 32), 32),
        (("Dante", "Core Audio", 128), 64),
        (("Headset", "MME", 1), 1),
    ],
)
def test_only_physical_inputs_are_captured(install_devices, device, expected_count):
    install_devices(device)
    assert Microphone().channel_count == expected_count


def test_name_selects_device_of_default_host_api(install_devices):
    install_devices(
        ("Microphone (USB Audio Device)", "Windows DirectSound", 2),
        ("Microphone (USB Audio Device)", "MME", 2),
        ("Microphone (Webcam)", "MME", 2),
        ("Microphone (USB Audio Device)", "Windows WASAPI", 2),
        ("Line In", "Windows WASAPI", 2),
        default_host_api_index=1,
    )
    queries = ("usb", "Microphone (USB Audio Device)", "3", "line")
    assert [Microphone(query).device.index for query in queries] == [1, 1, 3, 4]
    with pytest.raises(DeviceError, match="several microphones match 'micro'"):
        Microphone("micro")
