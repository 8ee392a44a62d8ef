#!/usr/bin/env bash
# Makes .venv and installs this checkout into it. With --dev, adds what tests and linters need.
# Does nothing if the dependencies and the C++ have not changed. PYTHON picks the interpreter.
set -euo pipefail
cd "$(dirname "$0")/.."

sources=$(find pyproject.toml CMakeLists.txt native -type f | sort | xargs cat | cksum)
stamp=.venv/installed${1:-}
[[ -f $stamp && $(<"$stamp") == "$sources" ]] && exit 0

if [[ ! -x .venv/bin/pip ]]; then
  python=${PYTHON:-python3}
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "$python is older than Python 3.11. Set PYTHON to a newer one." >&2
    exit 2
  fi
  "$python" -m venv .venv
fi

echo "Installing into .venv. The first time takes several minutes, mostly for torch." >&2
if [[ ${1:-} == --dev ]]; then
  .venv/bin/pip install --quiet --editable '.[dev]'
  .venv/bin/pip install --quiet --no-deps pyctcdecode # it works on NumPy 2, but pins NumPy 1
  echo "$sources" >.venv/installed
else
  .venv/bin/pip install --quiet --editable .
fi
echo "$sources" >"$stamp"
