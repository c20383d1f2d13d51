/** Where a runtime may be on this machine, best place first. */

import { delimiter, join } from 'node:path';
import { cachePath } from '../../base/cache-folder.js';
import { NATIVE_FOLDER } from '../../native/addon.js';
import { activeEnvironment, pythonImportPath, sitePackagesOf } from './python-packages.js';
import type { RuntimeDescriptor, RuntimeInstallation } from './runtime.js';

export const MULTIARCH = process.arch === 'arm64' ? 'aarch64-linux-gnu' : 'x86_64-linux-gnu';

async function* places({ name }: RuntimeDescriptor): AsyncGenerator<string> {
  const environment = activeEnvironment();
  if (environment) yield environment;
  yield cachePath('runtimes', name);
  yield* [join(NATIVE_FOLDER, name), NATIVE_FOLDER];
  yield* await pythonImportPath();
  yield* process.env.LD_LIBRARY_PATH?.split(delimiter).filter(Boolean) ?? [];
  yield* [
    '/usr/local',
    '/usr',
    `/usr/lib/${MULTIARCH}`,
    '/opt/homebrew',
    `/opt/${name}`,
    '/opt/libtorch',
    '/usr/local/tensorrt',
    `/opt/tritonserver/backends/${name}`,
  ];
}

/** Looks for a runtime at one place, as `RuntimeDescriptor.find` does. The place may also be a Python environment. */
export async function findAt(runtime: RuntimeDescriptor, place: string): Promise<RuntimeInstallation | undefined> {
  for (const folder of [...(await sitePackagesOf(place)), place]) {
    const installation = await runtime.find(folder);
    if (installation) return installation;
  }
  return undefined;
}

/**
 * Yields a runtime's installations, best first. It searches lazily, so that a usual start runs no Python. With
 * `preferCuda`, builds without CUDA come last.
 */
export async function* locate(runtime: RuntimeDescriptor, preferCuda: boolean): AsyncGenerator<RuntimeInstallation> {
  const seen = new Set<string>();
  const postponed: RuntimeInstallation[] = [];
  for await (const place of places(runtime)) {
    // A place that cannot be read, such as a home folder that is not ours, simply has no runtime.
    const installation = await findAt(runtime, place).catch(() => undefined);
    if (!installation || seen.has(installation.library)) continue;
    seen.add(installation.library);
    if (preferCuda && !installation.hasCuda) postponed.push(installation);
    else yield installation;
  }
  yield* postponed;
}
