#!/usr/bin/env bash
# usage: scripts/build.sh [DIR]
# Builds the sdist, and from it a manylinux wheel with the compiled loops, into DIR or dist/.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
out=${1:-$root/dist}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"${PYTHON:-python3}" -m venv "$scratch/tools"
export PATH="$scratch/tools/bin:$PATH"
pip install --quiet --disable-pip-version-check auditwheel build patchelf
python -m build --outdir "$scratch/built" "$root" >"$scratch/log" 2>&1 || { cat "$scratch/log"; exit 1; }

# It fails if the wheel has no compiled loops, or if they need a later glibc than 2.17.
auditwheel repair --plat "manylinux_2_17_$(uname -m)" --wheel-dir "$out" "$scratch"/built/*.whl
cp "$scratch"/built/*.tar.gz "$out"
