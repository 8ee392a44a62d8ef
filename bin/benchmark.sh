#!/usr/bin/env bash
# Reruns the benchmarks of docs/benchmarks.md beside the peers: all, or those named. It takes about
# two hours on two cores, and nothing else should be busy.
# One whose peer cannot be installed is passed over, with the reason.
# The data is made from public sources by bin/benchmarks/sources.py, with git and apt-get.
# The scorer's peer needs GENERATE_LM (DeepSpeech's generate_lm.py) and KENLM_BINS (lmplz's folder).
set -euo pipefail
cd "$(dirname "$0")/.."

# wake_words.py and written_form.py take a corpus and a model of English, so they are run by hand.
all=(features scorer decoder phrases alignment corpus starting loading inference int8
  transcription vad search sherpa serving workbench legacy throughput accuracy architectures
  growing commands)
for name in "$@"; do
  [[ " ${all[*]} " == *" $name "* ]] || { echo "usage: $0 [NAME...], of: ${all[*]}" >&2 && exit 2; }
done
[[ $# -gt 0 ]] || set -- "${all[@]}"

bin/setup.sh --dev
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Outside .venv, where a package that fails to load would break all that import it when they can.
with_module() { # MODULE PACKAGE...
  .venv/bin/pip install --quiet --no-deps --target "$work/$1" "${@:2}" &&
    PYTHONPATH=$work/$1 .venv/bin/python -c "import $1" && peer=$work/$1
}

prepare() {
  case $1 in
    features) with_module torchaudio torchaudio ;; # which may not load beside a CPU-only torch
    alignment) with_module ctc_segmentation ctc-segmentation || true ;;
    # faster-whisper 1.2 opens audio with an argument that PyAV 19 lacks.
    transcription) with_module faster_whisper faster-whisper ctranslate2 'av<19' ;;
    workbench) command -v chromium >/dev/null || { echo "It needs chromium on PATH." >&2 && false; } ;;
    decoder) bin/install-peers.sh .peers ;;
    inference | legacy | throughput | accuracy) bin/install-peers.sh .peers --with-trainer ;;
    scorer) [[ -z ${GENERATE_LM:-} ]] || bin/install-peers.sh .peers --with-trainer ;;
  esac
}

failed=()
for name in "$@"; do
  printf '\n== %s\n' "$name"
  peer=
  if ! prepare "$name" 2>"$work/reason"; then
    echo "Passed over, since something that it needs is missing: $(tail -n 2 "$work/reason")"
    continue
  fi
  flags=()
  [[ $name == legacy ]] && flags=("$work")
  [[ $name == scorer && -n ${GENERATE_LM:-} ]] &&
    flags=(--generate_lm "$GENERATE_LM" --kenlm_bins "${KENLM_BINS:?}")
  PYTHONPATH=$peer .venv/bin/python "bin/benchmarks/$name.py" "${flags[@]}" || failed+=("$name")
done
[[ ${#failed[@]} -eq 0 ]] || { echo "These did not finish: ${failed[*]}" >&2 && exit 1; }
