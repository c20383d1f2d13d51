#!/bin/sh
# Formatters and linters on all code, and type checkers on the source.
set -eu
node scripts/build.js
cargo fmt --check
cargo clippy --workspace --all-targets --quiet -- -D warnings
biome ci --error-on-warnings --colors=off
tsc --noEmit
tsc --project scripts
tsc --project examples
python=$(tsx scripts/python-env.ts)/bin
"$python/ruff" format --check
"$python/ruff" check
"$python/mypy" --strict --ignore-missing-imports --cache-dir "$python/../mypy-cache" scripts benches/python examples python
