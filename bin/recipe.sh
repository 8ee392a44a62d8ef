#!/usr/bin/env bash
# Makes a public corpus, then trains, tests and exports a model of it in recipe-output/NAME.
# The same command resumes an interrupted run.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

usage() {
  cat >&2 <<EOF
usage: $0 an4 CLONE [FLAG...]      CLONE is of https://github.com/cmusphinx/an4
       $0 mboshi CLONE [FLAG...]   of https://github.com/besacier/mboshi-french-parallel-corpus
       $0 cs|nl [FLAG...]          Czech or Dutch dialogue, from Debian's packages
NAME-small, such as cs-small, trains on only 15 minutes of the corpus.
The flags go to ds-train, such as --max_minutes 30. The default is 8 minutes.
EOF
  exit 2
}

name=${1:-} rows=train
out=$root/recipe-output/$name
[[ $name != *-small ]] || name=${name%-small} rows=train-small
case $name in
  an4 | mboshi)
    [[ -d ${2:-} ]] || usage
    export AN4_CLONE=$2 MBOSHI_CLONE=$2
    shift 2
    ;;
  cs | nl) shift ;;
  *) usage ;;
esac

"$root/bin/setup.sh"
corpus=$("$root/.venv/bin/python" "$root/bin/benchmarks/sources.py" "$name")
exec "$root/.venv/bin/ds-train" --model auto --max_minutes 8 --train_files "$corpus/$rows.csv" \
  --dev_files "$corpus/dev.csv" --test_files "$corpus/test.csv" \
  --checkpoint_dir "$out/checkpoints" --export_dir "$out/export" "$@"
