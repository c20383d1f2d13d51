#!/bin/sh
# Installs ONNX Runtime's build for CUDA outside the checkout, for the tests on the simulated GPU. That GPU takes the
# place of its dependencies.
set -eu

home=${XDG_CACHE_HOME:-$HOME/.cache}/nereid-dev/cuda-provider
cmp -s "$0" "$home/installed" && exit

python3 -m pip install --quiet --no-compile --no-deps --disable-pip-version-check --upgrade --target "$home" \
  onnxruntime-gpu==1.32.0 >&2
cp "$0" "$home/installed"
