"""The manual's examples work, its links resolve, and its generated page is current.

A page's examples run in order, in one directory. Quick commands run on the bundled sample. Slow
ones, and those that need hardware or a corpus, are parsed, and their recipes loaded.
docs/code_blocks.py describes the directives.
"""

import argparse
import importlib.util
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from ast import PyCF_ALLOW_TOP_LEVEL_AWAIT
from functools import cache
from itertools import count, pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from markdown_it import MarkdownIt

from docs import code_blocks, make_sample_output
from docs.code_blocks import ROOT, Command, parse_code_blocks, read_page
from edgeser import SAMPLE, EdgeserError, cli
from edgeser.audio import read_audio
from edgeser.model import find_model

PAGES = code_blocks.list_pages()
BLOCKS = {page: parse_code_blocks(read_page(page)) for page in PAGES}
PYTHON_PAGES = [page for page in PAGES if any(block.language == "python" for block in BLOCKS[page])]
SHELL_PAGES = [page for page in PAGES if any(block.split_commands() for block in BLOCKS[page])]

QUICK_SUBCOMMANDS = {"predict", "info", "explain"}
QUICK_SUBCOMMANDS_ON_DATA = {"prepare", "evaluate"}
DATA_NAMES = {"recordings/", "labels.csv"}
FILTER_PROGRAMS = {"cat", "head", "ffmpeg", "grep", "tail", "wc"}
REPOSITORY_PACKAGES = {"benchmarks", "docs", "edgeser_training", "firmware_notes"}
SAMPLE_SUFFIXES = (".wav", ".m4a", ".mp3", ".mp4", ".ulaw")
SAMPLE_INTERVALS = {"anger": (0, 1.5), "neutral": (2, 4), "happiness": (4.4, 6.2)}
PLACEHOLDER = re.compile(r"\$|(^|[=/])[A-Z][A-Z_]{2,}($|/)")


