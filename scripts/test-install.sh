#!/usr/bin/env bash
# Installs the last commit outside the checkout with no extras, from its git URL without a compiler
# and from a wheel built with one, and runs the demo and the estimator.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"${PYTHON:-python3}" -m venv venv
export PATH="$scratch/venv/bin:$PATH" PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1

loops_are() {
  streampca fit "$1/scores.zarr" -o "$1/again.h5" --verbose 2>&1 | grep "the inner loops are $2"
}
url="git+file://$root@$(git -C "$root" rev-parse HEAD)"

CC=false pip install "$url"
streampca demo from-git
loops_are from-git plain

pip wheel --no-cache-dir --no-deps "$url"
pip install --no-deps --force-reinstall streampca-*.whl
streampca demo --quiet from-wheel
loops_are from-wheel compiled
python -c "import streampca; print(streampca.PCA(2).fit('from-wheel/scores.zarr').n_samples_)"
