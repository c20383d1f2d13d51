#!/usr/bin/env bash
# Installs tensorrtserver, the old API's client, outside the checkout, and prints a Python that can import it. It needs
# Linux on x64, and micromamba.
set -euo pipefail
exec 3>&1 >&2

home=${XDG_CACHE_HOME:-$HOME/.cache}/nereid-dev/old-client
script=$(realpath "$0")

# Several test files may ask at once.
mkdir -p "$(dirname "$home")"
exec 4>"$home.lock"
flock 4

if ! cmp -s "$script" "$home/installed"; then
  rm -rf "$home"
  # It dates from 2020. It links OpenSSL 1.1, and uses `numpy.object`, `pkg_resources` and the C++ parser of
  # protobuf 3, which has no build for a later Python.
  micromamba create --quiet --yes --prefix "$home/env" --channel conda-forge python=3.10 openssl=1.1.1 pip
  "$home/env/bin/python" -m pip install --quiet --root-user-action=ignore --no-deps \
    tensorrtserver==1.11.0 future==1.0.0 numpy==1.23.5 protobuf==3.20.3 setuptools==65.5.0

  printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "$home/env/lib" "$home/env/bin/python" >"$home/python"
  chmod +x "$home/python"
  cp "$script" "$home/installed"
fi
echo "$home/python" >&3
