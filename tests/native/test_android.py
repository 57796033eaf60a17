"""The Android library, on a desktop JVM."""

import re
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

import pytest

from benchmarks import android
from edgeser.model import find_model

MODEL_NAME = "default"


@pytest.fixture(scope="module")
def make_java_command(hosts, require_program):
    require_program("javac")
    check_source = Path(__file__).with_name("SegmentsCheck.java")
    classes = android.compile_java([*android.list_java_sources("library"), check_source])
    return lambda library: [
        *("env", f"LD_LIBRARY_PATH={library.parent}"),
        *("java", "-ea", "-Xcheck:jni", "-XX:TieredStopAtLevel=1", "-cp", classes, "SegmentsCheck"),
    ]


def assert_is_aligned_for_16_kb_pages(hosts, library):
    program_headers = hosts.run_program(["readelf", "--wide", "--program-headers", library])
    assert set(re.findall(r"LOAD .* (0x\w+)\n", program_headers)) == {"0x4000"}


def test_golden_vectors_and_misuse(hosts, assert_golden_segments_match, make_java_command):
    library = android.build_desktop_library(find_model(MODEL_NAME))
    assert_golden_segments_match(make_java_command(library), MODEL_NAME)
    assert_is_aligned_for_16_kb_pages(hosts, library)
    assert library.stat().st_size < 1.2e6


def test_the_only_permission_is_record_audio():
    permissions = [
        value
        for path in android.PROJECT_DIRECTORY.glob("*/src/main/AndroidManifest.xml")
        for element in ElementTree.parse(path).iter("uses-permission")
        for value in element.attrib.values()
    ]
    assert permissions == ["android.permission.RECORD_AUDIO"]


@pytest.mark.skipif(not android.IS_INSTALLED, reason=android.NOT_INSTALLED_MESSAGE)
def test_apk(hosts, assert_golden_segments_match, make_java_command, tmp_path):
    """Opt-in. The APK's own native libraries run, with glibc in place of Android's C library."""
    apk = android.build_apk(find_model(MODEL_NAME))
    hosts.run_program(["apksigner", "verify", apk])
    badging = hosts.run_program(["aapt", "dump", "badging", apk])
    assert re.findall(r"uses-permission: name='(.*?)'", badging) == [
        "android.permission.RECORD_AUDIO"
    ]
    assert "launchable-activity: name='edgeser.demo.MainActivity'" in badging

    with ZipFile(apk) as archive:
        archive.extractall(tmp_path)
    x86_library, arm_library = (
        tmp_path / "lib" / abi / android.LIBRARY_NAME for abi in ("x86_64", "arm64-v8a")
    )
    for library, glibc_directory in [
        (x86_library, "/usr/lib/x86_64-linux-gnu"),
        (arm_library, "/usr/aarch64-linux-gnu/lib"),
    ]:
        assert_is_aligned_for_16_kb_pages(hosts, library)
        for name in ("libc.so", "libm.so"):
            library.with_name(name).symlink_to(f"{glibc_directory}/{name}.6")
    assert_golden_segments_match(make_java_command(x86_library), MODEL_NAME)

    program, check_source = tmp_path / "check", Path(__file__).with_name("segments_check.c")
    inputs = ["-I", hosts.C_DIRECTORY / "include", check_source, arm_library]
    hosts.run_program(
        ["aarch64-linux-gnu-gcc", *inputs, f"-Wl,-rpath,{arm_library.parent}", "-o", program]
    )
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
    library_path = ["-E", f"LD_LIBRARY_PATH={arm_library.parent}"]
    assert_golden_segments_match([*qemu, *library_path, program], MODEL_NAME)
