#!/bin/sh
# Installs the Debian packages that serving needs, and any that are named, and makes the cache.
set -eu
export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
apt-get install -y -qq --no-install-recommends ca-certificates python3 python3-venv tini "$@"
# For any user, since a cluster may choose its own.
install -d -m 1777 /var/cache/nereid
