"""The manual's code blocks, and a directory in which they run.

A comment on the line before a block is a directive:

    <!-- not run: REASON -->   The block is never executed.
    <!-- file: NAME -->        The block is the content of a file that later blocks read.
    <!-- setup -->             make_sample_output.py runs this `sh` block, for later `console` ones.
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from edgeser import SAMPLE

ROOT = Path(__file__).parent.parent
PROMPT = "$ "
_PAGE_PATTERNS = ("*.md", "docs/*.md", "firmware_notes/*.md", "firmware_notes/*/README.md")


@dataclass(frozen=True)
class Command:
    text: str
    """One command line, with its backslash continuations."""
    output: str = ""
    """The output that a `console` block shows for it."""

    @property
    def is_error_example(self) -> bool:
        return self.output.startswith("edgeser: ") and self.output.count("\n") == 1


@dataclass(frozen=True)
class CodeBlock:
    language: str
    text: str
    directive: str
    line_range: slice
    """The indices of the page's lines between the fences."""

    @property
    def is_excluded(self) -> bool:
        return self.directive.startswith("not run:")

    def split_commands(self) -> list[Command]:
        """Return the commands of a `sh` or `console` block, and none for any other language."""
        command_pattern = r"((?:.*\\\n)*.+)\n"
        if self.language == "sh":
            return [Command(text) for text in re.findall(command_pattern, self.text)]
        if self.language == "console":
            prompt = re.escape(PROMPT)
            pattern = rf"^{prompt}{command_pattern}((?:(?!{prompt}).*\n)*)"
            return [Command(*groups) for groups in re.findall(pattern, self.text, re.MULTILINE)]
        return []


def list_pages() -> list[str]:
    paths = (path for pattern in _PAGE_PATTERNS for path in ROOT.glob(pattern))
    return sorted(path.relative_to(ROOT).as_posix() for path in paths)


def read_page(page: str) -> str:
    return (ROOT / page).read_text(encoding="utf-8")


def parse_code_blocks(markdown: str) -> list[CodeBlock]:
    """Return the fenced blocks, and as `sh` the indented blocks that start with a command."""
    blocks, directive = [], ""
    for token in MarkdownIt().parse(markdown):
        start, end = token.map or (0, 0)
        if token.type == "fence":
            blocks.append(
                CodeBlock(token.info, token.content, directive, slice(start + 1, end - 1))
            )
        elif token.type == "code_block" and token.content.startswith(("edgeser ", "python ")):
            blocks.append(CodeBlock("sh", token.content, directive, slice(start, end)))
        comment = re.fullmatch(r"<!-- (.*) -->\n", token.content)
        directive = comment[1] if comment and token.type == "html_block" else ""
    return blocks


def write_page_files(blocks: list[CodeBlock], directory: Path) -> None:
    """Write the page's `file:` blocks, and the sample under both names that examples use."""
    (directory / "edgeser").mkdir()
    for name in ("sample.wav", "edgeser/sample.wav"):
        shutil.copy(SAMPLE, directory / name)
    for block in blocks:
        if block.directive.startswith("file: "):
            path = directory / block.directive.removeprefix("file: ")
            path.write_text(block.text, encoding="utf-8")


def run_in_shell(script: str, directory: Path) -> subprocess.CompletedProcess[str]:
    """Run `script` with this environment's programs on PATH. `stdout` includes standard error."""
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        cwd=directory,
        env=os.environ | {"PATH": search_path, "PYTHONUNBUFFERED": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )


def has_expected_status(command: Command, exit_status: int) -> bool:
    """141 is the status of a writer whose reader, such as `head`, has closed the pipe."""
    return exit_status in ((1,) if command.is_error_example else (0, 141))
