#!/usr/bin/env bash
# usage: source scripts/setup.sh [EXTRA]
# Installs this checkout, with the extra if one is named, into .venv, and puts that on the PATH.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
if [ ! -x "$root/.venv/bin/pip" ]; then
  "${PYTHON:-python3}" -m venv "$root/.venv"
fi
export PATH="$root/.venv/bin:$PATH"

installed="$root/.venv/installed-${1:-plain}"
recipe() {
  cat "$root/pyproject.toml" "$root"/streampca/loops/*.[ch]
  command -v "${CC:-cc}" || true
}
if ! recipe | cmp -s - "$installed"; then
  echo "Installing streampca${1:+[$1]} into .venv" >&2
  # pip alone takes minutes to resolve the versions of the test extra.
  pip install --quiet --disable-pip-version-check uv
  uv pip install --quiet --python "$root/.venv" --compile-bytecode --reinstall-package streampca \
    --editable "$root${1:+[$1]}"
  recipe >"$installed"
fi
# Where Python is told to write no bytecode, every command would compile the source again.
python -m compileall -q "$root/streampca"
