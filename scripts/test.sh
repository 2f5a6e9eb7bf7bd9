#!/usr/bin/env bash
# Sets everything up and runs the tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/setup.sh" test
cd "$root"
pytest --numprocesses auto --maxprocesses 4 --dist loadfile "$@"
