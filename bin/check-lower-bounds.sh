#!/usr/bin/env bash
# Builds and tests this checkout with every dependency at the oldest version that pyproject.toml
# allows. Arguments go to pytest. VENV is where to install; PYTHON should be a Python 3.11, since
# newer ones have no wheels of those versions.
set -euo pipefail
cd "$(dirname "$0")/.."

venv=${VENV:-build/lower-bounds}
[[ -x $venv/bin/pip ]] || "${PYTHON:-python3}" -m venv "$venv"
PATH=$(cd "$venv/bin" && pwd):$PATH

python - >"$venv/oldest.txt" <<'PYTHON'
import tomllib

with open("pyproject.toml", "rb") as file:
    settings = tomllib.load(file)
project = settings["project"]
extras = project["optional-dependencies"].values()
linters = "clang-format", "import-linter", "mypy", "ruff"
for group in (settings["build-system"]["requires"], project["dependencies"], *extras):
    for requirement in group:
        if not requirement.startswith((project["name"], *linters)):
            package, separator, marker = requirement.partition(";")
            print(package.replace(">=", "==") + separator + marker)
PYTHON
pip install --quiet --no-compile --requirement "$venv/oldest.txt"
pip install --quiet --no-deps --no-build-isolation --editable . \
  --config-settings "build-dir=$venv/objects"

bin/install-peers.sh .peers
[[ $# -gt 0 ]] || set -- --numprocesses auto --dist loadfile
pytest "$@"
