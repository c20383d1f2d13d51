#!/bin/sh
# Adds $RUNTIMES with their compiled bridges to /opt/nereid, and an environment with $PYTHON_PACKAGES for Python models.
set -euf
home=/opt/nereid
export NEREID_CACHE_DIR=$home/cache PIP_NO_CACHE_DIR=1

python3 -m venv "$home/python"
# shellcheck disable=SC2086 # It is a list.
"$home/python/bin/pip" install numpy ${PYTHON_PACKAGES:-}

for runtime in ${RUNTIMES:-}; do
  case $runtime in
  pytorch* | torch*) index=${PYTORCH_INDEX_URL:-} ;;
  *) index= ;;
  esac
  VIRTUAL_ENV=$home/python "$home/bin/nereid" install "$runtime" ${index:+"--index-url=$index"}
done

chmod -R a+rX "$home"
