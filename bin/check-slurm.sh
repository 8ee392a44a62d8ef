#!/usr/bin/env bash
# Runs the sbatch script of docs/scaling.md under a real Slurm, with two nodes on the loopback.
# It needs root, and Debian's slurm-wlm and munge. The nodes' GPUs are make-believe.
# One job is pre-empted twice and warned of its time limit, and must end as an undisturbed one does.
source "$(dirname "$0")/cluster-checks.sh"

command -v slurmctld munged >/dev/null || { echo "apt-get install slurm-wlm munge" >&2 && exit 2; }
ip link set lo up
ip address add 127.0.0.2/8 dev lo # with only 127.0.0.1, Slurm resolves no name
for number in 0 1 2 3; do ln -s /dev/null gpu$number; done
echo "Name=gpu File=$work/gpu[0-3]" >gres.conf
export SLURM_CONF=$work/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=check
SlurmctldHost=localhost
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmctldPidFile=$work/slurmctld.pid
SlurmctldLogFile=$work/slurmctld.log
SlurmdPidFile=$work/%n.pid
SlurmdLogFile=$work/%n.log
SlurmdSpoolDir=$work/%n
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=node[1-2] NodeHostname=localhost Port=[6821-6822] CPUs=32 Gres=gpu:4
PartitionName=usual Nodes=ALL PriorityTier=1 Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2
CONF
mungekey --keyfile munge.key
munged --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
  --pid-file "$work/munged.pid" --log-file "$work/munged.log" --seed-file "$work/munged.seed"
slurmctld
slurmd -N node1
slurmd -N node2
sed -n '/^```bash$/,/^```$/{/^```/!p}' "$root/docs/scaling.md" >train.sbatch

submit() { # NAME [FLAG...]
  : >"$1.log"
  job=$(sbatch --parsable --gpus-per-node=1 --output "$1.log" train.sbatch "${flags[@]}" \
    --max_steps 600 --checkpoint_dir "$1" --test_output_file "$1.json" "${@:2}")
}
state() { squeue --noheader --states all --jobs "$job" --format %T; }
ends_as() {
  wait_until '[[ $(state) =~ COMPLETED|FAILED ]]'
  [[ $(state) == "$1" ]]
}
preempt() { sbatch --quiet --partition urgent --nodes 2 --exclusive --output /dev/null --wrap true; }
restarts() { # and without the two minutes that Slurm makes a requeued job wait
  wait_until '[[ $(state) =~ PENDING|COMPLETED|FAILED ]]'
  sleep 3 # a node refuses a job in the second in which it revoked it
  scontrol update job="$job" starttime=now
  echo "$1: $(grep -o 'saved at step [0-9]*' disturbed.log | tail -1), and requeued."
}

submit undisturbed
ends_as COMPLETED

submit disturbed
wait_for_start disturbed.log 1
preempt
restarts "Pre-empted"
wait_for_start disturbed.log 2
scontrol update partition=usual gracetime=120
preempt
restarts "Pre-empted with a grace time"
wait_for_start disturbed.log 3
scancel --batch --signal=USR1 "$job"
restarts "Warned"
ends_as COMPLETED
[[ $(grep -o 'saved at step [0-9]*' disturbed.log | uniq | wc -l) -eq 3 ]]
require_same_results undisturbed.json disturbed.json

submit mistaken --train_files missing.csv
ends_as FAILED
echo "A job with a mistake fails, and is not requeued."

short="ds-train ${flags[*]@Q} --max_steps 2 --checkpoint_dir short"
sbatch --quiet --wait --ntasks 4 --output bare.log --wrap "srun $short" || true
[[ $(grep -c 'docs/scaling.md' bare.log) -eq 4 && ! -e short ]]
sbatch --quiet --wait --ntasks 4 --output direct.log --wrap "$short"
echo "Four bare tasks are refused, and one command in a job of four tasks trains."
pass
