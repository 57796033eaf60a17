"""Build the Android library and app without Google's SDK, and print their sizes.

Run `firmware_notes/setup-hosts.sh --android`, then `python -m benchmarks.android`.
"""

import argparse
import shutil
import sys
from functools import cache
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from benchmarks import native_hosts as hosts
from edgeser import EdgeserError
from edgeser.atomic import write_atomically
from edgeser.model import find_model

PROJECT_DIRECTORY = hosts.ROOT / "firmware_notes/android"
OUTPUT_DIRECTORY = hosts.ROOT / "build/android"
IS_INSTALLED = (hosts.HOSTS_DIRECTORY / "android/.complete").exists()
NOT_INSTALLED_MESSAGE = (
    "the Android tools are not set up: run firmware_notes/setup-hosts.sh --android"
)
LIBRARY_NAME = "libedgeser_jni.so"
MIN_SDK, TARGET_SDK = 23, 35

_ANDROID_JAR = hosts.HOSTS_DIRECTORY / "android/usr/share/java/com.android.android-23.jar"
_DEXER_JAR = hosts.HOSTS_DIRECTORY / "android/usr/share/java/com.android.dx.jar"
_KEYSTORE = hosts.HOSTS_DIRECTORY / "android/debug.keystore"
_KEYSTORE_PASSWORD = "android"  # The conventional password of a debug key.
# Debian has no NDK. The sources use only ISO C, so glibc's headers declare the same functions.
_ABI_TARGETS = {
    "arm64-v8a": ("aarch64", "/usr/aarch64-linux-gnu/include"),
    "x86_64": ("x86_64", "/usr/include/x86_64-linux-gnu"),
}
# The functions of Android's C library that the build may import. Any other fails the link.
_SYSTEM_FUNCTIONS = {
    "libc.so": ("free", "malloc", "memcpy", "memmove", "memset", "strlen"),
    "libm.so": ("cosf", "erff", "expf", "fmaxf", "fminf", "logf", "powf", "sinf", "sqrtf", "tanhf"),
}


def _build_jni_library(model: Path, flags: str, **variables: str) -> Path:
    jdk_include = Path(shutil.which("javac") or "javac").resolve().parents[1] / "include"
    build_directory = hosts.build_with_cmake(
        PROJECT_DIRECTORY / "library/src/main/cpp",
        EDGESER_EXPORTED_MODEL=hosts.export_source(model),
        CMAKE_C_FLAGS=f"-isystem {jdk_include} -isystem {jdk_include}/linux {flags}",
        **variables,
    )
    return build_directory / LIBRARY_NAME


@cache
def build_desktop_library(model: Path) -> Path:
    """Return the JNI library for this machine's JVM."""
    return _build_jni_library(model, "-Wall -Wextra -Werror")


def _build_system_stubs(target: str) -> Path:
    """Return a directory of libraries that only name Android's functions, as the NDK's do."""
    directory = hosts.create_build_directory()
    for name, functions in _SYSTEM_FUNCTIONS.items():
        source = "".join(f"void {function}(void) {{}}\n" for function in functions)
        options = f"--target={target} -fuse-ld=lld -shared -nostdlib -fno-builtin -x c -"
        command = ["clang", *options.split(), f"-Wl,-soname,{name}", "-o", name]
        hosts.run_program(command, source.encode(), directory)
    return directory


@cache
def build_android_library(model: Path, abi: str) -> Path:
    architecture, include_directory = _ABI_TARGETS[abi]
    target = f"{architecture}-linux-android{MIN_SDK}"
    stub_directory = _build_system_stubs(target)
    builtins = hosts.run_program([f"{architecture}-linux-gnu-gcc", "-print-libgcc-file-name"])
    return _build_jni_library(
        model,
        f"-O2 -isystem {include_directory}",
        CMAKE_SYSTEM_NAME="Linux",
        CMAKE_C_COMPILER="clang",
        CMAKE_C_COMPILER_TARGET=target,
        CMAKE_C_STANDARD_LIBRARIES=builtins.strip(),
        CMAKE_TRY_COMPILE_TARGET_TYPE="STATIC_LIBRARY",
        CMAKE_SHARED_LINKER_FLAGS=f"-fuse-ld=lld -nostdlib -s -Wl,-z,defs -L{stub_directory} -lc",
    )


def list_java_sources(module: str) -> list[Path]:
    return sorted((PROJECT_DIRECTORY / module / "src/main/java").rglob("*.java"))


