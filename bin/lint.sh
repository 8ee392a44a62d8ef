#!/usr/bin/env bash
# Checks style, types and the direction of imports.
set -euo pipefail
cd "$(dirname "$0")/.."

bin/setup.sh --dev
PATH=$PWD/.venv/bin:$PATH
ruff check
ruff format --check
find native \( -name '*.cc' -o -name '*.h' \) -exec clang-format --dry-run --Werror {} +
lint-imports
mypy

# The pages' scripts. Only this check needs Node.js.
npx --yes @biomejs/biome@2.6.12 ci --error-on-warnings
npx --yes --package typescript@7.1.2 tsc --project jsconfig.json
