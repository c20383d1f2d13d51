#!/usr/bin/env bash
# Installs Next.js outside the checkout, and prints its folder.
set -euo pipefail

home=${XDG_CACHE_HOME:-$HOME/.cache}/nereid-dev/next
packages=(next@16.5.3 react@19.3.1 react-dom@19.3.1)

if [ "$(cat "$home/installed" 2>/dev/null)" != "${packages[*]}" ]; then
  rm -rf "$home"
  mkdir -p "$home"
  npm install --prefix "$home" --prefer-offline --ignore-scripts --no-audit --no-fund "${packages[@]}" >&2
  echo "${packages[*]}" >"$home/installed"
fi
echo "$home"
