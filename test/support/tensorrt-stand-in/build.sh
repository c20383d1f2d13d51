#!/bin/sh
# Builds the stand-in for TensorRT, unless it is in the cache, and prints its folder. That has `lib`, with the
# simulated GPU's libraries too, `include`, and `bridges`, for the bridge that Nereid compiles against them.
set -eu
cd "$(dirname "$0")"
bridge=../../../crates/backend-tensorrt/bridge
gpu=$(../simulated-gpu/build.sh)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/nereid-dev/tensorrt-stand-in
folder=$cache/$({ cat tensorrt.cc include/* build.sh "$bridge"/*; echo "$gpu"; } | cksum | cut -d' ' -f1)
echo "$folder"
mkdir -p "$cache"
# Test files run side by side.
exec 9>"$folder.lock"
flock 9
[ -d "$folder" ] && exit

out=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$out"' EXIT
mkdir "$out/bridges"
cp -R "$gpu" "$out/lib"
cp -R include "$out/include"
cp ../simulated-gpu/kernels.h "$out/include"
c++ -std=c++20 -shared -fPIC -I"$out/include" -I"$bridge" tensorrt.cc -o "$out/lib/libnvinfer.so.10"
cp "$out/lib/libnvinfer.so.10" "$out/lib/libnvonnxparser.so.10"
mv "$out" "$folder"
