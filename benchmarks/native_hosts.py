"""Builds and runs the native hosts, with the tools that firmware_notes/setup-hosts.sh installs.

A host is a command that reads raw 16 kHz PCM and prints one line of JSON per hop.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgeser import Recognizer, Result
from edgeser.contract import SAMPLE_RATE

ROOT = Path(__file__).resolve().parent.parent
C_DIRECTORY = ROOT / "firmware_notes/c"
HOSTS_DIRECTORY = ROOT / "build/hosts"
CONDA_PREFIX = HOSTS_DIRECTORY / "conda"
OLDEST_WHEELS = HOSTS_DIRECTORY / "oldest"
AARCH64_SYSROOT = HOSTS_DIRECTORY / "aarch64"
IS_INSTALLED = all(
    (directory / ".complete").exists()
    for directory in (CONDA_PREFIX, OLDEST_WHEELS, AARCH64_SYSROOT)
)
NOT_INSTALLED_MESSAGE = "the device hosts are not set up: run firmware_notes/setup-hosts.sh"

SANITIZER_FLAGS = "-g -fsanitize=address,undefined -fno-sanitize-recover=all"
WARNING_FLAGS = "-Wall -Wextra -Wpedantic -Wconversion -Werror"
# The cores of a Raspberry Pi 4 and a Raspberry Pi 2.
QEMU_AARCH64 = ("qemu-aarch64", "-cpu", "cortex-a72", "-L", AARCH64_SYSROOT)
QEMU_ARM = ("qemu-arm", "-cpu", "cortex-a7", "-L", "/usr/arm-linux-gnueabihf")

Pcm = NDArray[np.int16]
Command = Sequence[str | Path]

_BUILD_ROOT = tempfile.TemporaryDirectory(prefix="edgeser-hosts-")


def run_program(command: Command, stdin: bytes = b"", directory: Path | None = None) -> str:
    """Return the standard output of `command`, or raise with the end of its output."""
    process = subprocess.run(command, input=stdin, cwd=directory, capture_output=True, timeout=900)
    if process.returncode:
        output = (process.stdout[-2000:] + process.stderr[-4000:]).decode(errors="replace")
        raise RuntimeError(f"{command[0]} exited with status {process.returncode}:\n{output}")
    return process.stdout.decode()


def create_build_directory() -> Path:
    return Path(tempfile.mkdtemp(dir=_BUILD_ROOT.name))


def build_with_cmake(source_directory: Path = C_DIRECTORY, **variables: str | Path) -> Path:
    """Configure and build a CMake project. Returns the build directory."""
    directory = create_build_directory()
    defines = [f"-D{name}={value}" for name, value in variables.items()]
    run_program(["cmake", "-S", source_directory, "-B", directory, *defines])
    run_program(["cmake", "--build", directory])
    return directory


def compile_program(source: Path, build_directory: Path, flags: str = "") -> Path:
    """Compile `source` against the static library in `build_directory`. Returns the program."""
    program, library = create_build_directory() / source.stem, CONDA_PREFIX / "lib"
    run_program(
        [
            *("cc", *flags.split(), "-I", C_DIRECTORY / "include", source, "-o", program),
            *(build_directory / "libedgeser.a", f"-L{library}", f"-Wl,-rpath,{library}"),
            *("-Wl,--as-needed", "-lonnxruntime", "-lm", "-pthread"),
        ]
    )
    return program


@cache
def build_library(flags: str = "") -> Path:
    """Build the library and examples on conda-forge's onnxruntime. Returns the build directory."""
    return build_with_cmake(
        CMAKE_PREFIX_PATH=CONDA_PREFIX, CMAKE_C_FLAGS=f"{WARNING_FLAGS} {flags}"
    )


@cache
def build_aarch64_library() -> Path:
    return build_with_cmake(
        CMAKE_C_COMPILER="aarch64-linux-gnu-gcc",
        CMAKE_PREFIX_PATH=AARCH64_SYSROOT / "onnxruntime",
        ONNXRUNTIME_INCLUDE_DIR=CONDA_PREFIX / "include/onnxruntime/core/session",
        CMAKE_EXE_LINKER_FLAGS="-Wl,--allow-shlib-undefined",
    )


@cache
def export_source(model: Path) -> Path:
    from edgeser_export.c_source import export_c

    source = create_build_directory() / "model.c"
    export_c(model, source)
    return source


@cache
def build_exported_library(model: Path, compiler: str = "cc", flags: str = "") -> Path:
    """Build the library and examples with `model` compiled in. Returns the build directory."""
    return build_with_cmake(
        EDGESER_EXPORTED_MODEL=export_source(model),
        CMAKE_C_COMPILER=compiler,
        CMAKE_C_FLAGS=flags,
    )


def build_arm_library(model: Path) -> Path:
    return build_exported_library(model, "arm-linux-gnueabihf-gcc")


def _make_python_command(wheels: Path, *interpreter: str | Path) -> Command:
    """Return a Python command that can import only this checkout and `wheels`."""
    return ["env", f"PYTHONPATH={ROOT}{os.pathsep}{wheels}", *interpreter, "-S"]


OLDEST_PYTHON = _make_python_command(OLDEST_WHEELS, CONDA_PREFIX / "bin/python")
AARCH64_PYTHON = _make_python_command(
    AARCH64_SYSROOT / "wheels", *QEMU_AARCH64, AARCH64_SYSROOT / "usr/bin/python3"
)


def make_listen_command(python: Command, model: Path) -> Command:
    options = ["--stdin", "--rate", str(SAMPLE_RATE), "--json", "--model", model]
    return [*python, "-m", "edgeser", "listen", *map(str, options)]


def run_host(host: Command, pcm: Pcm) -> list[Result]:
    lines = map(json.loads, run_program(host, pcm.tobytes()).splitlines())
    records = (line | {"emotions": tuple(line["emotions"])} for line in lines)
    return [Result(*map(record.get, Result.__match_args__)) for record in records]


def compute_max_abs_error(results: Sequence[Result], model: Path, pcm: Pcm) -> float:
    """Return the largest probability error against Python. Times, speech and labels must match."""
    expected = list(Recognizer(model).timeline(pcm, SAMPLE_RATE))
    actual_fields, expected_fields = (
        [(hop.start_s, hop.end_s, hop.speech_s, hop.speech, *hop.probabilities) for hop in timeline]
        for timeline in (results, expected)
    )
    if actual_fields != expected_fields or not any(hop.speech for hop in expected):
        raise ValueError(
            f"the hops differ or have no speech: expected {expected_fields}, got {actual_fields}"
        )
    return max(
        abs(result.probabilities[label] - probability)
        for result, reference in zip(results, expected, strict=True)
        for label, probability in reference.probabilities.items()
    )


def time_host(command: Command, pcm: Pcm) -> dict[str, float]:
    """Return cpu_ms_per_s, hop_p99_ms and peak_memory_mb from a build's `edgeser-time`."""
    metrics: dict[str, float] = json.loads(run_program(command, pcm.tobytes()))
    return metrics


def time_c_host(model: Path, pcm: Pcm) -> dict[str, float]:
    return time_host([build_library() / "edgeser-time", model], pcm)
