#!/usr/bin/env bash
#SBATCH --job-name=pca
#SBATCH --cpus-per-task=2
#SBATCH --mem=2G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
# usage: sbatch requeue.sbatch fit-transform INPUT... -k 50 -o scores.zarr
# Runs one streampca command to its end, through preemptions and time limits.
set -u

streampca "$@" --checkpoint "checkpoint-$SLURM_JOB_ID" &
command=$!
out_of_time=false
trap 'out_of_time=true; kill -USR1 $command' USR1
trap 'kill -TERM $command' TERM

# A trapped signal ends `wait` early, with the command still saving.
while kill -0 $command 2>/dev/null; do wait $command; done
wait $command
status=$?

# SLURM requeues a preempted job itself, and a cancelled one should stay cancelled.
if [ $status = 75 ] && $out_of_time; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
