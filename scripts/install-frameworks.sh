#!/bin/sh
# Installs TensorFlow and OpenVINO for the tests, outside the checkout. They have a Python environment of their own,
# so that their pins need not agree with PyTorch's and the clients'.
set -eu

home=${XDG_CACHE_HOME:-$HOME/.cache}/nereid-dev/frameworks
cmp -s "$0" "$home/installed" && exit

python3 -m venv "$home"
install() { "$home/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check "$@" >&2; }
# The others convert a SavedModel.
install tensorflow-cpu==2.22.0 'tf2onnx==1.17.*' 'onnx==1.24.*' 'onnxscript==0.7.*' 'onnxruntime==1.31.*'
# Alone, since its one further dependency reports each import to its makers.
install --no-deps openvino==2026.5.1
cp "$0" "$home/installed"
