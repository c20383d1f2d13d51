#!/bin/sh
# Usage: build.sh [SITE_PACKAGES]
# Builds the simulated GPU, unless it is in the cache, and prints its folder. Given Python packages that include
# NVIDIA's for CUDA 13, it builds libcudart, cuBLAS and cuDNN too, with the names that those export.
set -eu
cd "$(dirname "$0")"
packages=${1:-}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/nereid-dev/simulated-gpu
folder=$cache/$({ cat ./*.cc ./*.h build.sh nvidia-smi; echo "$packages"; } | cksum | cut -d' ' -f1)
echo "$folder"
mkdir -p "$cache"
# Test files run side by side.
exec 9>"$folder.lock"
flock 9
[ -d "$folder" ] && exit

out=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$out"' EXIT
library() {
  name=$1
  shift
  # shellcheck disable=SC2016
  c++ -std=c++20 -Wall -Werror -shared -fPIC -pthread -Wl,-soname,"$name" -Wl,-rpath,'$ORIGIN' -o "$out/$name" "$@"
}

library libcuda.so.1 device.cc memory.cc streams.cc driver.cc
# A library and not a link, so that once a test has opened it, it is found by this name before a real one.
library libcuda.so -Wl,--no-as-needed "$out/libcuda.so.1"
library libnvidia-ml.so.1 nvml.cc "$out/libcuda.so.1"
cp nvidia-smi "$out"

# Builds a library with every function of NVIDIA's: those of the source, and for the rest a weak one with this body.
replace() {
  real=$1 source=$2 body=$3
  name=$(basename "$real")
  {
    echo 'int simulatedUnsupported(const char*);'
    nm -D --defined-only "$real" | sed -n "s/.* T \([A-Za-z0-9_]*\)@.*/__attribute__((weak)) int \1() { $body }/p"
  } | cc -x c -w -c -fPIC -o "$out/rest.o" -
  echo "$name { global: *; };" >"$out/version"
  library "$name" "$source" "$out/rest.o" "$out/libcuda.so.1" -Wl,--version-script,"$out/version" \
    -isystem "$packages/nvidia/cu13/include" -idirafter "$packages/triton/backends/nvidia/include"
}

if [ -n "$packages" ]; then
  replace "$packages/nvidia/cu13/lib/libcudart.so.13" runtime.cc 'return simulatedUnsupported(__func__);'
  for real in cu13/lib/libcublas.so.13 cu13/lib/libcublasLt.so.13 cu13/lib/libcurand.so.10 cudnn/lib/libcudnn.so.9; do
    replace "$packages/nvidia/$real" math.cc 'return 0;'
  done
fi
mv "$out" "$folder"
