#!/usr/bin/env bash
# Sets everything up and runs the tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/setup.sh" test
cd "$root"
export OPENBLAS_THREAD_TIMEOUT=20  # or idle BLAS threads spin on the cores of other tests
pytest --numprocesses auto --maxprocesses 4 --dist loadfile "$@"
