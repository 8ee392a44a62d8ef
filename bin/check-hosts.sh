#!/usr/bin/env bash
# Trains on two hosts, which are network namespaces, and cuts their link within an epoch.
# Both must end within two minutes, and the same commands must then end as an undisturbed run does.
# It needs root and iproute2.
source "$(dirname "$0")/cluster-checks.sh"

mount -t tmpfs tmpfs /run # where the namespaces' names are kept
ip link add switch type bridge
ip link set switch up
for host in 0 1; do
  ip netns add host$host
  ip link add port$host type veth peer name eth0 netns host$host
  ip link set port$host master switch up
  ip -n host$host address add 10.0.0.$((host + 1))/24 dev eth0
  ip -n host$host link set eth0 up
  ip -n host$host link set lo up
done

start() { # NAME. Each host has a folder of its own, as without a shared disk.
  for host in 0 1; do
    mkdir -p "$1$host"
    ip netns exec host$host env -C "$1$host" torchrun --nnodes 2 --node-rank $host \
      --nproc-per-node 1 --master-addr 10.0.0.1 --master-port 29500 --no-python ds-train \
      "${flags[@]}" --max_steps 600 --checkpoint_secs 1 --checkpoint_dir run \
      --test_output_file test.json >>"$1$host.log" 2>&1 &
    hosts[host]=$!
  done
}
finish() { for pid in "${hosts[@]}"; do wait "$pid"; done; }

start undisturbed
finish

start cut
wait_for_start cut0.log 1
sleep 0.2
ip link set port1 nomaster # packets vanish, and neither host is told
cut_at=$SECONDS
wait_until '[[ -z $(jobs -r) ]]'
echo "Both hosts ended within $((SECONDS - cut_at)) s of the cut."
((SECONDS - cut_at < 120))
for host in 0 1; do grep -q 'lost contact' cut$host.log; done

ip link set port1 master switch
start cut
finish
grep '^Resuming' cut0.log
require_same_results undisturbed0/test.json cut0/test.json
pass
