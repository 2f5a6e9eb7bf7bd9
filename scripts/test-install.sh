#!/usr/bin/env bash
# Installs the last commit outside the checkout with no extras, from its git URL and from a wheel,
# and runs the demo and the estimator.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"${PYTHON:-python3}" -m venv venv
export PATH="$scratch/venv/bin:$PATH" PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1

pip install "git+file://$root@$(git -C "$root" rev-parse HEAD)"
streampca demo from-git

pip wheel --no-deps "$root"
pip install --no-deps --force-reinstall streampca-*.whl
streampca demo --quiet from-wheel
python -c "import streampca; print(streampca.PCA(2).fit('from-wheel/scores.zarr').n_samples_)"
