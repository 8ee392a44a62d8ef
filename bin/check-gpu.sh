#!/usr/bin/env bash
# Runs the tests that need a CUDA GPU, then prints a table of throughput, memory, losses and
# resuming. The argument is the device: cuda:0 (the default), mps, or cpu to try the script itself.
# PYTHON names an environment that has this checkout and its dev extra, in place of .venv.
set -euo pipefail
cd "$(dirname "$0")/.."

device=${1:-cuda:0}
[[ $device != cuda ]] || device=cuda:0
[[ -n ${PYTHON:-} ]] || bin/setup.sh --dev
python=${PYTHON:-.venv/bin/python}
SECONDS=0

"$python" - "$device" <<'PYTHON'
import sys

from deepspeech_pt import InputError
from deepspeech_pt.models.devices import announce, choose_devices

try:
    announce(choose_devices((sys.argv[1],)), threads=0)
except InputError as error:
    sys.exit(str(error))
PYTHON

status=0
"$python" -m pytest --quiet -m gpu -r fE tests/training/test_gpu.py tests/inference/test_devices.py \
  || status=1
"$python" bin/benchmarks/gpu.py --device "$device" || status=1
[[ $status -eq 0 ]] && verdict="Nothing failed" || verdict="Something FAILED"
echo "$verdict on $device, in $SECONDS s."
exit $status
