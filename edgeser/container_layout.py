"""What file headers state and FFmpeg does not report: lengths, checksums and concatenation."""

import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from edgeser.audio_source import FileRange
from edgeser.errors import AudioError

MAX_LOSS_FRACTION = 0.02

# A recorder that cannot seek writes a placeholder length, usually 2e9, 2**31 or 2**32 bytes.
_MIN_PLACEHOLDER_BYTES = 10**9
_SIZE_TOLERANCE_BYTES = 256  # Some recorders include the header in the length of the audio.
_MAX_CHUNK_COUNT = 256
# Signature -> (offset of the first chunk, chunk header format, alignment, audio chunk id).
_CHUNK_FORMATS = {
    b"RIFF": (12, "<4sI", 2, b"data"),
    b"RF64": (12, "<4sI", 2, b"data"),
    b"FORM": (12, ">4sI", 2, b"SSND"),
    b"caff": (8, ">4sQ", 1, b"data"),
}
_EBML_ID = b"\x1a\x45\xdf\xa3"
_MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"
_OGG_CAPTURE_PATTERN = b"OggS\0"
_OGG_HEADER_BYTES = 27
_OGG_FIRST_PAGE_FLAG = 2
_OGG_LAST_PAGE_FLAG = 4
_OGG_SEARCH_BYTES = 4096
_BIT_REVERSAL_TABLE = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


@dataclass(frozen=True)
class Layout:
    size: int
    """The length in bytes, up to the next concatenated file."""
    has_invalid_length: bool = False
    """Whether a WAV header's data length is stale or a placeholder."""
    mp3_frame_count: int = 0
    """The frame count in an MP3 file's Xing header, or 0."""


def create_loss_error(detail: str) -> AudioError:
    return AudioError(
        f"the file is truncated or corrupt: {detail}; "
        "copy it again, or recover the audio with `ffmpeg -i INPUT recovered.wav`"
    )


def split_concatenated_files(file: FileRange) -> Iterator[tuple[FileRange, Layout]]:
    """Yield the WAV or Ogg files that were concatenated in `file`, or else all of `file`.

    Raises `AudioError` if a length or a checksum shows that audio is missing.
    """
    while file.size:
        layout = _read_layout(file)
        yield file.create_subrange(0, layout.size), layout
        file = file.create_subrange(layout.size, file.size - layout.size)


def _read_layout(file: FileRange) -> Layout:
    signature = file.read_at(0, 4)
    if signature == b"OggS":
        return Layout(_measure_ogg_chain_link(file))
    if signature in _CHUNK_FORMATS:
        return _read_chunk_layout(file, signature)
    if signature == _EBML_ID:
        _check_matroska_size(file)
    return Layout(file.size, mp3_frame_count=_read_mp3_frame_count(file))


def _read_chunk_layout(file: FileRange, signature: bytes) -> Layout:
    """Return the layout of a WAV, AIFF or CAF `file`."""
    if (audio_chunk := _find_audio_chunk(file, signature)) is None:
        return Layout(file.size)
    start, length = audio_chunk
    if signature == b"RF64":
        length = int.from_bytes(file.read_at(28, 8), "little")
    end = start + length
    if end > file.size + _SIZE_TOLERANCE_BYTES and length < _MIN_PLACEHOLDER_BYTES:
        raise create_loss_error(f"it has {file.size - start} of {length} bytes of audio")
    if signature not in (b"RIFF", b"RF64"):
        return Layout(file.size)
    riff_end = 8 + int.from_bytes(file.read_at(4, 4), "little")
    if riff_end >= end and file.read_at(riff_end, 4) == b"RIFF":
        return Layout(riff_end)
    # RIFF requires a padding byte after a chunk of odd length, but some recorders omit it.
    has_valid_length = (
        abs(file.size - end) <= _SIZE_TOLERANCE_BYTES
        or _has_metadata_at(file, end)
        or _has_metadata_at(file, end + length % 2)
    )
    return Layout(file.size, has_invalid_length=not has_valid_length)


def _find_audio_chunk(file: FileRange, signature: bytes) -> tuple[int, int] | None:
    """Return the offset and the stated length of the audio data."""
    offset, header_format, alignment, audio_id = _CHUNK_FORMATS[signature]
    header_size = struct.calcsize(header_format)
    for _ in range(_MAX_CHUNK_COUNT):
        if len(header := file.read_at(offset, header_size)) < header_size:
            break
        chunk_id, length = struct.unpack(header_format, header)
        if chunk_id == audio_id:
            return offset + header_size, length
        offset += header_size + length + length % alignment
    return None


