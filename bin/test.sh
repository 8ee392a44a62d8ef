#!/usr/bin/env bash
# Installs what is needed and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

bin/setup.sh --dev
bin/install-peers.sh .peers
exec .venv/bin/pytest --numprocesses auto --dist loadfile "$@"
