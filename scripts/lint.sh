#!/bin/sh
# Formatters and linters on all code, and type checkers on the source. The quickest come first, and only tsc needs a build.
set -eu
cargo fmt --check
cargo fmt --check --manifest-path fuzz/Cargo.toml

node scripts/build.js --install-only
biome ci --error-on-warnings --colors=off
tsx scripts/check-layers.ts

python=$(tsx scripts/python-env.ts)/bin
"$python/ruff" format --check
"$python/ruff" check
mypy() { "$python/mypy" --strict --ignore-missing-imports --cache-dir "$python/../mypy-cache" "$@"; }
mypy --exclude python/optimize scripts benches/python python test/conformance
# Apart, since two modules of one run cannot both be `__main__`.
mypy python/optimize

cargo clippy --workspace --all-targets --quiet -- -D warnings
# On the workspace's versions, so that its builds are reused, and without libFuzzer's C++.
cp Cargo.lock fuzz/
cargo clippy --manifest-path fuzz/Cargo.toml --target-dir "${CARGO_TARGET_DIR:-target}" --no-default-features --quiet -- -D warnings

node scripts/build.js
tsc --noEmit
tsc --project console
tsc --project scripts
tsc --project examples
tsc --project fuzz
