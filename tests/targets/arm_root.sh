#!/usr/bin/env bash
# Unpacks Debian's arm64 Python and ONNX Runtime's aarch64 wheel into the folder $1, for the tests under qemu-user.
# Point OCTAVO_TEST_ARM_ROOT at that folder afterwards.
set -euo pipefail
mkdir -p "$1"/apt/{lists/partial,archives/partial}
root=$(realpath "$1")
touch "$root/apt/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1 -o APT::Sandbox::User=root
    -o "Dir::State::lists=$root/apt/lists" -o "Dir::State::status=$root/apt/status" -o "Dir::Cache=$root/apt")
"${apt[@]}" update
"${apt[@]}" install -y --download-only --no-install-recommends python3-minimal libpython3-stdlib libstdc++6
for package in "$root"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
rm -r "$root/apt"
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"

version=$(readlink "$root/usr/bin/python3" | sed 's/python//')
"${PYTHON:-python3}" -m pip install --quiet --no-compile --no-deps --target "$root/site" --python-version "$version" \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --only-binary :all: \
    --constraint "$(dirname "$0")/../../constraints.txt" onnxruntime numpy

# The runtime reads the CPU's features here, and crashes on those of the real machine.
mkdir -p "$root/proc"
printf 'processor\t: 0\nFeatures\t: fp asimd asimdrdm asimddp\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x4\nCPU part\t: 0xd0b\nCPU revision\t: 1\n\n' \
    > "$root/proc/cpuinfo"
