"""Run the manual's `console` blocks, and replace the output that they show.

    python -m docs.make_sample_output DATA_ROOT [--only PAGE...]

Run it after the bundled models or a command's output change. DATA_ROOT must contain `crema-d`.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from docs.code_blocks import (
    PROMPT,
    ROOT,
    Command,
    has_expected_status,
    list_pages,
    parse_code_blocks,
    read_page,
    run_in_shell,
    write_page_files,
)
from edgeser.atomic import write_atomically

# These pages have a script of their own, which takes DATA_ROOT and also draws their pictures.
PAGE_SCRIPTS = {"docs/calls.md": "docs.make_calls_example"}
# These commands need the voice agent frameworks' environment.
EXCLUDED_PREFIX = "python examples/"
# `track_progress` prints these every 30 s, so they depend on the machine's speed.
PROGRESS_LINE = re.compile(r"[A-Z][\w ]*: \d+/[\d?]")


class ExampleError(Exception):
    """A command of the manual had an unexpected exit status."""


def refresh_output(markdown: str, data_root: Path) -> str:
    """Return `markdown` with the current output in each of its `console` blocks."""
    with TemporaryDirectory() as name:
        directory = Path(name)
        write_page_files(parse_code_blocks(markdown), directory)
        (directory / "DATA_ROOT").symlink_to(data_root.resolve())
        return run_console_blocks(markdown, directory)


def run_console_blocks(markdown: str, directory: Path) -> str:
    """Like `refresh_output`, in a `directory` that already contains the commands' inputs."""
    lines, replacements = markdown.splitlines(keepends=True), []
    for block in parse_code_blocks(markdown):
        if block.directive == "setup":
            capture_output(Command(block.text), directory)
        elif block.language == "console" and not block.is_excluded:
            transcript = [
                f"{PROMPT}{command.text}\n{capture_output(command, directory)}"
                for command in block.split_commands()
            ]
            replacements.append((block.line_range, transcript))
    for line_range, transcript in reversed(replacements):
        lines[line_range] = transcript
    return "".join(lines)


def capture_output(command: Command, directory: Path) -> str:
    if command.text.startswith(EXCLUDED_PREFIX):
        print(f"Not refreshed: {command.text}", file=sys.stderr)
        return command.output
    process = run_in_shell(command.text, directory)
    if not has_expected_status(command, process.returncode):
        raise ExampleError(
            f"`{command.text}` exited with status {process.returncode}:\n{process.stdout}"
        )
    lines = process.stdout.splitlines()
    return "".join(f"{line.rstrip()}\n" for line in lines if not PROGRESS_LINE.match(line))


def refresh_page(page: str, data_root: Path) -> None:
    markdown = read_page(page)
    if page in PAGE_SCRIPTS:
        command = [sys.executable, "-m", PAGE_SCRIPTS[page], data_root.resolve()]
        subprocess.run(command, cwd=ROOT, check=True)
    elif (refreshed := refresh_output(markdown, data_root)) != markdown:
        with write_atomically(ROOT / page) as temporary_path:
            temporary_path.write_text(refreshed, encoding="utf-8")
    if read_page(page) != markdown:
        print(f"Updated {page}.")


def main() -> int:
    parser = argparse.ArgumentParser("python -m docs.make_sample_output", description=__doc__)
    parser.add_argument("data_root", type=Path, metavar="DATA_ROOT")
    pages = list_pages()
    parser.add_argument("--only", nargs="+", choices=pages, default=pages, metavar="PAGE")
    args = parser.parse_args()
    exit_status = 0
    for page in args.only:
        try:
            refresh_page(page, args.data_root)
        except (ExampleError, subprocess.CalledProcessError) as error:
            print(f"{page} was not updated: {error}", file=sys.stderr)
            exit_status = 1
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
