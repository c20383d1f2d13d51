#!/usr/bin/env bash
# Installs tensorrtserver, the old API's client, outside the checkout, and prints a Python that can import it. It needs
# Linux on x64, Python 3.11 or older, and micromamba.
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
  # It dates from 2020: it uses `numpy.object`, `pkg_resources` and protobuf's old descriptors, and links OpenSSL 1.1.
  python3 -m venv "$home/venv"
  "$home/venv/bin/python" -m pip install --quiet --no-deps \
    tensorrtserver==1.11.0 future==1.0.0 numpy==1.23.5 protobuf==3.20.3 setuptools==65.5.0
  micromamba create --quiet --yes --no-deps --prefix "$home/openssl" --channel conda-forge openssl=1.1.1

  printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "$home/openssl/lib" "$home/venv/bin/python" >"$home/python"
  chmod +x "$home/python"
  cp "$script" "$home/installed"
fi
echo "$home/python" >&3
