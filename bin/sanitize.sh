#!/usr/bin/env bash
# Runs the tests of the C++, and a quick fuzz of its parsers, under AddressSanitizer and UBSan.
# Needs Linux and GCC. Arguments go to bin/fuzz's command line, such as --seconds 120.
set -euo pipefail
cd "$(dirname "$0")/.."

bin/setup.sh --dev
bin/install-peers.sh .peers || true # its tests then skip

# An environment with its own build of this package, and .venv's dependencies.
sanitized=build/sanitized
python=$sanitized/bin/python
site_packages='import sysconfig; print(sysconfig.get_path("purelib"))'
.venv/bin/python -m venv --without-pip $sanitized
.venv/bin/pip --python $python install --quiet --no-deps --editable . \
  -C build-dir=$sanitized/objects -C cmake.define.SANITIZE=ON -C install.strip=false
.venv/bin/python -c "$site_packages" >"$($python -c "$site_packages")/dependencies.pth"

# Python itself is not instrumented, so the runtime must come first. It leaks by design at exit.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)"
export LD_PRELOAD OMP_NUM_THREADS=1 UBSAN_OPTIONS=print_stacktrace=1
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:max_allocation_size_mb=2048

for module in features ngram decoder alignment keywords; do
  file=$($python -c "from deepspeech_pt._native import $module; print($module.__file__)")
  grep -q __asan_report "$file" || { echo "$file was built without the sanitizers." >&2 && exit 1; }
done
[[ $# -gt 0 ]] || set -- --cases 300
$python -m tests.fuzzing scorer arpa --megabytes 0 "$@" & # while pytest starts, on one core
fuzzing=$!
$python -m pytest --quiet --numprocesses auto --capture sys -m 'not download' \
  tests/audio/test_features.py tests/inference/test_vad.py tests/scorer tests/decoding
wait $fuzzing
