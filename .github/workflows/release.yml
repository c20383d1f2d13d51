name: Release

# A tag builds and checks the packages. They are published only by a run on a tag that is started by hand and asks for it.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
    inputs:
      publish:
        description: Publish to npm
        type: boolean
        default: false

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # The oldest Linux runners, since the addon needs a glibc as new as the one that it was linked with.
          - { platform: linux-x64-gnu, runner: ubuntu-22.04 }
          - { platform: linux-arm64-gnu, runner: ubuntu-22.04-arm }
          - { platform: darwin-arm64, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - name: Check that the tag is the package's version
        if: github.ref_type == 'tag'
        run: test "$GITHUB_REF_NAME" = "v$(node -p 'require("./package.json").version')"
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: npm run pack:release -- "$RUNNER_TEMP/packages"
      - name: Install the archives, and run a model
        working-directory: ${{ runner.temp }}
        run: |
          npm install --prefix . ./packages/*.tgz
          node --input-type=module -e "
            import assert from 'node:assert';
            import { createServer } from 'nereid-server';
            const server = await createServer({ modelRepository: 'node_modules/nereid-server/model_repository' });
            const measurements = { data: Float32Array.of(5.1, 3.5, 1.4, 0.2), shape: [1, 4] };
            const { outputs } = await server.infer('iris', { inputs: { measurements } });
            assert(outputs.probabilities.data[0] > 0.9);
            await server.close();"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: ${{ runner.temp }}/packages
          if-no-files-found: error

  publish:
    if: inputs.publish && github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    environment: npm
    steps:
      - uses: actions/download-artifact@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - name: Publish the platform packages, and then the package that depends on them
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          registry=$(npm config get registry)
          npm config set "${registry#https:}:_authToken" "$NPM_TOKEN"
          for archive in ./*/nereid-server-[a-z]*.tgz ./linux-x64-gnu/nereid-server-[0-9]*.tgz; do
            npm publish "$archive"
          done
