#!/usr/bin/env bash
# Installs the servers and checkers that test/deploy runs, outside the checkout, and prints the folder of their commands.
# It needs micromamba and npm. It does not need root.
set -euo pipefail
exec 3>&1 >&2

home=${XDG_CACHE_HOME:-$HOME/.cache}/nereid-dev/deploy
script=$(realpath "$0")

if ! cmp -s "$script" "$home/installed"; then
  rm -rf "$home"
  mkdir -p "$home/bin"
  micromamba create --quiet --yes --prefix "$home/conda" --channel conda-forge \
    kubernetes-server=1.34 etcd traefik=3 docker-compose actionlint shellcheck bubblewrap tini
  for command in kube-apiserver etcd traefik docker-compose actionlint shellcheck bwrap tini; do
    ln -s "$home/conda/bin/$command" "$home/bin/"
  done

  # Later releases need Node 22.
  npm install --prefix "$home/npm" --ignore-scripts --no-audit --no-fund verdaccio@6.8.0
  ln -s "$home/npm/node_modules/.bin/verdaccio" "$home/bin/"

  cp "$script" "$home/installed"
fi
echo "$home/bin" >&3
