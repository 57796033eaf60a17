"""Paths, encoded bytes and file objects, presented as one kind of seekable file."""

import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TypeGuard

from edgeser.errors import AudioError

AudioSource = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]

_MAX_SPOOL_MEMORY_BYTES = 2**23


class FileRange:
    """A read-only view of `size` bytes of `file`, from offset `start`.

    It has no file name, so FFmpeg detects the format from the content alone.
    """

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file = file
        self._start = start
        self._position = 0
        self.size = size

    def create_subrange(self, offset: int, size: int) -> "FileRange":
        return FileRange(self._file, self._start + offset, size)

    def read_at(self, offset: int, byte_count: int) -> bytes:
        if offset >= self.size:
            return b""
        self._file.seek(self._start + offset)
        return self._file.read(min(byte_count, self.size - offset))

    def read(self, byte_count: int, /) -> bytes:
        data = self.read_at(self._position, byte_count)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self.size)[whence]
        # Corrupt files cause seeks to invalid offsets, and PyAV would print an exception.
        if not 0 <= position < 2**63:
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position


def is_audio_source(value: object) -> TypeGuard[AudioSource]:
    """Return whether `value` is a path, encoded bytes or a file object, and not samples."""
    is_path_or_bytes = isinstance(value, str | os.PathLike | bytes | bytearray | memoryview)
    return is_path_or_bytes or hasattr(value, "read")


def get_source_name(source: AudioSource) -> str:
    """Return the name of `source` for messages."""
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else f"<{type(source).__name__}>"


@contextmanager
def open_source(source: AudioSource) -> Iterator[FileRange]:
    """Yield the content of `source`. A file object is read from its position, and stays open.

    A non-seekable file is first copied, because an MP4 file may have its index at the end.
    """
    with ExitStack() as stack:
        file: IO[bytes]
        if isinstance(source, str | os.PathLike):
            file = stack.enter_context(Path(source).open("rb"))
        elif isinstance(source, bytes | bytearray | memoryview):
            file = io.BytesIO(bytes(source))
        else:
            _check_file_object(source)
            file = source
        if not (hasattr(file, "seekable") and file.seekable()):
            copy = stack.enter_context(tempfile.SpooledTemporaryFile(_MAX_SPOOL_MEMORY_BYTES))
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            file = copy
        start = file.tell()
        file.seek(0, os.SEEK_END)
        end = file.tell()
        if not end:
            raise AudioError("the file is empty; record or copy it again")
        if start >= end:
            raise AudioError(f"the file object is at its end (offset {start}); call seek(0) first")
        yield FileRange(file, start, end - start)


def _check_file_object(file: IO[bytes]) -> None:
    try:
        data: object = file.read(0)
    except ValueError as error:  # The file is closed or write-only.
        raise AudioError(f'cannot read the file object ({error}); open it in mode "rb"') from error
    if not isinstance(data, bytes | bytearray):
        raise AudioError(
            f"read() returns {type(data).__name__}, not bytes; "
            'pass a file opened in mode "rb", or its content as bytes'
        )
