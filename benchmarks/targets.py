"""Measure the tables of targets in firmware_notes/README.md: python -m benchmarks.targets

Run `firmware_notes/setup-hosts.sh --android` first. It measures no times.
"""

import argparse
import json
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path

from benchmarks import android, cortex_m
from benchmarks import native_hosts as hosts
from benchmarks.browser import time_browser
from benchmarks.measurement import describe_machine
from edgeser.atomic import write_atomically
from edgeser.model import find_model, list_bundled_models
from edgeser.samples import convert_to_float32
from edgeser.timing import read_sample_pcm
from edgeser_export.c_source import TOLERANCE

README = hosts.ROOT / "firmware_notes/README.md"
_TABLES_PATTERN = re.compile(r"(?<=<!-- measured -->\n).*(?=<!-- end -->)", re.DOTALL)
_REQUIRED_PACKAGES = ("numpy", "onnxruntime", "soxr")
_PCM = read_sample_pcm()
_SHORT_PCM = _PCM[:15_000]  # qemu takes several seconds per hop of `large`.
_EXPORTED_MODELS = ("tiny", "default")

_CORTEX_M_HEADER = ("Model", "Flash", "RAM", "Static RAM", "Instructions per second of audio")
_ANDROID_HEADER = ("Model", "Library, arm64-v8a", "AAR, two ABIs", "Example APK, two ABIs")
_HOST_HEADER = ("Target", "Model", "Size", "Memory", "Max error", "Run")

Row = Sequence[str]


def _format_kilobytes(*byte_counts: int) -> list[str]:
    return [f"{count / 1e3:,.0f} kB" for count in byte_counts]


def _format_total_size(*paths: Path) -> str:
    size = sum(path.stat().st_size for path in paths if path.is_file()) / 1e6
    return f"{size:.1f} MB"


def _list_installed_files(directories: list[str]) -> Iterator[Path]:
    for name in _REQUIRED_PACKAGES:
        package = next(iter(metadata.distributions(name=name, path=directories)))
        yield from (Path(str(file.locate())) for file in package.files or ())


def _format_memory(metrics: dict[str, float]) -> str:
    return f"{metrics['peak_memory_mb']:.0f} MB"


def _measure_error(host: hosts.Command, model: Path, pcm: hosts.Pcm) -> str:
    results = hosts.run_host(host, pcm)
    return f"{hosts.compute_max_abs_error(results, model, pcm):.0e}"


def measure_cortex_m(model: Path) -> Row:
    run = cortex_m.run_firmware(model, _PCM)
    if (error := cortex_m.compute_max_abs_error(run, model, _PCM)) > TOLERANCE:
        raise RuntimeError(f"the firmware of {model.name} differs from Python by {error:.2g}")
    sizes = _format_kilobytes(run.flash_bytes, run.ram_bytes, run.static_bytes)
    return *sizes, f"{run.instructions_per_s / 1e6:.0f} M"


def measure_android(model: Path) -> Row:
    sizes = android.measure_sizes(model)
    return _format_kilobytes(sizes["arm64-v8a"], sizes["aar"], sizes["apk"])


def measure_python(model: Path) -> Row:
    size = _format_total_size(model, *_list_installed_files(sys.path))
    metrics = json.loads(
        hosts.run_program([sys.executable, "-m", "edgeser", "bench", "--json", "--model", model])
    )
    return size, _format_memory(metrics), "", "native"


def measure_c_library(model: Path) -> Row:
    program = hosts.build_library() / "edgeser-listen"
    size = _format_total_size(model, program, hosts.CONDA_PREFIX / "lib/libonnxruntime.so")
    memory = _format_memory(hosts.time_c_host(model, _PCM))
    return size, memory, _measure_error([program, model], model, _PCM), "native"


