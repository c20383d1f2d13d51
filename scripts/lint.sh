#!/bin/sh
# Formatters and linters on all code, and type checkers on the source.
set -eu
node scripts/build.js
cargo fmt --check
cargo clippy --workspace --all-targets --quiet -- -D warnings
cargo fmt --check --manifest-path fuzz/Cargo.toml
# On the workspace's versions, so that its builds are reused, and without libFuzzer's C++.
cp Cargo.lock fuzz/
cargo clippy --manifest-path fuzz/Cargo.toml --target-dir "${CARGO_TARGET_DIR:-target}" --no-default-features --quiet -- -D warnings
biome ci --error-on-warnings --colors=off
tsx scripts/check-layers.ts
tsc --noEmit
tsc --project scripts
tsc --project examples
tsc --project fuzz
python=$(tsx scripts/python-env.ts)/bin
"$python/ruff" format --check
"$python/ruff" check
"$python/mypy" --strict --ignore-missing-imports --cache-dir "$python/../mypy-cache" scripts benches/python examples python test/conformance
