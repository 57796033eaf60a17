"""Decoding of headerless PCM bytes: linear, and the mu-law and A-law of ITU-T G.711."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeser.errors import AudioError
from edgeser.samples import MAX_CHANNELS, check_sample_range


def _create_mulaw_table() -> NDArray[np.int16]:
    codes = np.arange(256) ^ 0xFF
    magnitudes = ((8 * (codes & 15) + 132) << (codes >> 4 & 7)) - 132
    return np.array(np.where(codes & 128, -magnitudes, magnitudes), np.int16)


def _create_alaw_table() -> NDArray[np.int16]:
    codes = np.arange(256) ^ 0x55
    exponents, mantissas = codes >> 4 & 7, 16 * (codes & 15) + 8
    magnitudes = np.where(exponents, (mantissas + 256) << exponents >> 1, mantissas)
    return np.array(np.where(codes & 128, magnitudes, -magnitudes), np.int16)


_STORED_DTYPES = {"s16le": "<i2", "f32le": "<f4", "mulaw": "u1", "alaw": "u1"}
_EXPANSION_TABLES = {"mulaw": _create_mulaw_table(), "alaw": _create_alaw_table()}
ENCODINGS = tuple(_STORED_DTYPES)


class PcmDecoder:
    """Converts interleaved PCM bytes to samples. A frame may be split across chunks."""

    def __init__(self, encoding: str, channel_count: int = 1) -> None:
        if encoding not in ENCODINGS:
            raise AudioError(f"encoding is {encoding!r}; pass one of: {', '.join(ENCODINGS)}")
        if channel_count not in range(1, MAX_CHANNELS + 1):
            raise AudioError(f"channels is {channel_count!r}; pass 1 to {MAX_CHANNELS}")
        self._encoding = encoding
        self._channel_count = int(channel_count)
        self._dtype = np.dtype(_STORED_DTYPES[encoding])
        self._table = _EXPANSION_TABLES.get(encoding)
        self.frame_bytes = self._dtype.itemsize * self._channel_count
        self._partial_frame = b""

    def decode(self, chunk: object) -> NDArray[Any]:
        """Return the frames that `chunk` completes: [frames], or [frames, channels].

        A `chunk` that raises `AudioError` leaves the decoder unchanged.
        """
        data = self._partial_frame + (chunk if type(chunk) is bytes else self._copy_bytes(chunk))
        frame_count = len(data) // self.frame_bytes
        samples = np.frombuffer(data, self._dtype, frame_count * self._channel_count)
        if self._table is not None:
            samples = self._table.take(samples)
        elif self._dtype.kind == "f":
            check_sample_range(samples)
        self._partial_frame = data[frame_count * self.frame_bytes :]
        return samples if self._channel_count == 1 else samples.reshape(-1, self._channel_count)

    def _copy_bytes(self, chunk: Any) -> bytes:
        """Return the bytes of a buffer whose items are bytes, or samples in this encoding."""
        try:
            array = np.asarray(memoryview(chunk))
        except (TypeError, ValueError):
            description = f"type {type(chunk).__name__}"
        else:
            is_interleaved = array.shape[1:] in ((), (self._channel_count,))
            if is_interleaved and array.dtype in (self._dtype, "u1", "S1"):
                return array.tobytes()
            description = f"dtype {array.dtype} and shape {array.shape}"
        raise AudioError(
            f"the chunk has {description}, but the stream has encoding={self._encoding!r}; "
            "pass bytes, or omit encoding to pass arrays"
        )
