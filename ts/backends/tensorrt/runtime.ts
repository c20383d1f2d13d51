import { realpath } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { kindOf, list } from '../../base/files.js';
import type { Logger } from '../../base/logger.js';
import type { Engine } from '../../native/engine.js';
import { runtimeTitle } from '../../options/backend-table.js';
import { buildBridge } from '../discovery/bridge.js';
import type { LoadedRuntimeInfo, RuntimeDescriptor } from '../discovery/runtime.js';
import type { TensorRtInstallation } from './headers.js';
import { findHeaders } from './headers.js';

/** TensorRT's libraries, in order of preference. The lean one runs only version-compatible plans, and builds none. */
const LIBRARIES = [/^libnvinfer\.so\.\d/, /^libtensorrt_rtx\.so\.\d/, /^libnvinfer_lean\.so\.\d/];
const FOLDERS = ['.', 'lib', 'tensorrt_libs', 'tensorrt_rtx_libs', 'tensorrt_lean_libs'];

export const tensorrt: RuntimeDescriptor = {
  name: 'tensorrt',
  title: runtimeTitle('tensorrt'),
  gpuPackage: 'tensorrt',

  async find(place) {
    if ((await kindOf(place)) === 'file') return { library: await realpath(place), hasCuda: true };
    for (const pattern of LIBRARIES) {
      for (const folder of FOLDERS) {
        const library = await findIn(join(place, folder), pattern);
        if (library) return { library: await realpath(library), hasCuda: true };
      }
    }
    return undefined;
  },

  async load(engine, { library }, logger) {
    const found = await identify(engine, library);
    const plugins = await findCompanion(found, 'libnvinfer_plugin');
    await engine.runtimes.loadTensorRt(await buildTensorRtBridge(found, logger), found.isRtx ? undefined : plugins);
    return { version: found.version, hasCuda: true };
  },

  version: async (engine, { library }) => (await identify(engine, library)).version,
};

async function findIn(folder: string, pattern: RegExp): Promise<string | undefined> {
  const name = (await list(folder))
    .filter((file) => pattern.test(file))
    .sort((a, b) => a.localeCompare(b, 'en', { numeric: true }))
    .at(-1);
  return name && join(folder, name);
}

export function describeTensorRt({
  library,
  version,
}: Pick<LoadedRuntimeInfo, 'library' | 'version'>): TensorRtInstallation {
  const isRtx = basename(library).includes('_rtx');
  const name = `TensorRT ${isRtx ? 'for RTX ' : ''}${version}`;
  return { name, version, library, isRtx, lowersPrecision: !isRtx && version.startsWith('10.') };
}

/** Reads a TensorRT library's version from the library itself, and refuses one that is too old. */
export async function identify(engine: Engine, library: string): Promise<TensorRtInstallation> {
  const parts = await engine.runtimes.tensorRtVersion(library);
  const found = describeTensorRt({ library, version: parts.join('.') });
  if (!found.isRtx && (parts[0] ?? 0) < 10) throw new Error(`it is ${found.name}, and Nereid needs 10 or later`);
  return found;
}

/** Finds a library beside TensorRT's own with the same major version, since a folder may hold several releases. */
function findCompanion({ library, version }: TensorRtInstallation, name: string): Promise<string | undefined> {
  return findIn(dirname(library), new RegExp(`^${name}\\.so\\.${Number.parseInt(version, 10)}\\b`));
}

export function findParser(found: TensorRtInstallation): Promise<string | undefined> {
  if (basename(found.library).includes('_lean')) return Promise.resolve(undefined);
  return findCompanion(found, found.isRtx ? 'libtensorrt_onnxparser_rtx' : 'libnvonnxparser');
}

export async function buildTensorRtBridge(found: TensorRtInstallation, logger: Logger): Promise<string> {
  const { library } = found;
  const { folders, files: headers, hasParser } = await findHeaders(found);
  const flags = [
    ...folders.map((folder) => `-I${folder}`),
    `-DNEREID_HAS_PARSER=${Number(hasParser)}`,
    library,
    ...['-Xlinker', '-rpath', '-Xlinker', dirname(library)],
    '-ldl',
  ];
  return buildBridge({ name: 'tensorrt', sources: 'crates/backend-tensorrt/bridge', library, headers, flags }, logger);
}
