/**
 * Names what the library reads or loads by a computed path, since Next.js copies only the files that it can trace into
 * its standalone output. A tracer follows literals within one module, so nothing here comes from a loop or an import.
 */

import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';

const require = createRequire(import.meta.url);

/** Never called: tracers only read it. */
export function tracedFiles(): void {
  const root = dirname(require.resolve('nereid-server/package.json'));
  join(root, 'native');
  join(root, 'dist/console');
  join(root, 'python');
  join(root, 'crates/backend-llama/bridge');
  join(root, 'crates/backend-tensorrt/bridge');
  join(root, 'crates/backend-torch/bridge');

  const addonApi = dirname(require.resolve('node-addon-api/package.json'));
  join(addonApi, 'napi.h');
  join(addonApi, 'napi-inl.h');
  join(addonApi, 'napi-inl.deprecated.h');
  join(dirname(require.resolve('node-api-headers/package.json')), 'include');

  require('./server/isolated-instance.js');
  require('@swc/wasm-typescript');
  require('ws');

  // Without the `try`, a bundler fails on the platform packages that are not installed.
  try {
    const linuxX64 = dirname(require.resolve('nereid-server-linux-x64-gnu/package.json'));
    join(linuxX64, 'nereid.node');
    join(linuxX64, 'libonnxruntime.so.1');
    const linuxArm64 = dirname(require.resolve('nereid-server-linux-arm64-gnu/package.json'));
    join(linuxArm64, 'nereid.node');
    join(linuxArm64, 'libonnxruntime.so.1');
    const darwinArm64 = dirname(require.resolve('nereid-server-darwin-arm64/package.json'));
    join(darwinArm64, 'nereid.node');
    join(darwinArm64, 'libonnxruntime.1.dylib');
  } catch {}
}
