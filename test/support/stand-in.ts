/** The command, run against the stand-ins for the driver, NVML and TensorRT in stand-in/. */

import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll } from 'vitest';
import { launch, NEREID, ROOT, startCommand } from './process.js';
import { type Files, folder } from './repository.js';

const SOURCES = join(ROOT, 'test/support/stand-in');

/** Call it at the top of a test file. The file's tests share a cache, so that the bridge compiles once. */
export function useStandIns() {
  const root = mkdtempSync(join(tmpdir(), 'nereid-test-'));
  const [lib, cache] = [join(root, 'lib'), join(root, 'cache')];
  beforeAll(async () => {
    mkdirSync(lib);
    cpSync(join(SOURCES, 'include'), join(root, 'include'), { recursive: true });
    const includes = [`-I${root}/include`, `-I${ROOT}/crates/backend-tensorrt/bridge`];
    const compile = (source: string, library: string) =>
      promisify(execFile)('c++', [
        '-std=c++20',
        '-shared',
        '-fPIC',
        ...includes,
        join(SOURCES, source),
        '-o',
        join(lib, library),
      ]);
    await Promise.all([
      compile('cuda.cc', 'libcuda.so'),
      compile('nvml.cc', 'libnvidia-ml.so.1'),
      compile('tensorrt.cc', 'libnvinfer.so.10'),
    ]);
    cpSync(join(lib, 'libnvinfer.so.10'), join(lib, 'libnvonnxparser.so.10'));
  });
  afterAll(() => rmSync(root, { recursive: true, force: true }));

  const env = { LD_LIBRARY_PATH: lib, NEREID_CACHE_DIR: cache };
  const flagsFor = (files: Files | string) => [
    `--model-repository=${typeof files === 'string' ? files : folder(files)}`,
    `--runtime-path=onnxruntime=${join(ROOT, 'native')}`,
    `--runtime-path=tensorrt=${lib}`,
  ];
  return {
    env,
    engines: join(cache, 'v1/engines'),
    start: (files: Files | string, flags: string[] = [], more = {}) =>
      startCommand([...NEREID, ...flagsFor(files), ...flags], { env: { ...env, ...more } }),
    /** For a command that ends by itself. */
    run: (command: string, files: Files | string, ...flags: string[]) =>
      launch([...NEREID, command, ...flagsFor(files), ...flags], { env }).ended,
  };
}

/** Stops a server, and gives all that it printed. */
export async function logOf({ child, ended }): Promise<string> {
  child.kill('SIGTERM');
  return (await ended).output;
}
