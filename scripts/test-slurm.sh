#!/usr/bin/env bash
# Tests scripts/slurm under a real SLURM of one node. Needs root, slurm-wlm, munge and iproute2.
# Everything runs in a network namespace of its own, which has only loopback.
set -euo pipefail
if [ -z "${STREAMPCA_IN_NAMESPACE:-}" ]; then
  source "$(dirname "$0")/setup.sh" dev
  cd "$root"
  STREAMPCA_IN_NAMESPACE=1 exec unshare --net scripts/test-slurm.sh "$@"
fi

ip link set lo up
ip address add 127.0.0.2/8 dev lo # getaddrinfo offers no IPv4 while 127.0.0.1 is the only address

home=$(mktemp -d)
chmod 755 "$home"
mkdir "$home/controller" "$home/node"
export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmUser=root
SlurmctldHost=$(hostname -s)(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$home/munge.socket,cred_expire=5
StateSaveLocation=$home/controller
SlurmctldPidFile=$home/controller.pid
SlurmdSpoolDir=$home/node
SlurmdPidFile=$home/node.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2 RealMemory=4096
PartitionName=normal Nodes=node PriorityTier=1 Default=YES
PartitionName=urgent Nodes=node PriorityTier=2
CONF

daemons=()
stop() {
  status=$?
  set +e
  timeout 10 scancel --user root
  for _ in {1..20}; do [ -n "$(timeout 2 squeue --noheader)" ] && sleep 0.5; done
  for daemon in "${daemons[@]}"; do kill "$daemon" && wait "$daemon"; done
  [ $status = 0 ] || tail -n 20 "$home"/*.log
  rm -rf "$home"
  exit $status
}
start() {
  "$@" >"$home/$1.log" 2>&1 &
  daemons=($! "${daemons[@]}")
}
await() {
  for _ in {1..100}; do "$@" && return || sleep 0.2; done
  echo "gave up waiting for: $*" >&2
  return 1
}
is_idle() { [ "$(timeout 2 sinfo --noheader --partition normal --format %t)" = idle ]; }

trap stop EXIT
mungekey --keyfile "$home/munge.key"
start munged --foreground --force --key-file "$home/munge.key" --socket "$home/munge.socket" \
  --pid-file "$home/munge.pid" --seed-file "$home/munge.seed"
await test -S "$home/munge.socket"
start slurmctld -D
start slurmd -D -N node
await is_idle

pytest -m slurm tests/pipelines/test_slurm.py "$@"
