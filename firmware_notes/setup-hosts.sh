#!/usr/bin/env bash
# Installs the tools for tests/native and benchmarks/targets.py, on x86-64 Debian with micromamba:
# compilers and emulators from apt, and the rest in build/hosts. Finished steps are skipped.
# With --android, it also installs what benchmarks/android.py needs to build the APK.
set -euo pipefail
option="${1:-}"
case "$option" in
    "" | --android) ;;
    *) echo "unknown option $option; usage: setup-hosts.sh [--android]" >&2 && exit 2 ;;
esac
hosts_directory="$(cd "$(dirname "$0")/.." && pwd)/build/hosts"
mkdir -p "$hosts_directory"
cd "$hosts_directory"

packages=(
    alsa-utils cmake gcc libasound2-plugins make pkg-config qemu-user systemd time
    gcc-aarch64-linux-gnu libc6-dev-arm64-cross gcc-arm-linux-gnueabihf libc6-dev-armhf-cross
    gcc-arm-none-eabi picolibc-arm-none-eabi qemu-system-arm
)
command -v javac >/dev/null || packages+=(default-jdk-headless)
[ -z "$option" ] || packages+=(aapt apksigner clang lld zipalign)
installed=$(dpkg-query -W -f '${db:Status-Status}\n' "${packages[@]}" 2>/dev/null || true)
if [ "$(grep -cx installed <<<"$installed")" != "${#packages[@]}" ]; then
    apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
    "${apt[@]}" update
    "${apt[@]}" install -y --no-install-recommends "${packages[@]}" >/dev/null
fi

# Runs install_NAME, which fills the directory NAME, unless it has already completed.
install_once() {
    [ -e "$1/.complete" ] && return
    rm -rf "$1"
    "install_$1"
    touch "$1/.complete"
}

# Sets `apt` to an apt-get with its own package lists and downloads, in the directory $1/apt.
create_private_apt() {
    local state="$hosts_directory/$1/apt"
    mkdir -p "$state"/{lists,archives}/partial
    touch "$state/status"
    apt=(
        apt-get -qq -o "Dir::State=$state" -o "Dir::State::status=$state/status"
        -o "Dir::Cache=$state" -o "APT::Sandbox::User=$(id -un)"
    )
}

install_wheels() {
    conda/bin/python -m pip install -q --root-user-action=ignore --only-binary=:all: --no-deps "$@"
}

# onnxruntime's C library, and a Python old enough for the wheels of onnxruntime 1.17.
install_conda() {
    micromamba create -q -y -p "$hosts_directory/conda" -c conda-forge \
        'onnxruntime-cpp=*=*_cpu' python=3.11 pip
}

install_oldest() {
    install_wheels --target oldest 'onnxruntime==1.17.*' 'numpy<2' soxr
}

# Debian's arm64 Python, as on 64-bit Raspberry Pi OS, with the minimal install of the runtime.
install_aarch64() {
    local apt package python
    create_private_apt aarch64
    apt+=(-o APT::Architecture=arm64 -o APT::Architectures=arm64)
    "${apt[@]}" update
    "${apt[@]}" install -y --download-only --no-install-recommends python3 libstdc++6
    for package in aarch64/apt/archives/*.deb; do dpkg-deb -x "$package" aarch64; done
    rm -r aarch64/apt
    [ -e aarch64/lib ] || ln -s usr/lib aarch64/lib
    python=$(readlink aarch64/usr/bin/python3)
    install_wheels --target aarch64/wheels --python-version "${python#python}" \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 numpy onnxruntime soxr
    # qemu would expose the x86 host's /proc/cpuinfo, on which onnxruntime crashes.
    mkdir -p aarch64/proc aarch64/sys/devices/system/cpu
    printf '%s\t: %s\n' processor 0 Features 'fp asimd' 'CPU implementer' 0x41 \
        'CPU architecture' 8 'CPU variant' 0x0 'CPU part' 0xd08 'CPU revision' 3 \
        >aarch64/proc/cpuinfo
    echo 0 | tee aarch64/sys/devices/system/cpu/{possible,present,online} >/dev/null
    # The wheel also contains the C library, with the full version in its file name.
    mkdir -p aarch64/onnxruntime/lib
    cp -l aarch64/wheels/onnxruntime/capi/libonnxruntime.so.* \
        aarch64/onnxruntime/lib/libonnxruntime.so.1
    ln -s libonnxruntime.so.1 aarch64/onnxruntime/lib/libonnxruntime.so
}

# android.jar (API 23) and the dx dexer. Debian 11 is the last release that has them.
install_android() {
    local apt package sources="$hosts_directory/android/apt/sources.list"
    create_private_apt android
    echo "deb $(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' |
        sed -n 1p) bullseye main" >"$sources"
    apt+=(-o "Dir::Etc::SourceList=$sources" -o Dir::Etc::SourceParts=-)
    "${apt[@]}" update
    (cd android/apt && "${apt[@]}" download libandroid-23-java dalvik-exchange)
    for package in android/apt/*.deb; do dpkg-deb -x "$package" android; done
    rm -r android/apt
}

install_once conda
install_once oldest
install_once aarch64
[ -z "$option" ] || install_once android
