#!/usr/bin/env bash
# Installs what is needed and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

bin/setup.sh --dev
bin/install-peers.sh .peers || echo "The comparisons with DeepSpeech and Coqui STT will be skipped." >&2
exec .venv/bin/pytest --numprocesses auto --dist loadfile "$@"
