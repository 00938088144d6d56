#!/usr/bin/env bash
# Makes .venv, installs cgfast with the given extras, and runs a command in it:  tools/setup.sh demo cgfast demo
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
[ -x "$root/.venv/bin/pip" ] || "${PYTHON:-python$(cat "$root/.python-version")}" -m venv "$root/.venv"
source "$root/.venv/bin/activate"
pip install -q -e "${root}[$1]"
exec "${@:2}"
