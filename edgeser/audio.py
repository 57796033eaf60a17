"""Audio file discovery, and block-wise reading at 16 kHz."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from edgeser.audio_source import AudioSource as AudioSource
from edgeser.audio_source import get_source_name, open_source
from edgeser.audio_source import is_audio_source as is_audio_source
from edgeser.convert import AudioConverter
from edgeser.errors import AudioError
from edgeser.samples import Float32Array

if TYPE_CHECKING:
    from edgeser.decoding import Block

SAMPLE = Path(__file__).with_name("sample.wav")
AUDIO_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in (
        *("wav", "wave", "bwf", "rf64", "w64", "aif", "aifc", "aiff", "caf", "au", "snd", "sph"),
        *("flac", "wv", "ape", "mp3", "mp2", "mpga", "aac", "adts", "ac3", "eac3", "amr", "awb"),
        *("ogg", "oga", "opus", "spx", "m4a", "m4b", "m4r", "3ga", "weba", "mka", "wma", "dss"),
        *("mp4", "m4v", "mov", "qta", "3gp", "3gpp", "3g2", "webm", "mkv", "ogv", "avi", "flv"),
        *("asf", "wmv", "mpg", "mpeg", "ts", "mts", "m2ts"),
    )
)


class DirectoryListing(NamedTuple):
    audio_paths: list[Path]
    skipped_paths: list[Path]
    """The files whose suffix is not in `AUDIO_SUFFIXES`."""


def list_directory(directory: str | os.PathLike[str]) -> DirectoryListing:
    """Return the sorted files under `directory`, except hidden files and directories."""
    paths, visited_directories = [], set()
    for parent, subdirectories, file_names in os.walk(
        directory, onerror=_raise_directory_error, followlinks=True
    ):
        real_path = os.path.realpath(parent)
        if real_path in visited_directories:  # Symbolic links may form a cycle.
            subdirectories.clear()
            continue
        visited_directories.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        paths += [Path(parent, name) for name in file_names if not name.startswith(".")]
    listing = DirectoryListing([], [])
    for path in sorted(paths):
        is_audio = path.suffix.lower() in AUDIO_SUFFIXES
        (listing.audio_paths if is_audio else listing.skipped_paths).append(path)
    return listing


def find_audio_files(directory: str | os.PathLike[str]) -> list[Path]:
    """Return the sorted audio files under `directory`, except hidden files and directories."""
    return list_directory(directory).audio_paths


def _raise_directory_error(error: OSError) -> None:
    raise AudioError(f"{error.filename}: {error.strerror}; check the directory and its permissions")


def read_audio(source: AudioSource) -> Float32Array:
    """Decode all of `source` to 16 kHz mono."""
    return np.concatenate(list(read_blocks(source)))


def read_blocks(source: AudioSource) -> Iterator[Float32Array]:
    """Decode `source` to blocks of 16 kHz mono, in constant memory."""
    with _open_decoder(source) as blocks:
        for (sample_rate, channel_count), group in _group_by_format(blocks):
            converter = AudioConverter(sample_rate, channel_count)
            for samples, is_last in group:
                yield converter.convert_samples(samples, is_last=is_last)


def read_channel_blocks(source: AudioSource) -> Iterator[Float32Array]:
    """Decode `source` to 16 kHz blocks [frames, channels], in constant memory."""
    with _open_decoder(source) as blocks:
        converters: list[AudioConverter] = []
        for (sample_rate, channel_count), group in _group_by_format(blocks):
            if converters and len(converters) != channel_count:
                raise AudioError(
                    f"the channel count changes from {len(converters)} to {channel_count}; "
                    "convert the file to WAV, or do not split its channels"
                )
            converters = [AudioConverter(sample_rate, 1) for _ in range(channel_count)]
            for samples, is_last in group:
                channels = [
                    converter.convert_samples(samples[index::channel_count], is_last=is_last)
                    for index, converter in enumerate(converters)
                ]
                yield np.stack(channels, axis=1)


def check_audio(source: AudioSource) -> None:
    """Raise `AudioError` unless `source` opens and its first frame decodes."""
    with _open_decoder(source, block_samples=1) as blocks:
        next(blocks)


@contextmanager
def _open_decoder(source: AudioSource, block_samples: int = 2**18) -> Iterator[Iterator["Block"]]:
    """Yield the decoded blocks, and prefix every error with the name of `source`."""
    name = get_source_name(source)
    try:
        from edgeser.decoding import decode_blocks
    except ImportError as error:
        raise AudioError(
            f"{name}: decoding audio files requires PyAV ({error}); run: pip install av"
        ) from error
    try:
        with (
            open_source(source) as file,
            closing(decode_blocks(file, name, block_samples)) as blocks,
        ):
            yield blocks
    except AudioError as error:
        raise AudioError(f"{name}: {error}") from error.__cause__
    except OSError as error:
        raise AudioError(f"{name}: {error.strerror or error}; check the path") from error


def _group_by_format(
    blocks: Iterable["Block"],
) -> Iterator[tuple[tuple[int, int], Iterator[tuple[Float32Array, bool]]]]:
    """Yield each (sample rate, channel count) with its consecutive (samples, is_last)."""
    for key, group in groupby(blocks, lambda block: (block.sample_rate, block.channel_count)):
        inputs = ((block.interleaved, False) for block in group)
        yield key, chain(inputs, [(np.zeros(0, np.float32), True)])
