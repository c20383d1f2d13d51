/** The options of `createServer`, checked and given their defaults once. */

import { fileURLToPath } from 'node:url';
import { type Logger, SILENT } from './logger.js';
import { BOOLEAN, checkOptions, integer, isRecord, NUMBER, type Rule, recordOf, STRING } from './rules.js';
import { RUNTIME_NAMES } from './runtimes/runtime.js';

export interface ServerOptions {
  /** By default `/opt/tritonserver/models` if that exists, and else `./model_repository`. */
  modelRepository?: string | URL | readonly (string | URL)[];
  /** Load only these. */
  models?: readonly string[];
  /** Prefer each model's `configs/NAME.pbtxt`. */
  modelConfigName?: string;
  /** Fill in configs from the model files. True by default. */
  autoCompleteConfig?: boolean;
  /** Fail if any model does. By default so, unless all that is wrong is a missing runtime and other models serve. */
  exitOnError?: boolean;
  /** Be unready while any model is unavailable. By default so, unless all that is wrong is a missing runtime. */
  strictReadiness?: boolean;
  /** How many models load at once. 4 by default. */
  modelLoadThreadCount?: number;
  /** Default parameters by backend, or under `*` for all. */
  backendConfig?: Readonly<Record<string, Readonly<Record<string, string>>>>;
  /** Where a runtime is, instead of searching for it. */
  runtimePaths?: { onnxruntime?: string; pytorch?: string; tensorrt?: string };
  /** The server's name in its metadata. `triton` by default, which some clients check. */
  id?: string;
  /** The largest HTTP body, before and after decompression. 64 MiB by default. */
  httpMaxInputSize?: number;
  /** The most bytes that may wait in one model's queue. 512 MiB by default. */
  maxQueueByteSize?: number;
  /** 256 MiB by default. */
  pinnedMemoryPoolByteSize?: number;
  /** By GPU ordinal. 64 MiB each by default. */
  cudaMemoryPoolByteSize?: Readonly<Record<number, number>>;
  /** Older GPUs are not used. 6.0 by default. */
  minSupportedComputeCapability?: number;
  /** Without one, nothing is printed. */
  logger?: Logger;
}

const MIB = 2 ** 20;

export const DEFAULTS = {
  autoCompleteConfig: true,
  modelLoadThreadCount: 4,
  backendConfig: {} as NonNullable<ServerOptions['backendConfig']>,
  runtimePaths: {} as NonNullable<ServerOptions['runtimePaths']>,
  id: 'triton',
  httpMaxInputSize: 64 * MIB,
  maxQueueByteSize: 512 * MIB,
  pinnedMemoryPoolByteSize: 256 * MIB,
  cudaMemoryPoolByteSize: {} as Readonly<Record<number, number>>,
  minSupportedComputeCapability: 6,
  logger: SILENT,
};

export const DEFAULT_DEVICE_POOL_BYTES = 64 * MIB;

export type Settings = typeof DEFAULTS &
  Pick<ServerOptions, 'models' | 'modelConfigName' | 'exitOnError' | 'strictReadiness'> & { modelRepository: string[] };

const isPath = (value: unknown) => typeof value === 'string' || value instanceof URL;

const RULES: Record<keyof ServerOptions, Rule> = {
  modelRepository: ['one or more paths', (value) => [value].flat().length > 0 && [value].flat().every(isPath)],
  models: ['a list of names', (value) => Array.isArray(value) && value.every(STRING[1])],
  modelConfigName: STRING,
  autoCompleteConfig: BOOLEAN,
  exitOnError: BOOLEAN,
  strictReadiness: BOOLEAN,
  modelLoadThreadCount: integer(1, 1024),
  backendConfig: recordOf('strings by key, by backend', /./, recordOf('', /./, STRING)),
  runtimePaths: recordOf(`paths for ${RUNTIME_NAMES.join(', ')}`, new RegExp(`^(${RUNTIME_NAMES.join('|')})$`), STRING),
  id: STRING,
  httpMaxInputSize: integer(1),
  maxQueueByteSize: integer(0),
  pinnedMemoryPoolByteSize: integer(0),
  cudaMemoryPoolByteSize: recordOf('sizes by GPU ordinal', /^\d{1,4}$/, integer(0)),
  minSupportedComputeCapability: NUMBER,
  logger: [
    'an object with debug, info, warn and error',
    (value) => isRecord(value) && Object.keys(SILENT).every((level) => typeof value[level] === 'function'),
  ],
};

export function resolveOptions(options: ServerOptions): Settings {
  checkOptions(options, RULES, 'the options of createServer');
  const given = Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
  const paths = [options.modelRepository ?? []].flat();
  return {
    ...DEFAULTS,
    ...given,
    modelRepository: paths.map((path) => (path instanceof URL ? fileURLToPath(path) : path)),
  };
}
