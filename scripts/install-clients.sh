#!/usr/bin/env bash
# Installs the clients that do not fit in the Python environment, outside the checkout, and prints the folder of their
# commands. It needs Debian or Ubuntu, and micromamba unless grpcurl is on the PATH. It does not need root.
set -euo pipefail
exec 3>&1 >&2

home=${XDG_CACHE_HOME:-$HOME/.cache}/nereid-dev/clients
script=$(realpath "$0")

wrap() {
  printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "${3:-}" "$2" >"$home/bin/$1"
  chmod +x "$home/bin/$1"
}

if ! cmp -s "$script" "$home/installed"; then
  rm -rf "$home"
  mkdir -p "$home"/{bin,debs/lists/partial}

  # KServe's pins conflict with tritonclient's.
  python3 -m venv "$home/kserve"
  pip=("$home/kserve/bin/python" -m pip install --quiet)
  "${pip[@]}" kserve==0.21.0
  wrap kserve-python "$home/kserve/bin/python"

  # Unpacked only: installing Prometheus would start it.
  apt=(apt-get -qq -o "Dir::State::Lists=$home/debs/lists" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=)
  (
    cd "$home/debs"
    "${apt[@]}" update
    "${apt[@]}" download libb64-0d
    "${apt[@]}" download promtool 2>/dev/null || "${apt[@]}" download prometheus
    for package in *.deb; do dpkg --extract "$package" "$home/system"; done
  )
  rm -r "$home/debs"
  wrap promtool "$home/system/usr/bin/promtool"

  # Later builds of perf_analyzer need a newer glibc than Debian 12 has.
  "${pip[@]}" --no-deps --target "$home/perf" tritonclient==2.51.0 nvidia-cuda-runtime-cu12==12.6.77
  wrap perf_analyzer "$home/perf/bin/perf_analyzer" \
    "$home/perf/nvidia/cuda_runtime/lib:$home/system/usr/lib/$(uname -m)-linux-gnu"

  command -v grpcurl || micromamba create --quiet --yes --prefix "$home/grpcurl" --channel conda-forge grpcurl
  wrap grpcurl "$(command -v grpcurl || echo "$home/grpcurl/bin/grpcurl")"

  cp "$script" "$home/installed"
fi
echo "$home/bin" >&3
