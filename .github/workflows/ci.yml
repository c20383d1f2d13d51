name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
          cache: npm
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            ~/.cache/nereid-dev/target
            ~/.cache/nereid-dev/models
            ~/.cache/nereid-dev/generated
          key: build-${{ hashFiles('Cargo.lock') }}
          restore-keys: build-
      - name: Allow the user namespaces in which test/deploy stands in for a container
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Fetch KServe's CRDs and its Triton runtime
        run: |
          git clone --depth=1 --branch=v0.20.0 https://github.com/kserve/kserve "$RUNNER_TEMP/kserve"
          echo "KSERVE_SOURCE=$RUNNER_TEMP/kserve" >>"$GITHUB_ENV"
      - run: .ci/run --without-third-party-data