def compile_java(sources: list[Path], *options: str | Path) -> Path:
    """Return the directory of the classes, which are Java 8 bytecode."""
    directory = hosts.create_build_directory()
    common_options = "-J-XX:TieredStopAtLevel=1 -source 8 -target 8 -Xlint:all,-options -Werror"
    hosts.run_program(["javac", *common_options.split(), *options, "-d", directory, *sources])
    return directory


def _add_native_libraries(archive: ZipFile, directory_name: str, model: Path) -> None:
    for abi in _ABI_TARGETS:
        archive.write(build_android_library(model, abi), f"{directory_name}/{abi}/{LIBRARY_NAME}")


@cache
def build_aar(model: Path) -> Path:
    classes = compile_java(list_java_sources("library"), "-bootclasspath", _ANDROID_JAR)
    directory = hosts.create_build_directory()
    path = directory / "edgeser.aar"
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        archive.writestr(
            "AndroidManifest.xml",
            '<manifest xmlns:android="http://schemas.android.com/apk/res/android" '
            'package="edgeser.library">'
            f'<uses-sdk android:minSdkVersion="{MIN_SDK}" /></manifest>\n',
        )
        archive.writestr("R.txt", "")
        archive.write(shutil.make_archive(f"{directory}/classes", "zip", classes), "classes.jar")
        archive.write(PROJECT_DIRECTORY / "library/proguard.txt", "proguard.txt")
        _add_native_libraries(archive, "jni", model)
    return path


def _sign_apk(path: Path) -> None:
    if not _KEYSTORE.exists():
        options = "-genkeypair -alias debug -keyalg RSA -validity 10000 -dname CN=debug"
        hosts.run_program(
            ["keytool", *options.split(), "-keystore", _KEYSTORE, "-storepass", _KEYSTORE_PASSWORD]
        )
    password = f"pass:{_KEYSTORE_PASSWORD}"
    hosts.run_program(["apksigner", "sign", "--ks", _KEYSTORE, "--ks-pass", password, path])


@cache
def build_apk(model: Path) -> Path:
    """Return the example app, signed with a debug key."""
    sources = list_java_sources("library") + list_java_sources("app")
    classes = compile_java(sources, "-bootclasspath", _ANDROID_JAR)
    directory = hosts.create_build_directory()

    def run_tool(*command: str | Path) -> None:
        hosts.run_program(command, directory=directory)

    dexer = ("java", "-cp", _DEXER_JAR, "com.android.dx.command.Main", "--dex")
    run_tool(*dexer, f"--min-sdk-version={MIN_SDK}", "--output=classes.dex", classes)
    # aapt requires the package attribute, which Gradle's plugin takes from `namespace` instead.
    manifest = (PROJECT_DIRECTORY / "app/src/main/AndroidManifest.xml").read_text()
    manifest = manifest.replace("<manifest ", '<manifest package="edgeser.demo" ')
    (directory / "AndroidManifest.xml").write_text(manifest)
    options = f"--min-sdk-version {MIN_SDK} --target-sdk-version {TARGET_SDK} --version-code 1"
    inputs = ("-M", "AndroidManifest.xml", "-I", _ANDROID_JAR)
    run_tool("aapt", "package", *options.split(), *inputs, "-F", "unaligned.apk")
    # Android extracts compressed libraries at installation, so they need no page alignment here.
    with ZipFile(directory / "unaligned.apk", "a", ZIP_DEFLATED) as archive:
        archive.write(directory / "classes.dex", "classes.dex")
        _add_native_libraries(archive, "lib", model)
    path = directory / "edgeser-demo.apk"
    run_tool("zipalign", "4", "unaligned.apk", path)
    _sign_apk(path)
    return path


def measure_sizes(model: Path) -> dict[str, int]:
    """Return the bytes of each ABI's native library, and of the "aar" and "apk" with all ABIs."""
    paths = {abi: build_android_library(model, abi) for abi in _ABI_TARGETS}
    paths |= {"aar": build_aar(model), "apk": build_apk(model)}
    return {name: path.stat().st_size for name, path in paths.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="default", help="a bundled model's name, or a path")
    args = parser.parse_args()
    if not IS_INSTALLED:
        sys.exit(NOT_INSTALLED_MESSAGE)
    try:
        model = find_model(args.model)
        sizes = measure_sizes(model)
    except EdgeserError as error:
        sys.exit(str(error))
    for name, size in sizes.items():
        print(f"{name}: {size / 1e3:,.0f} kB")
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for path in (build_aar(model), build_apk(model)):
        with write_atomically(OUTPUT_DIRECTORY / path.name) as temporary_path:
            shutil.copyfile(path, temporary_path)
        print(f"wrote {(OUTPUT_DIRECTORY / path.name).relative_to(hosts.ROOT)}")


if __name__ == "__main__":
    main()