def measure_browser(model: Path) -> Row:
    metrics = time_browser(model, convert_to_float32(_PCM))
    return (
        f"{metrics['size_mb']:.1f} MB",
        f"{metrics['memory_mb']:.0f} MB of WebAssembly heap",
        f"{metrics['max_abs_error']:.0e}",
        "native",
    )


def measure_raspberry_pi(model: Path) -> Row:
    host = hosts.make_listen_command(hosts.AARCH64_PYTHON, model)
    with tempfile.NamedTemporaryFile() as peak_kib:
        error = _measure_error(
            ["time", "--format=%M", "--output", peak_kib.name, *host], model, _SHORT_PCM
        )
        peak_mb = int(peak_kib.read()) * 1024 / 1e6
    size = _format_total_size(model, *_list_installed_files([f"{hosts.AARCH64_SYSROOT}/wheels"]))
    return size, f"{peak_mb:.0f} MB including the emulator", error, "emulated"


def measure_exported_c(model: Path) -> Row:
    build = hosts.build_exported_library(model)
    program = build / "edgeser-listen"
    memory = _format_memory(hosts.time_host([build / "edgeser-time"], _PCM))
    return _format_total_size(program), memory, _measure_error([program], model, _PCM), "native"


def measure_arm(model: Path) -> Row:
    program = hosts.build_arm_library(model) / "edgeser-listen"
    error = _measure_error([*hosts.QEMU_ARM, program], model, _SHORT_PCM)
    return _format_total_size(program), "", error, "emulated"


def _measure_models(measure: Callable[[Path], Row], names: Sequence[str]) -> Iterator[Row]:
    return ((name, *measure(find_model(name))) for name in names)


def _measure_hosts(names: Sequence[str], exported_names: Sequence[str]) -> Iterator[Row]:
    for target, measure, target_names in (
        ("Python, x86-64", measure_python, names),
        ("[C](c/README.md) on onnxruntime, x86-64", measure_c_library, names),
        ("[Browser](web/README.md), x86-64", measure_browser, names),
        ("[Raspberry Pi](raspberry_pi.md), Python, aarch64", measure_raspberry_pi, names),
        ("[Exported C](microcontrollers.md), x86-64", measure_exported_c, exported_names),
        ("Exported C, 32-bit ARM Linux", measure_arm, exported_names),
    ):
        yield from ((target, *row) for row in _measure_models(measure, target_names))


def _format_table(caption: str, header: Row, rows: Iterable[Row]) -> Iterator[str]:
    yield f"\n{caption}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}\n"
    yield from (f"| {' | '.join(row)} |\n" for row in rows)


def _measure_tables(names: Sequence[str]) -> Iterator[str]:
    exported_names = [name for name in _EXPORTED_MODELS if name in names]
    yield f"Measured on {describe_machine()}.\n"
    yield from _format_table(
        "[The Cortex-M4F firmware](microcontrollers.md#the-firmware-example), emulated:",
        _CORTEX_M_HEADER,
        _measure_models(measure_cortex_m, exported_names),
    )
    yield from _format_table(
        "[Android](android.md), built and tested on a desktop JVM, but not run on Android:",
        _ANDROID_HEADER,
        _measure_models(measure_android, exported_names),
    )
    yield from _format_table("Other hosts:", _HOST_HEADER, _measure_hosts(names, exported_names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="also put the tables in the README")
    bundled_names = list_bundled_models()
    parser.add_argument("--models", nargs="+", choices=bundled_names, default=bundled_names)
    args = parser.parse_args()
    for tools in (hosts, android):
        if not tools.IS_INSTALLED:
            sys.exit(tools.NOT_INSTALLED_MESSAGE)
    tables = ""
    for text in _measure_tables(args.models):
        print(text, end="", flush=True)
        tables += text
    if args.write:
        with write_atomically(README) as temporary_path:
            temporary_path.write_text(_TABLES_PATTERN.sub(lambda _: tables, README.read_text()))


if __name__ == "__main__":
    main()
