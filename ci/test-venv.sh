#!/bin/sh
# test-venv.sh FOLDER: makes an environment of Python 3.11, the last that has a NumPy on which the original runs. If
# PYTHON is another version, uv finds or fetches that one.
set -eu
python=${PYTHON:-python3}

if "$python" -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11))'; then
  "$python" -m venv "$1"
else
  "$python" -m venv "$1-uv"
  "$1-uv/bin/pip" install --quiet --disable-pip-version-check uv
  # pyenv hides the versions that are not selected.
  PYENV_VERSION=3.11 "$1-uv/bin/uv" run --no-project --python 3.11 python -m venv "$1"
fi
