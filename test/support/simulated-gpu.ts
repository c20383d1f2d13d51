/** The command, run on the simulated GPU of simulated-gpu/, with the stand-in for TensorRT of tensorrt-stand-in/. */

import { execFile } from 'node:child_process';
import {
  closeSync,
  cpSync,
  mkdirSync,
  mkdtempSync,
  openSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, onTestFinished } from 'vitest';
import { CACHED_COMPILER, launch, NEREID, ROOT, startCommand } from './process.js';
import { type Files, folder } from './repository.js';

const SOURCES = join(ROOT, 'test/support/simulated-gpu');
const TENSORRT = join(ROOT, 'test/support/tensorrt-stand-in');

/** Each counter is a name and then a 64-bit number, as device.cc lays them out. */
const NAME_BYTES = 56;
const COUNTER_BYTES = 64;

/** Gives the folder of the libraries. With Python packages that include NVIDIA's, it has libcudart too. */
export async function buildSimulatedGpu(...packages: string[]): Promise<string> {
  return (await promisify(execFile)(join(SOURCES, 'build.sh'), packages)).stdout.trim();
}

/** The counters of the processes that are given `env`. The test fails if they misuse CUDA. */
export function watchGpu() {
  const file = join(folder({ counters: '' }), 'counters');
  const read = (): Record<string, number> => {
    const bytes = readFileSync(file);
    const offsets = Array.from({ length: bytes.length / COUNTER_BYTES }, (_, index) => index * COUNTER_BYTES);
    const name = (offset: number) => bytes.toString('utf8', offset, bytes.indexOf(0, offset));
    return Object.fromEntries(offsets.map((at) => [name(at), Number(bytes.readBigInt64LE(at + NAME_BYTES))]));
  };
  const set = (name: string, value: number) => {
    const descriptor = openSync(file, 'r+');
    writeSync(descriptor, BigInt64Array.of(BigInt(value)), 0, 8, readFileSync(file).indexOf(`${name}\0`) + NAME_BYTES);
    closeSync(descriptor);
  };
  onTestFinished(() => expect(read().misuses ?? 0, 'misuses of CUDA, which the server printed').toBe(0));
  return { env: { SIMULATED_GPU_COUNTERS: file }, read, set };
}

/**
 * Call it at the top of a test file. The file's tests share a cache. Its bridges are shared with other files and later
 * runs, so that TensorRT's compiles once, unless `emptyCache` is set.
 */
export function useSimulatedGpu({ emptyCache = false } = {}) {
  const root = mkdtempSync(join(tmpdir(), 'nereid-test-'));
  const lib = join(root, 'lib');
  const cache = join(root, 'cache');
  beforeAll(async () => {
    const built = (await promisify(execFile)(join(TENSORRT, 'build.sh'))).stdout.trim();
    symlinkSync(join(built, 'lib'), lib);
    cpSync(join(built, 'include'), join(root, 'include'), { recursive: true });
    if (emptyCache) return;
    mkdirSync(join(cache, 'v1'), { recursive: true });
    symlinkSync(join(built, 'bridges'), join(cache, 'v1/bridges'));
  }, 300_000);
  afterAll(() => rmSync(root, { recursive: true, force: true }));

  const env = { LD_LIBRARY_PATH: lib, NEREID_CACHE_DIR: cache, ...(emptyCache && CACHED_COMPILER) };
  const flagsFor = (files: Files | string) => [
    `--model-repository=${typeof files === 'string' ? files : folder(files)}`,
    `--runtime-path=onnxruntime=${join(ROOT, 'native')}`,
    `--runtime-path=tensorrt=${lib}`,
  ];
  return {
    env,
    headers: join(root, 'include'),
    engines: join(cache, 'v1/engines'),
    async start(files: Files | string, flags: string[] = [], more = {}) {
      const gpu = watchGpu();
      const command = [...NEREID, ...flagsFor(files), ...flags];
      return { ...(await startCommand(command, { env: { ...env, ...gpu.env, ...more } })), gpu };
    },
    /** For a command that ends by itself. */
    run: (command: string, files: Files | string, ...flags: string[]) =>
      launch([...NEREID, command, ...flagsFor(files), ...flags], { env: { ...env, ...watchGpu().env } }).ended,
  };
}
