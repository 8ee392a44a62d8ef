# What check-slurm.sh and check-hosts.sh share. They need Linux and root.
# Each runs in namespaces of its own, so it opens no port on this machine and leaves no process.
# PYTHON names an environment that has this checkout, in place of .venv.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

if [[ $$ -ne 1 ]]; then
  [[ $EUID -eq 0 ]] || { echo "$0 needs root, to make namespaces." >&2 && exit 2; }
  [[ -n ${PYTHON:-} ]] || "$root/bin/setup.sh"
  exec unshare --net --uts --pid --mount-proc --fork --kill-child "$0"
fi

PATH=$(cd "$(dirname "${PYTHON:-$root/.venv/bin/python}")" && pwd):$PATH
work=$(mktemp -d)
cd "$work"
trap 'echo "FAILED. The logs are in $work." >&2' EXIT
export DEEPSPEECH_PT_CACHE=$work/cache OMP_NUM_THREADS=1
hostname localhost

demo=$root/data/demo
flags=(--train_files "$demo/train.csv" --dev_files "$demo/dev.csv" --test_files "$demo/test.csv"
  --device cpu --n_hidden 32 --beam_width 8)

wait_until() {
  for _ in {1..3000}; do
    eval "$1" && return
    sleep 0.2
  done
  echo "Ten minutes have passed without: $1" >&2
  exit 1
}

# Until the log shows an epoch that the command's Nth start has ended.
wait_for_start() {
  wait_until "awk '/^Training /{starts++} /^Epoch /&&starts==$2{found=1} END{exit !found}' $1"
}

require_same_results() {
  cmp "$1" "$2"
  echo "The $(grep -c '"loss"' "$1") test losses are those of the undisturbed run, to the last digit."
}

pass() {
  trap - EXIT
  rm -rf "$work"
  echo "Passed, in $SECONDS s."
}
