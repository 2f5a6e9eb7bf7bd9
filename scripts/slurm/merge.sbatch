#!/usr/bin/env bash
#SBATCH --job-name=pca-merge
#SBATCH --cpus-per-task=2
#SBATCH --mem=2G
#SBATCH --time=1:00:00
# usage: sbatch --dependency=afterok:ARRAY_ID merge.sbatch PARTS FOLDER K
set -euo pipefail
parts=$1 folder=$2 k=$3

streampca merge "$folder"/part-*-of-"$parts".h5 -o "$folder/statistics.h5" --overwrite
streampca solve "$folder/statistics.h5" -k "$k" -o "$folder/model.h5" --overwrite
