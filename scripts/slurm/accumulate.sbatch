#!/usr/bin/env bash
#SBATCH --job-name=pca-part
#SBATCH --cpus-per-task=2
#SBATCH --mem=2G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# usage: sbatch --array=0-7 accumulate.sbatch 8 FOLDER INPUT... [OPTIONS OF accumulate]
# The number of parts is an argument, so that a failed one can be submitted again alone.
set -euo pipefail
parts=$1 folder=$2 part=$SLURM_ARRAY_TASK_ID
shift 2

# exec, so that SLURM's signals reach streampca. It reads its cores and memory from the allocation.
exec streampca accumulate "$@" --part "$part/$parts" -o "$folder/part-$part-of-$parts.h5" \
  --overwrite --checkpoint "$folder/checkpoint-$part-of-$parts"
