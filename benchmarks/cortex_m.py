"""Builds the example in firmware_notes/cortex-m4, and runs it under qemu."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from benchmarks import native_hosts as hosts
from benchmarks.native_hosts import Pcm, run_program
from edgeser import Recognizer
from edgeser.contract import SAMPLE_RATE

QEMU_COMMAND = (
    "qemu-system-arm -M mps2-an386 -display none -serial stdio -semihosting -icount shift=0"
)
_COST_LINE = re.compile(r"(\d+) instructions, (\d+) bytes of stack")


@dataclass(frozen=True)
class FirmwareRun:
    utterances: list[dict[str, str]]
    """The rows that the firmware printed, by column name."""
    flash_bytes: int
    static_bytes: int
    stack_bytes: int
    instructions_per_s: float

    @property
    def ram_bytes(self) -> int:
        return self.static_bytes + self.stack_bytes


def _read_memory_sizes(firmware: Path) -> tuple[int, int]:
    """Return the bytes of flash and of static RAM, without the linker's reserve for the stack."""
    text, data, bss = map(int, run_program(["size", firmware]).splitlines()[1].split()[:3])
    reserve = re.search(r"^\.stack +(\d+)", run_program(["size", "-A", firmware]), re.MULTILINE)
    return text + data, data + bss - (int(reserve[1]) if reserve else 0)


def run_firmware(model: Path, pcm: Pcm) -> FirmwareRun:
    """Build the firmware with `model`, and run it on `pcm`."""
    directory = hosts.build_with_cmake(
        hosts.ROOT / "firmware_notes/cortex-m4",
        EDGESER_EXPORTED_MODEL=hosts.export_source(model),
        CMAKE_C_FLAGS_RELWITHDEBINFO=f"-O2 {hosts.WARNING_FLAGS}",
        RAM_SIZE="256K",  # A model that exceeds its budget is still measured.
    )
    pcm.tofile(directory / "audio.pcm")
    command = [*QEMU_COMMAND.split(), "-kernel", "firmware.elf"]
    *table, cost_line = run_program(command, directory=directory).splitlines()
    flash_bytes, static_bytes = _read_memory_sizes(directory / "firmware.elf")
    if not (cost := _COST_LINE.fullmatch(cost_line)):
        raise RuntimeError(f"expected the firmware's cost in its last line, got {cost_line!r}")
    return FirmwareRun(
        utterances=list(csv.DictReader(table, delimiter="\t")),
        flash_bytes=flash_bytes,
        static_bytes=static_bytes,
        stack_bytes=int(cost[2]),
        instructions_per_s=int(cost[1]) * SAMPLE_RATE / len(pcm),
    )


def compute_max_abs_error(run: FirmwareRun, model: Path, pcm: Pcm) -> float:
    """Return the largest difference from Python's segments, in any time, confidence or probability.

    The firmware prints three decimals, so rounding alone causes up to 0.0005.
    """
    segments = list(Recognizer(model).segments(pcm, SAMPLE_RATE))
    if len(segments) != len(run.utterances) or not segments:
        raise ValueError(f"expected the utterances {segments}, got {run.utterances}")
    errors = []
    for row, segment in zip(run.utterances, segments, strict=True):
        fields = {name: getattr(segment, name) for name in ("start_s", "end_s", "confidence")}
        expected = fields | dict(segment.probabilities)
        errors += [abs(float(row[name]) - value) for name, value in expected.items()]
        errors.append(max(segment.probabilities.values()) - segment.probabilities[row["top"]])
    return max(errors)
