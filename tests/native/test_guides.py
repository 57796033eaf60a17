"""The C library builds in each documented way, and its guide's examples match Python."""

import re
import shutil

import pytest

from edgeser import Recognizer
from edgeser.model import find_model
from edgeser_export.c_source import export_c
from firmware_notes.golden.make import read_segment_input

CMAKE_PROJECT = """cmake_minimum_required(VERSION 3.21)
project(yours C)
{}
add_executable(your_program main.c)
target_link_libraries(your_program PRIVATE {})
"""
# ESP-IDF is not installed: this mock provides the one function and two variables that are used.
MOCK_ESP_IDF = """set(ESP_PLATFORM 1)
set(COMPONENT_LIB component)
function(idf_component_register)
  cmake_parse_arguments(argument "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
  add_library(${COMPONENT_LIB} STATIC ${argument_SRCS})
  target_include_directories(${COMPONENT_LIB} PUBLIC ${argument_INCLUDE_DIRS})
  target_link_libraries(${COMPONENT_LIB} PUBLIC m)
endfunction()
add_subdirectory(components/edgeser)"""
FIRMWARE_MAIN = """
int main(void) {
    if (start_recognizer()) return 1;
    int16_t chunk[160];
    for (size_t count; (count = fread(chunk, sizeof *chunk, 160, stdin));)
        if (edgeser_feed_int16(stream, chunk, count)) return 1;
    return edgeser_flush(stream);
}
"""


def read_c_examples(hosts):
    return re.findall(r"```c\n(.*?)```", (hosts.C_DIRECTORY / "README.md").read_text(), re.DOTALL)


def assert_prints_segments(hosts, program, model, directory):
    pcm = read_segment_input()
    lines = hosts.run_program([program], pcm.tobytes(), directory).splitlines()
    segments = Recognizer(model).segments(pcm, 16000)
    expected = [f"{result.start_s:.2f}-{result.end_s:.2f} s: {result.top}" for result in segments]
    assert lines == expected != []


@pytest.fixture
def project_directory(hosts, tmp_path):
    """A directory with the guide's first example and the model that it opens."""
    (tmp_path / "main.c").write_text(read_c_examples(hosts)[0])
    shutil.copy(find_model("default"), tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def install_prefix(hosts, tmp_path_factory):
    """An installed copy, moved after installation."""
    directory = tmp_path_factory.mktemp("install")
    hosts.run_program(["cmake", "--install", hosts.build_library(), "--prefix", directory / "a"])
    return (directory / "a").rename(directory / "b")


def build_project(hosts, directory, setup, target, **variables):
    (directory / "CMakeLists.txt").write_text(CMAKE_PROJECT.format(setup, target))
    return hosts.build_with_cmake(directory, **variables) / "your_program"


def test_cmake_subdirectory(hosts, project_directory):
    setup = f'add_subdirectory("{hosts.C_DIRECTORY}" edgeser)'
    program = build_project(
        hosts, project_directory, setup, "edgeser", CMAKE_PREFIX_PATH=hosts.CONDA_PREFIX
    )
    assert_prints_segments(hosts, program, "default", project_directory)


def test_installed_cmake_package(hosts, install_prefix, project_directory):
    setup = "find_package(edgeser REQUIRED)"
    program = build_project(
        hosts, project_directory, setup, "edgeser::edgeser", CMAKE_PREFIX_PATH=install_prefix
    )
    assert_prints_segments(hosts, program, "default", project_directory)


def test_installed_pkg_config_file(hosts, install_prefix, project_directory):
    search_path = f"PKG_CONFIG_PATH={install_prefix}/lib/pkgconfig"
    flags = hosts.run_program(["env", search_path, "pkg-config", "--cflags", "--libs", "edgeser"])
    command = ["cc", "main.c", *flags.split(), f"-Wl,-rpath,{install_prefix}/lib", "-o", "program"]
    hosts.run_program(command, directory=project_directory)
    assert_prints_segments(hosts, project_directory / "program", "default", project_directory)


def test_shared_library_exports_exactly_the_functions_of_its_header(hosts, install_prefix):
    library = install_prefix / "lib/libedgeser.so.0"
    symbols = hosts.run_program(["nm", "-D", "--defined-only", "--format=just-symbols", library])
    header = (install_prefix / "include/edgeser.h").read_text()
    functions = re.findall(r"^(?!typedef)\w.*\b(edgeser_\w+)\(", header, re.MULTILINE)
    assert sorted(symbols.split()) == sorted(functions)


def test_installed_example_finds_onnxruntime(hosts, install_prefix, tiny_model, speech_pcm):
    results = hosts.run_host([install_prefix / "bin/edgeser-listen", tiny_model], speech_pcm)
    assert hosts.compute_max_abs_error(results, tiny_model, speech_pcm) < 1e-5


def test_esp_idf_component_runs_without_an_allocator(hosts, make_model, tmp_path):
    model, component = make_model(labels='["a", "b", "c"]'), tmp_path / "components/edgeser"
    shutil.copytree(hosts.C_DIRECTORY, component)
    export_c(model, component / "model/emotion.c")
    (tmp_path / "main.c").write_text(read_c_examples(hosts)[1] + FIRMWARE_MAIN)
    program = build_project(hosts, tmp_path, MOCK_ESP_IDF, "component")
    assert_prints_segments(hosts, program, model, tmp_path)
    assert "alloc" not in hosts.run_program(["nm", "--undefined-only", program])
