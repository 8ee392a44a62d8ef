#!/usr/bin/env bash
# Installs, then checks the bundled synthetic corpus, trains on it, tests, builds a scorer, exports
# and transcribes. Everything goes to demo-output/, which each run starts afresh.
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

show ds-check $corpus/train.csv $corpus/dev.csv $corpus/test.csv \
  --alphabet_config_path data/alphabet.txt

show ds-train --train_files $corpus/train.csv --dev_files $corpus/dev.csv \
  --test_files $corpus/test.csv --alphabet_config_path data/alphabet.txt \
  --n_hidden 256 --epochs 12 --report_count 1 \
  --checkpoint_dir $out/checkpoints --export_dir $out/export

show ds-scorer build --input_txt $corpus/train.csv --arpa_order 3 \
  --alphabet_config_path data/alphabet.txt --package $out/demo.scorer

show ds-transcribe --model $out/export/output_graph.onnx --scorer $out/demo.scorer \
  --test_files $corpus/test.csv --report_count 0

IFS=, read -r clip _ said < <(sed -n 2p $corpus/test.csv)
show ds-transcribe --model $out/export/output_graph.onnx --scorer $out/demo.scorer \
  --audio "$corpus/$clip"
printf '(The recording says: %s)\n\nOpen %s in a browser to see the run.\n' \
  "$said" $out/checkpoints/report.html >&2
