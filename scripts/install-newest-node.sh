#!/bin/sh
# Installs the newest major release of Node outside the checkout, and prints the folder of its commands.
# It needs micromamba.
set -eu

major=26
home=${XDG_CACHE_HOME:-$HOME/.cache}/nereid-dev/node-$major
if [ ! -f "$home/installed" ]; then
  rm -rf "$home"
  micromamba create --quiet --yes --prefix "$home" --channel conda-forge "nodejs=$major" >&2
  touch "$home/installed"
fi
echo "$home/bin"