def split_simple_commands(line):
    """Return the arguments of each command in `line`, without redirections or assignments."""
    lexer = shlex.shlex(line.replace("\\\n", " "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands = [[]]
    for token in lexer:
        if token in ("|", "||", "&", "&&", ";"):
            commands.append([])
        elif token in ("<", ">", ">>", ">&"):
            next(lexer)
        elif commands[-1] or not re.fullmatch(r"do|then|sudo|\w+=.*", token):
            commands[-1].append(token)
    return [arguments for arguments in commands if arguments]


def is_quick(arguments):
    program, *options = arguments
    if any(PLACEHOLDER.search(argument) for argument in arguments):
        return False
    if program != "edgeser":
        return program in FILTER_PROGRAMS
    if options[0] in QUICK_SUBCOMMANDS_ON_DATA:
        return not DATA_NAMES.isdisjoint(options)
    return options[0] in QUICK_SUBCOMMANDS or "--stdin" in options


class ArgumentsParsedError(Exception):
    """Stops a program after argument parsing, and carries the `argparse.Namespace`."""


def parse_arguments(run_program, arguments):
    """Return the namespace that `run_program()` parses from `arguments`, without running it."""
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_stop(*args, **kwargs):
        raise ArgumentsParsedError(parse_args(*args, **kwargs))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(ArgumentsParsedError) as stopped:
        patch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
        patch.setattr(sys, "argv", [re.sub(r"^\$\w+$", "1", word) for word in ["", *arguments]])
        run_program()
    return stopped.value.args[0]


def check_command(arguments):
    """Validate a command of this repository without running it. Other programs are ignored."""
    program, *options = Path(arguments[0]).name, *arguments[1:]
    if program in ("python", "torchrun") and "-m" in options:
        program, *options = options[options.index("-m") + 1 :]
    if program == "edgeser" and "--help" not in options:
        args = parse_arguments(cli.main, options)
        if hasattr(args, "recipe"):
            from edgeser_training.experiments.recipe import load_recipe

            # A run directory exists only after the training that the page shows before.
            load_recipe(args.recipe, [value for value in args.set if not value.endswith(".run")])
    elif program == "make":
        targets = {word for word in options if re.fullmatch(r"[a-z][\w-]*", word)}
        assert targets <= set(re.findall(r"^([\w-]+):", read_page("Makefile"), re.MULTILINE))
    elif program == "python" and options[0].endswith(".py"):
        assert (ROOT / options[0]).is_file()
    elif program.partition(".")[0] in REPOSITORY_PACKAGES:
        spec = importlib.util.find_spec(program)
        assert spec, f"there is no module {program}"
        if spec.submodule_search_locations:
            spec = importlib.util.find_spec(f"{program}.__main__")
        # A script without a parser would start its work.
        if "parse_args(" in Path(spec.origin).read_text(encoding="utf-8"):
            parse_arguments(lambda: runpy.run_path(spec.origin, run_name="__main__"), options)


def run_command(command, capfd):
    """Run a plain `edgeser` command in this process, to save its imports; else use bash."""
    arguments = shlex.split(command.text.replace("\\\n", " "), comments=True)
    if arguments[0] == "edgeser" and split_simple_commands(command.text) == [arguments]:
        capfd.readouterr()
        exit_status, output = cli.main(arguments[1:]), "".join(capfd.readouterr())
    else:
        process = code_blocks.run_in_shell(command.text, Path.cwd())
        exit_status, output = process.returncode, process.stdout
    assert code_blocks.has_expected_status(command, exit_status), f"{command.text}\n{output}"
    if command.is_error_example:
        assert output == command.output


def get_runnable_commands(block):
    """Return the quick commands of `block`. A filter alone needs every earlier command to run."""
    commands, has_skipped_command = [], block.directive == "setup"
    for command in block.split_commands():
        simple_commands = split_simple_commands(command.text)
        uses_edgeser = any(arguments[0] == "edgeser" for arguments in simple_commands)
        needs_earlier_output = has_skipped_command and not uses_edgeser
        if all(map(is_quick, simple_commands)) and not needs_earlier_output:
            commands += [command] * bool(simple_commands)
        else:
            has_skipped_command = True
    return commands


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory, require_program):
    """The inputs that any page may use: the sample in several formats, labels and segments."""
    directory = tmp_path_factory.mktemp("inputs")
    # The channels of the call speak in turn.
    samples = read_audio(SAMPLE)
    is_first_speaker = np.arange(len(samples)) // (2 * 16000) != 1
    call = np.stack([samples * is_first_speaker, samples * ~is_first_speaker], axis=1)
    arguments = ["-f", "f32le", "-ar", "16000", "-ac", "2", "-i", "-", "calls/call.wav"]
    (directory / "calls").mkdir()
    for suffix in SAMPLE_SUFFIXES:
        encoding = ["-f", "mulaw", "-ar", "8000", "-ac", "1"] if suffix == ".ulaw" else []
        arguments += [*encoding, f"template{suffix}"]
    rows = ["file,start,end,speaker"]
    for label, (start_s, end_s) in SAMPLE_INTERVALS.items():
        (directory / "recordings" / label / "ann").mkdir(parents=True)
        clip_name = f"recordings/{label}/ann/{label}.wav"
        arguments += ["-ss", str(start_s), "-to", str(end_s), "-ac", "1", clip_name]
        rows.append(f"{label}.wav,0,1.5,Ana")
    ffmpeg = [require_program("ffmpeg"), "-v", "error"]
    subprocess.run([*ffmpeg, *arguments], input=call.tobytes(), cwd=directory, check=True)
    (directory / "turns.csv").write_text("\n".join(rows))
    (directory / "template.rttm").write_text("SPEAKER interview 1 0 1.5 <NA> <NA> Ana <NA> <NA>\n")
    (directory / "template.onnx").symlink_to(find_model("default"))
    return directory


@pytest.fixture
def page_directory(page, input_directory, tmp_path, monkeypatch):
    """The working directory, with a copy of a template for each file name that the page uses."""
    for name in ("calls", "recordings"):
        shutil.copytree(input_directory / name, tmp_path / name)
    shutil.copy(input_directory / "turns.csv", tmp_path)
    text = "".join(block.text for block in BLOCKS[page])
    for template in input_directory.glob("template.*"):
        for name in set(re.findall(rf"(?<![\w/.-])[\w-]+\{template.suffix}\b", text)):
            shutil.copy(template, tmp_path / name)
    code_blocks.write_page_files(BLOCKS[page], tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", PYTHON_PAGES)
def test_python_examples_run(page, page_directory):
    blocks = [block for block in BLOCKS[page] if block.language == "python"]
    for block in blocks:
        compile(block.text, page, "exec", flags=PyCF_ALLOW_TOP_LEVEL_AWAIT)
    script_path = page_directory / "example.py"
    script = "\n".join(block.text for block in blocks if not block.is_excluded)
    script_path.write_text(script, encoding="utf-8")
    runpy.run_path(str(script_path), run_name="__main__")


@pytest.mark.parametrize("page", SHELL_PAGES)
def test_shell_examples_run_or_parse(page, page_directory, capfd):
    for block in BLOCKS[page]:
        if not (commands := block.split_commands()):
            continue
        subprocess.run(["bash", "-n", "-c", "\n".join(line.text for line in commands)], check=True)
        runnable_commands = [] if block.is_excluded else get_runnable_commands(block)
        for command in commands:
            if command in runnable_commands:
                run_command(command, capfd)
            elif command.is_error_example:
                with pytest.raises(EdgeserError) as raised:
                    check_command(shlex.split(command.text))
                assert f"edgeser: {raised.value}\n" == command.output
            else:
                for arguments in split_simple_commands(command.text):
                    check_command(arguments)


@pytest.mark.parametrize(
    "line",
    [
        "edgeser train DATA --recipe absent -o a.onnx",
        "edgeser crossval DATA --recipe hcw --set loop.steps=5",
        "sudo /opt/bin/edgeser serve --absent",
        "torchrun --nproc-per-node 2 -m edgeser train DATA",
        "true && A=1 python -m edgeser_training.studies a.jsonl absent > table.md",
        "python -m benchmarks.absent",
        "python docs/absent.py",
        "make absent",
    ],
)
def test_invalid_example_is_detected(line):
    with pytest.raises((AssertionError, EdgeserError, SystemExit)):
        check_command(split_simple_commands(line)[-1])


@cache
def parse_links_and_anchors(path):
    """Return a Markdown file's link targets, and its headings' anchors as GitHub forms them."""
    tokens = MarkdownIt().parse(path.read_text(encoding="utf-8"))
    children = [child for token in tokens for child in token.children or ()]
    targets = [child.attrGet("href") or child.attrGet("src") for child in children]
    anchors = set()
    for token, inline in pairwise(tokens):
        if token.type == "heading_open":
            title = "".join(child.content for child in inline.children)
            slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            candidates = (f"{slug}-{number}" if number else slug for number in count())
            anchors.add(next(anchor for anchor in candidates if anchor not in anchors))
    return [target for target in targets if target], anchors


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_and_anchors_resolve(page):
    broken_links = []
    for target in parse_links_and_anchors(ROOT / page)[0]:
        url = urlsplit(target)
        path = (ROOT / page).parent / unquote(url.path) if url.path else ROOT / page
        needs_anchor = url.fragment and path.suffix == ".md"
        if not url.scheme and (
            not path.exists()
            or (needs_anchor and url.fragment not in parse_links_and_anchors(path)[1])
        ):
            broken_links.append(target)
    assert broken_links == []


def test_recipe_reference_is_current():
    from docs import make_recipes

    expected = make_recipes.generate_page()
    assert read_page("docs/recipes.md") == expected, "run `python -m docs.make_recipes`"


def test_training_guide_lists_every_bundled_recipe():
    from edgeser_training.experiments.recipe_files import list_recipe_names

    first_cells = re.findall(r"^\| (.*?) \|", read_page("docs/train.md"), re.MULTILINE)
    assert set(list_recipe_names()) <= set(re.findall(r"`(.+?)`", " ".join(first_cells)))


def test_refresh_replaces_only_the_output_of_console_blocks(tmp_path):
    template = """# Title

<!-- file: a.txt -->
```text
first
```

<!-- setup -->
```sh
echo second >> a.txt
```

```console
$ cat \\
    a.txt
{}$ echo 'Training student: 5/60'
```

<!-- not run: it fails -->
```console
$ false
kept
```
"""
    refreshed = make_sample_output.refresh_output(template.format("outdated\n"), tmp_path)
    assert refreshed == template.format("first\nsecond\n")


def test_refresh_stops_at_a_failing_command(tmp_path):
    with pytest.raises(make_sample_output.ExampleError, match="`false` exited with status 1"):
        make_sample_output.capture_output(Command("false"), tmp_path)
