/** Compiles the C++ bridge to a runtime against the user's own copy, once. It needs a compiler, and no network. */

import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { open, readFile, rename, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { cachePath, cachePlace } from '../../base/cache-folder.js';
import { kindOf, list } from '../../base/files.js';
import { lackOfRoom } from '../../base/full-disk.js';
import type { Logger } from '../../base/logger.js';
import { PACKAGE_ROOT, require } from '../../base/package.js';
import { withScratch } from '../../repository/scratch.js';

interface CppBridgeBuildSpec {
  name: string;
  /** The folder of the bridge's sources, relative to the package's root. */
  sources: string;
  /** The runtime's main library. An upgrade changes it, and so the bridge's name in the cache. */
  library: string;
  /** The runtime's header files, if they can change while its library does not. */
  headers?: string[];
  flags: string[];
  /** Compiler flags for an optional feature. If they fail, the bridge is compiled again without them. */
  optionalFlags?: string[];
}

export async function buildBridge(
  { name, sources, library, headers = [], flags, optionalFlags = [] }: CppBridgeBuildSpec,
  logger: Logger,
): Promise<string> {
  const files = (await list(join(PACKAGE_ROOT, sources))).map((file) => join(PACKAGE_ROOT, sources, file));
  const { size, mtimeMs } = await stat(library);
  // Whole seconds, which is all that an image layer or an archive keeps.
  const key = createHash('sha256').update(
    JSON.stringify([library, size, Math.floor(mtimeMs / 1000), flags, optionalFlags]),
  );
  for (const file of [...files, ...headers]) key.update(await readFile(file));
  const bridge = cachePath('bridges', `${name}-${key.digest('hex').slice(0, 16)}.node`);
  if ((await kindOf(bridge)) === 'file') return bridge;

  logger.info(`compiling the bridge to ${library}; this can take a minute, once`);
  await withScratch(cachePlace(dirname(bridge)), async (scratch) => {
    const partial = join(scratch.path, 'bridge.node');
    const args = [
      `-I${join(PACKAGE_ROOT, sources)}`,
      ...files.filter((file) => file.endsWith('.cc')),
      ...flags,
      '-o',
      partial,
    ];
    await compile([...args, ...optionalFlags], scratch.path).catch((error: Error) => {
      // No retry on a full disk: the reduced bridge would stay in the cache long after the disk has room again.
      if (optionalFlags.length === 0 || lackOfRoom(error)) throw error;
      logger.warn(`trying again with less, since ${error.message}`);
      return compile(args, scratch.path);
    });
    // Sync before the rename, so that a crash cannot leave a truncated bridge under the final name.
    const written = await open(partial);
    await written.sync().finally(() => written.close());
    await rename(partial, bridge);
  });
  return bridge;
}

/** The compiler keeps its own temporary files in `scratch`, so that they go with it. */
async function compile(args: string[], scratch: string): Promise<void> {
  const folderOf = (name: string) => dirname(require.resolve(`${name}/package.json`));
  const common = [
    ...['-std=c++20', '-O1', '-shared', '-fPIC', '-fvisibility=hidden', '-w', '-DNAPI_CPP_EXCEPTIONS'],
    ...[folderOf('node-addon-api'), join(folderOf('node-api-headers'), 'include')].map((path) => `-I${path}`),
    ...(process.platform === 'darwin' ? ['-undefined', 'dynamic_lookup'] : []),
  ];
  const [compiler = 'c++', ...words] = process.env.CXX?.split(' ').filter(Boolean) ?? [];
  try {
    const env = { ...process.env, TMPDIR: scratch, LC_ALL: 'C' };
    await promisify(execFile)(compiler, [...words, ...common, ...args], { env, maxBuffer: 64 << 20 });
  } catch (error) {
    const { code, stderr = '' } = error as { code?: unknown; stderr?: string };
    if (code === 'ENOENT')
      throw new Error(`its bridge needs a C++20 compiler, and \`${compiler}\` was not found; install g++, or set CXX`);
    const errors = stderr.split('\n').filter((line) => line.includes('error') || lackOfRoom(line));
    throw new Error(`its bridge did not compile:\n${errors.slice(0, 5).join('\n') || stderr}`);
  }
}
