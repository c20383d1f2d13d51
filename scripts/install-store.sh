#!/usr/bin/env bash
# Installs an object store for the tests, outside the checkout, and prints the path of its program.
# Usage: install-store.sh minio|azurite. MinIO needs micromamba. Neither needs root.
set -euo pipefail
exec 3>&1 >&2

case $1 in
minio) package=minio-server=2025.01.20.14.49.07 program=bin/minio ;;
# Later versions need Node 22.
azurite) package=azurite@3.35.0 program=node_modules/azurite/dist/src/blob/main.js ;;
esac

home=${XDG_CACHE_HOME:-$HOME/.cache}/nereid-dev/stores/$1
mkdir -p "$(dirname "$home")"
# Test files that run side by side each ask.
exec 4>"$home.lock"
flock 4

if [ "$(cat "$home/installed" 2>/dev/null)" != "$package" ]; then
  rm -rf "$home"
  case $1 in
  minio) micromamba create --quiet --yes --prefix "$home" --channel conda-forge "$package" ;;
  azurite) npm install --prefix "$home" --ignore-scripts --no-audit --no-fund "$package" ;;
  esac
  echo "$package" >"$home/installed"
fi
echo "$home/$program" >&3
