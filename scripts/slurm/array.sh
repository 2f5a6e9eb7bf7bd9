#!/usr/bin/env bash
# usage: array.sh PARTS K FOLDER INPUT... [OPTIONS OF accumulate]
# Submits a job array that accumulates the inputs in PARTS shares, and a job that then merges them
# into FOLDER/statistics.h5 and solves for K components in FOLDER/model.h5. Prints that job's id.
set -euo pipefail
here=$(dirname "$0") parts=$1 k=$2 folder=$3
shift 3

array=$(sbatch --parsable --array="0-$((parts - 1))" "$here/accumulate.sbatch" "$parts" "$folder" "$@")
sbatch --parsable --dependency="afterok:${array%;*}" --kill-on-invalid-dep=yes \
  "$here/merge.sbatch" "$parts" "$folder" "$k"
