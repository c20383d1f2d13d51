#!/bin/sh
# Builds the clone that it is in, and installs the package and its commands in /opt/nereid.
set -eu
cd "$(dirname "$0")/../.."
home=/opt/nereid
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

node scripts/build.js
npm pack --pack-destination "$scratch"
mkdir -p "$home"
tar -xzf "$scratch"/*.tgz -C "$home" --no-same-owner
cp package-lock.json "$home/package"
(cd "$home/package" && npm pkg delete scripts && npm ci --omit=dev --ignore-scripts --no-audit --no-fund)

install -D -m 755 -t "$home/bin" deploy/docker/bin/*
ln -s nereid "$home/bin/tritonserver"
ln -s nereid "$home/bin/trtserver"
