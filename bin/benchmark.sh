#!/usr/bin/env bash
# Reruns the benchmarks of docs/benchmarks.md beside the peers: all, or those named. It takes about
# an hour and a quarter on two cores, and nothing else should be busy.
# The data is made from public sources by bin/benchmarks/sources.py. That needs apt-get, and for
# the spoken digits FSDD_CLONE, a clone of github.com/Jakobovski/free-spoken-digit-dataset, and
# for Mboshi MBOSHI_CLONE, one of github.com/besacier/mboshi-french-parallel-corpus.
# The scorer's peer needs GENERATE_LM (DeepSpeech's generate_lm.py) and KENLM_BINS (lmplz's folder).
# The features' peer is PyPI's torchaudio, which does not load beside a CPU-only torch.
set -euo pipefail
cd "$(dirname "$0")/.."

# wake_words.py and written_form.py take a corpus and a model of English, so they are run by hand.
all=(features scorer decoder phrases alignment corpus starting loading inference int8
  transcription vad search sherpa serving workbench legacy throughput accuracy architectures)
for name in "$@"; do
  [[ " ${all[*]} " == *" $name "* ]] || { echo "usage: $0 [NAME...], of: ${all[*]}" >&2 && exit 2; }
done
[[ $# -gt 0 ]] || set -- "${all[@]}"

bin/setup.sh --dev
if [[ " $* " =~ \ (phrases|sherpa|accuracy|architectures)\  ]]; then # so that a lack shows at once
  .venv/bin/python bin/benchmarks/sources.py fsdd >/dev/null
fi
bin/install-peers.sh .peers --with-trainer
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for name in "$@"; do
  flags=()
  [[ $name == legacy ]] && flags=("$work")
  [[ $name == scorer && -n ${GENERATE_LM:-} ]] &&
    flags=(--generate_lm "$GENERATE_LM" --kenlm_bins "${KENLM_BINS:?}")
  [[ $name == features ]] && .venv/bin/pip install --quiet torchaudio
  [[ $name == alignment ]] && .venv/bin/pip install --quiet ctc-segmentation
  printf '\n== %s\n' "$name"
  .venv/bin/python "bin/benchmarks/$name.py" "${flags[@]}"
done
