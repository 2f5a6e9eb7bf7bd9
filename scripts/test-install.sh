#!/usr/bin/env bash
# Installs the last commit outside the checkout, with no extras and no compiler: from its git URL,
# and from the wheel that build.sh makes. The first runs the demo, and the wheel the four verbs.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
git clone --quiet "$root" source
source/scripts/build.sh "$scratch/dist"

"${PYTHON:-python3}" -m venv venv
export PATH="$scratch/venv/bin:$PATH" CC=false PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1

# usage: with_loops KIND ARGUMENTS...
with_loops() {
  streampca "${@:2}" --verbose >log 2>&1 || { cat log; exit 1; }
  grep "the inner loops are $1" log
}

pip install --no-compile "git+file://$root@$(git -C "$root" rev-parse HEAD)"
streampca demo from-git
with_loops plain fit from-git/scores.zarr

pip install --no-deps --force-reinstall dist/*manylinux*.whl
data=from-git/scores.zarr
with_loops compiled fit-transform $data -k 2 -o scores.h5
with_loops compiled denoise $data -k 2 -o clean.h5
with_loops compiled cluster $data -k 2 --clusters 3 -o clusters.h5
with_loops compiled compress $data --max-error 1% -o store.zarr
with_loops compiled decompress store.zarr -o back.h5
python -c "import streampca; print(streampca.PCA(2).fit('$data').n_samples_)"
