/** Compiles the C++ bridge to a runtime against the user's own copy, once. It needs a compiler, and no network. */

import { execFile } from 'node:child_process';
import { createHash, randomUUID } from 'node:crypto';
import { mkdir, open, readFile, rename, rm, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { kindOf, list } from '../files.js';
import type { Logger } from '../logger.js';
import { PACKAGE_ROOT, require } from '../package.js';
import { cachePath } from './cache.js';

interface Bridge {
  name: string;
  /** A folder of the package. */
  sources: string;
  /** The runtime's main library. An upgrade changes it, and so the bridge's name in the cache. */
  library: string;
  flags: string[];
  /** For a feature that the bridge can do without, if they fail. */
  optionalFlags?: string[];
}

export async function buildBridge(
  { name, sources, library, flags, optionalFlags = [] }: Bridge,
  logger: Logger,
): Promise<string> {
  const files = (await list(join(PACKAGE_ROOT, sources))).map((file) => join(PACKAGE_ROOT, sources, file));
  const { size, mtimeMs } = await stat(library);
  // Whole seconds, which is all that an image layer or an archive keeps.
  const key = createHash('sha256').update(
    JSON.stringify([library, size, Math.floor(mtimeMs / 1000), flags, optionalFlags]),
  );
  for (const file of files) key.update(await readFile(file));
  const bridge = cachePath('bridges', `${name}-${key.digest('hex').slice(0, 16)}.node`);
  if ((await kindOf(bridge)) === 'file') return bridge;

  logger.info(`compiling the bridge to ${library}; this can take a minute, once`);
  await mkdir(dirname(bridge), { recursive: true }).catch((error: Error) => {
    throw new Error(`its bridge cannot be cached (${error.message}); set NEREID_CACHE_DIR to a writable folder`);
  });
  const partial = `${bridge}.${randomUUID()}.partial`;
  try {
    const args = [
      `-I${join(PACKAGE_ROOT, sources)}`,
      ...files.filter((file) => file.endsWith('.cc')),
      ...flags,
      '-o',
      partial,
    ];
    await compile([...args, ...optionalFlags]).catch((error: Error) => {
      if (optionalFlags.length === 0) throw error;
      logger.warn(`trying again with less, since ${error.message}`);
      return compile(args);
    });
    // So that a crash cannot leave a cut-off bridge under the final name.
    const written = await open(partial);
    await written.sync().finally(() => written.close());
    await rename(partial, bridge);
  } finally {
    await rm(partial, { force: true });
  }
  return bridge;
}

async function compile(args: string[]): Promise<void> {
  const folderOf = (name: string) => dirname(require.resolve(`${name}/package.json`));
  const common = [
    ...['-std=c++20', '-O1', '-shared', '-fPIC', '-fvisibility=hidden', '-w', '-DNAPI_CPP_EXCEPTIONS'],
    ...[folderOf('node-addon-api'), join(folderOf('node-api-headers'), 'include')].map((path) => `-I${path}`),
    ...(process.platform === 'darwin' ? ['-undefined', 'dynamic_lookup'] : []),
  ];
  const [compiler = 'c++', ...words] = process.env.CXX?.split(' ').filter(Boolean) ?? [];
  try {
    await promisify(execFile)(compiler, [...words, ...common, ...args], { maxBuffer: 64 << 20 });
  } catch (error) {
    const { code, stderr = '' } = error as { code?: unknown; stderr?: string };
    if (code === 'ENOENT')
      throw new Error(`its bridge needs a C++20 compiler, and \`${compiler}\` was not found; install g++, or set CXX`);
    const errors = stderr.split('\n').filter((line) => line.includes('error'));
    throw new Error(`its bridge did not compile:\n${errors.slice(0, 5).join('\n') || stderr}`);
  }
}
