#!/usr/bin/env bash
# Installs, then trains on the bundled synthetic corpus for a minute and a half, with a scorer, a
# test and an export, and transcribes. Everything goes to demo-output/, which each run starts afresh.
set -euo pipefail
cd "$(dirname "$0")/.."

bin/setup.sh
PATH=$PWD/.venv/bin:$PATH
corpus=data/demo
out=demo-output
rm -rf $out

show() {
  printf '\n$ %s\n' "$*" >&2
  "$@"
}

show ds-train --model auto --max_minutes 1.5 --train_files $corpus/train.csv \
  --dev_files $corpus/dev.csv --test_files $corpus/test.csv --report_count 1 \
  --checkpoint_dir $out/checkpoints --export_dir $out/export

IFS=, read -r clip _ said < <(sed -n 2p $corpus/test.csv)
show ds-transcribe --model $out/export --audio "$corpus/$clip"
printf '(The recording says: %s)\n\nOpen %s in a browser to see the run.\n' \
  "$said" $out/checkpoints/report.html >&2
