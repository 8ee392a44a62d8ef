#!/usr/bin/env bash
# Compiles the C++ for Windows and for Linux on Arm, and runs its tests on Arm under qemu.
# Arguments go to pytest. WORK is where to build. It needs Debian on x86-64, with the packages
# cmake, g++-mingw-w64-x86-64-posix, g++-aarch64-linux-gnu and qemu-user.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
mkdir -p "${WORK:=build/cross}"
work=$(cd "$WORK" && pwd)

build() {
  local folder=$work/$1
  shift
  cmake -S "$root" -B "$folder" -DCMAKE_BUILD_TYPE=Release -DWARNINGS_AS_ERRORS=ON "$@" >/dev/null
  cmake --build "$folder" --parallel "$(nproc)" >/dev/null
}

build windows -DCMAKE_SYSTEM_NAME=Windows -DBINDINGS=OFF \
  -DCMAKE_CXX_COMPILER=x86_64-w64-mingw32-g++-posix
echo "The C++ compiles and links for Windows."

# Debian's Python for Arm, unpacked into a folder: the system's packages are left alone.
system=$work/arm-system
if [[ ! -d $system ]]; then
  mkdir -p "$work"/apt/{lists,archives}/partial
  touch "$work/apt/status"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::Cache="$work/apt"
    -o Dir::State::Lists="$work/apt/lists" -o Dir::State::Status="$work/apt/status")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
  for package in "$work"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$system.partial"; done
  [[ -e $system.partial/lib ]] || ln -s usr/lib "$system.partial/lib"
  mv "$system.partial" "$system"
fi
version=$(readlink "$system/usr/bin/python3")
version=${version#python}
python=$work/python
cat >"$python" <<SCRIPT
#!/bin/sh
PYTHONHOME="$system/usr" exec qemu-aarch64 -L "$system" -0 "$python" "$system/usr/bin/python3" "\$@"
SCRIPT
chmod +x "$python"

# What these tests import. torch is left out, and so is KenLM, which has no wheels.
packages=(av filelock flatbuffers google-crc32c hypothesis nanobind numpy
  platformdirs protobuf psutil pytest rapidfuzz safetensors soundfile soxr xopen)
export PYTHONPATH=$work/arm-packages
[[ -d $PYTHONPATH ]] || python3 -m pip install --quiet --no-warn-conflicts --only-binary :all: \
  --target "$PYTHONPATH" --python-version "$version" \
  --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
  "${packages[@]}"

build arm -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $system/usr/include" \
  -DPython_EXECUTABLE="$python" -DPython_INCLUDE_DIR="$system/usr/include/python$version" \
  -Dnanobind_DIR="$PYTHONPATH/nanobind/cmake"

checkout=$work/arm-checkout
rm -rf "$checkout" && mkdir "$checkout"
tar -c --exclude '*.so' data deepspeech_pt pyproject.toml tests | tar -x -C "$checkout"
cmake --install "$work/arm" --prefix "$checkout" >/dev/null
cd "$checkout"
[[ $# -gt 0 ]] || set -- tests/audio/test_features.py tests/scorer/test_{estimation,reading}.py \
  tests/decoding/test_{alignment,character_lm,decoder,hot_words,stream}.py \
  -k "not torch_s and not outgrows"
"$python" -m pytest --quiet "$@"
