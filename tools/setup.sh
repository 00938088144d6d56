#!/usr/bin/env bash
# Makes .venv, installs cgfast with the given extras, and runs a command in it:  tools/setup.sh demo cgfast demo
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
if [ -x "$root/.venv/bin/pip" ]; then
    source "$root/.venv/bin/activate"
    pip install -q -e "${root}[$1]"
else
    "${PYTHON:-python$(cat "$root/.python-version")}" -m venv "$root/.venv"
    source "$root/.venv/bin/activate"
    # pip would compile the bytecode on one core. Some packages hold files that are not meant to compile.
    pip install -q --no-compile -e "${root}[$1]"
    python -W ignore -m compileall -qq -j 0 "$root/.venv/lib" || true
fi
exec "${@:2}"