def _has_metadata_at(file: FileRange, offset: int) -> bool:
    """Return whether a tag or a RIFF chunk, and not more samples, starts at `offset`."""
    header = file.read_at(offset, 8)
    if header.startswith((b"ID3", b"id3 ", b"APETAGEX")):
        return True
    has_chunk_id = re.match(rb"[\w ]{4}", header) is not None
    return has_chunk_id and offset + 8 + int.from_bytes(header[4:], "little") <= file.size


def _check_matroska_size(file: FileRange) -> None:
    """Raise `AudioError` if `file` is shorter than its segment.

    The duration is no substitute, because web applications set it from the wall clock.
    """
    header, _, remainder = file.read_at(0, 128).partition(_MATROSKA_SEGMENT_ID)
    # The length has 1 to 8 bytes, of which the leading zeros give the count (RFC 8794, section 4).
    if remainder and remainder[0]:
        byte_count = 9 - remainder[0].bit_length()
        unknown_length = 2 ** (7 * byte_count) - 1
        length = int.from_bytes(remainder[:byte_count], "big") & unknown_length
        end = len(header) + len(_MATROSKA_SEGMENT_ID) + byte_count + length
        if length != unknown_length and end > file.size + _SIZE_TOLERANCE_BYTES:
            raise create_loss_error(f"it has {file.size} of {end} bytes")


def _read_mp3_frame_count(file: FileRange) -> int:
    """Return the frame count in the Xing header, or 0 if there is none.

    FFmpeg's duration is no substitute, because it may be an estimate from the bit rate.
    """
    offset = 0
    while len(tag_header := file.read_at(offset, 10)) == 10 and tag_header.startswith(b"ID3"):
        offset += 10 + sum(byte << 7 * index for index, byte in enumerate(tag_header[:5:-1]))
    # The frame header and side information, the Xing id, flags whose bit 0 is set, and the count.
    pattern = rb"(?s)\xff.{12,37}(?:Xing|Info)\0\0\0[\1\3\5\7\x09\x0b\x0d\x0f](.{4})"
    match = re.match(pattern, file.read_at(offset, 64))
    return int.from_bytes(match[1], "big") if match else 0


def _measure_ogg_chain_link(file: FileRange) -> int:
    """Return the offset of the next chained stream, or the size of `file` if there is none.

    FFmpeg stops at a link with another sample rate, channel count or codec. It also skips
    corrupt pages without an error, which would look like a gap in the timestamps.
    """
    size = file.size
    valid_end = valid_byte_count = 0
    previous_flags = _OGG_FIRST_PAGE_FLAG
    for offset, page in _iterate_valid_ogg_pages(file):
        flags = page[5]
        if flags & _OGG_FIRST_PAGE_FLAG and not previous_flags & _OGG_FIRST_PAGE_FLAG:
            size = offset
            break
        previous_flags, valid_end = flags, offset + len(page)
        valid_byte_count += len(page)
    if valid_end < size and not previous_flags & _OGG_LAST_PAGE_FLAG:
        raise create_loss_error(f"the Ogg page at offset {valid_end} is incomplete")
    if valid_byte_count < (1 - MAX_LOSS_FRACTION) * valid_end:
        raise create_loss_error(f"{valid_end - valid_byte_count} of {valid_end} bytes are invalid")
    return size


def _iterate_valid_ogg_pages(file: FileRange) -> Iterator[tuple[int, bytes]]:
    """Yield (offset, page) for each page with a correct checksum (RFC 3533, section 6)."""
    offset = 0
    while len(data := file.read_at(offset, _OGG_SEARCH_BYTES)) >= _OGG_HEADER_BYTES:
        if index := data.find(_OGG_CAPTURE_PATTERN):
            offset += index if index > 0 else len(data) - len(_OGG_CAPTURE_PATTERN)
            continue
        table_end = _OGG_HEADER_BYTES + data[_OGG_HEADER_BYTES - 1]
        page = file.read_at(offset, table_end + sum(data[_OGG_HEADER_BYTES:table_end]))
        if _compute_ogg_checksum(page) == page[22:26]:
            yield offset, page
        offset += len(page)


def _compute_ogg_checksum(page: bytes) -> bytes:
    """Return Ogg's CRC-32, which is zlib's in reversed bit order and without the inversions."""
    reversed_page = (page[:22] + bytes(4) + page[26:]).translate(_BIT_REVERSAL_TABLE)
    checksum = zlib.crc32(reversed_page, 0xFFFFFFFF) ^ 0xFFFFFFFF
    return checksum.to_bytes(4, "big").translate(_BIT_REVERSAL_TABLE)
