#!/usr/bin/env bash
# Sets everything up and runs the main job. Arguments go to `streampca demo`.
set -euo pipefail
source "$(dirname "$0")/setup.sh" report
streampca demo "$@"
