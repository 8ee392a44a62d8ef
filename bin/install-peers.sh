#!/usr/bin/env bash
# Installs the programs that this project replaces, for the compatibility tests and the benchmarks.
# They need Python 3.7, so they get an environment of their own: DIR/bin/{deepspeech,stt,python}.
set -euo pipefail

usage() {
  echo "usage: $0 DIR [--with-trainer]" >&2
  echo "  DIR             where to install; the tests look in .peers" >&2
  echo "  --with-trainer  add Coqui's trainer and TensorFlow 1.15, which only benchmarks need" >&2
  exit 2
}

is_python37() {
  "$1" -c 'import sys, venv; sys.exit(sys.version_info[:2] != (3, 7))' 2>/dev/null
}

make_environment() {
  local python manager
  for python in "${PYTHON37:-python3.7}" "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.7*/bin/python; do
    if is_python37 "$python" && "$python" -m venv "$folder"; then return; fi
  done
  for manager in micromamba mamba conda; do
    if command -v "$manager" >/dev/null; then
      "$manager" create --yes --quiet --prefix "$folder/python3.7" \
        --override-channels --channel conda-forge python=3.7
      "$folder/python3.7/bin/python" -m venv "$folder"
      return
    fi
  done
  echo "$0: DeepSpeech and Coqui STT need Python 3.7, and none was found." >&2
  echo "Put python3.7 on PATH, name it in PYTHON37, or install pyenv's 3.7, micromamba or conda." >&2
  exit 1
}

install() {
  "$folder/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}

[[ $# -ge 1 && $# -le 2 && $1 != -* && ${2:---with-trainer} == --with-trainer ]] || usage
mkdir -p "$1"
folder=$(cd "$1" && pwd)

if ! "$folder/bin/python" -c 'import deepspeech, ds_ctcdecoder, stt' 2>/dev/null; then
  make_environment
  install --upgrade pip # the one in Python 3.7 does not know these wheels' platform tags
  install --only-binary :all: 'numpy<1.19' deepspeech==0.9.3 ds-ctcdecoder==0.9.3 stt==1.4.0
fi

if [[ $# -eq 2 ]] && ! "$folder/bin/python" -m pip show --quiet coqui-stt-training 2>/dev/null; then
  install wheel 'setuptools<58' typing_extensions # some of its dependencies build from source
  install 'numpy<1.19' 'protobuf<3.21' coqui-stt-training==1.4.0
fi
