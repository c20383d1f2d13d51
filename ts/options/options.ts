/** The options of `createServer`, checked and given their defaults once. */

import { fileURLToPath } from 'node:url';
import { invalid } from '../base/errors.js';
import { LOG_DEFAULTS, type Logger, SILENT, SwitchedLogger } from '../base/logger.js';
import {
  BOOLEAN,
  checkOptions,
  fields,
  given,
  integer,
  isRecord,
  listOf,
  NUMBER,
  oneOf,
  type Rule,
  recordOf,
  STRING,
} from '../base/rules.js';
import { HOSTS_RULE } from './hosts.js';
import { API_KEYS_RULE, type ApiKeys } from './keys.js';
import { LIMIT_DEFAULTS, LIMIT_RULES, type Limits } from './limits.js';
import { METRICS_DEFAULTS, METRICS_RULE, type MetricsOptions } from './metrics.js';
import { ORIGINS_RULE } from './origins.js';
import { RESTRICTIONS_RULE, type Restriction } from './restrictions.js';
import { PATH_NAMES } from './runtime-names.js';
import { TRACE_RULE, type TraceOptions } from './trace.js';

export const CONTROL_MODES = ['none', 'explicit', 'poll', 'lazy'] as const;

export interface ServerOptions extends Partial<Limits> {
  /**
   * Folders, or `s3://`, `gs://` and `as://` URLs.
   * By default `/opt/tritonserver/models` if that exists, and else `./model_repository`.
   */
  modelRepository?: string | URL | readonly (string | URL)[];
  /**
   * `none`, the default, loads at start. `explicit` lets clients load and unload, `poll` follows the repositories, and
   * `lazy` is `explicit` that also loads a model on its first request. `load` and `unload` work in every mode.
   */
  modelControlMode?: (typeof CONTROL_MODES)[number];
  /** Those to load at start, or `*` for all. By default all, but none in `explicit` and `lazy` modes. */
  models?: readonly string[];
  /** 15 by default. */
  repositoryPollSecs?: number;
  /** What the models of `lazy` mode may take. By default half the GPUs' memory, or else half the host's. */
  modelMemoryByteSize?: number;
  /** Prefer each model's `configs/NAME.pbtxt`. */
  modelConfigName?: string;
  /** Fill in configs from the model files. True by default. */
  autoCompleteConfig?: boolean;
  /** Fail if any model does. By default so, unless all that is wrong is a missing runtime and other models serve. */
  exitOnError?: boolean;
  /** Be unready while any model is unavailable. By default so, unless all that is wrong is a missing runtime. */
  strictReadiness?: boolean;
  /** Be ready exactly while these models serve, whatever the others do. It replaces `strictReadiness`. */
  readyModels?: readonly string[];
  /** How many models load at once. 4 by default. */
  modelLoadThreadCount?: number;
  /** Default parameters by backend, or under `*` for all. */
  backendConfig?: Readonly<Record<string, Readonly<Record<string, string>>>>;
  /** Where a runtime is, instead of searching for it. */
  runtimePaths?: {
    onnxruntime?: string;
    pytorch?: string;
    tensorrt?: string;
    openvino?: string;
    tensorflow?: string;
    python?: string;
  };
  /** The server's name in its metadata. `triton` by default, which some clients check. */
  id?: string;
  /** For the models whose configs enable it. By default there is no cache. */
  responseCacheByteSize?: number;
  /** Makes instances hold the resources that their configs name while they run. */
  rateLimit?: boolean;
  /** Without a `gpu`, a count holds on the host and on each GPU. By default, the most that any instance needs. */
  rateLimitResources?: readonly { name: string; count: number; gpu?: number }[];
  /** Lets clients register shared memory. */
  allowClientShm?: boolean;
  /**
   * Names that the `Host` header may have besides `localhost` and IP addresses, such as a proxy's `models.example.com`,
   * or `*` for any. By default a port on loopback takes no other name, and other ports and `handler` take any.
   */
  allowHosts?: readonly string[];
  /** Web pages that may call the server, such as `https://app.example.com`, or `*` for any. */
  allowOrigins?: readonly string[];
  /** Lets callers with no key upload models and change log and trace settings beyond loopback too. False by default. */
  allowRemoteControl?: boolean;
  /** A WebSocket that is silent for two such periods is closed. 30 by default. */
  websocketPingSecs?: number;
  /** What callers over a network must send. By default nothing. */
  apiKeys?: ApiKeys;
  httpRestrictedApi?: readonly Restriction[];
  grpcRestrictedProtocol?: readonly Restriction[];
  metrics?: MetricsOptions;
  trace?: TraceOptions;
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
  ...LIMIT_DEFAULTS,
  modelControlMode: 'none' as NonNullable<ServerOptions['modelControlMode']>,
  repositoryPollSecs: 15,
  autoCompleteConfig: true,
  modelLoadThreadCount: 4,
  backendConfig: {} as NonNullable<ServerOptions['backendConfig']>,
  runtimePaths: {} as NonNullable<ServerOptions['runtimePaths']>,
  id: 'triton',
  responseCacheByteSize: 0,
  rateLimit: false,
  rateLimitResources: [] as NonNullable<ServerOptions['rateLimitResources']>,
  allowClientShm: false,
  allowHosts: [] as readonly string[],
  allowOrigins: [] as readonly string[],
  allowRemoteControl: false,
  websocketPingSecs: 30,
  apiKeys: {} as ApiKeys,
  httpRestrictedApi: [] as readonly Restriction[],
  grpcRestrictedProtocol: [] as readonly Restriction[],
  trace: {} as TraceOptions,
  pinnedMemoryPoolByteSize: 256 * MIB,
  cudaMemoryPoolByteSize: {} as Readonly<Record<number, number>>,
  minSupportedComputeCapability: 6,
};

export const DEFAULT_DEVICE_POOL_BYTES = 64 * MIB;

export type Settings = typeof DEFAULTS &
  Pick<
    ServerOptions,
    'models' | 'modelConfigName' | 'exitOnError' | 'strictReadiness' | 'readyModels' | 'modelMemoryByteSize'
  > & {
    modelRepository: string[];
    metrics: Required<MetricsOptions>;
    logger: SwitchedLogger;
  };

const SECONDS: Rule = [
  'from 0.001 to 1000000 seconds',
  (value) => typeof value === 'number' && value >= 0.001 && value <= 1e6,
];
const COUNT = integer(0, 2 ** 32 - 1);

const isPath = (value: unknown) => typeof value === 'string' || value instanceof URL;

const RULES: Record<keyof ServerOptions, Rule> = {
  ...LIMIT_RULES,
  modelRepository: ['one or more paths', (value) => [value].flat().length > 0 && [value].flat().every(isPath)],
  modelControlMode: oneOf(...CONTROL_MODES),
  models: listOf('a list of names', STRING),
  repositoryPollSecs: SECONDS,
  modelMemoryByteSize: integer(1),
  modelConfigName: ["a name with no '/'", (value) => typeof value === 'string' && !/[/\0]/.test(value)],
  autoCompleteConfig: BOOLEAN,
  exitOnError: BOOLEAN,
  strictReadiness: BOOLEAN,
  readyModels: listOf('a list of names', STRING),
  modelLoadThreadCount: integer(1, 1024),
  backendConfig: recordOf('strings by key, by backend', /./, recordOf('', /./, STRING)),
  runtimePaths: recordOf(`paths for ${PATH_NAMES.join(', ')}`, new RegExp(`^(${PATH_NAMES.join('|')})$`), STRING),
  id: STRING,
  responseCacheByteSize: integer(0),
  rateLimit: BOOLEAN,
  rateLimitResources: listOf(
    'a list',
    fields('a resource', { name: STRING, count: COUNT, gpu: COUNT }, ['name', 'count']),
  ),
  allowClientShm: BOOLEAN,
  allowHosts: HOSTS_RULE,
  allowOrigins: ORIGINS_RULE,
  allowRemoteControl: BOOLEAN,
  websocketPingSecs: SECONDS,
  apiKeys: API_KEYS_RULE,
  httpRestrictedApi: RESTRICTIONS_RULE,
  grpcRestrictedProtocol: RESTRICTIONS_RULE,
  metrics: METRICS_RULE,
  trace: TRACE_RULE,
  pinnedMemoryPoolByteSize: integer(0),
  cudaMemoryPoolByteSize: recordOf('sizes by GPU ordinal', /^\d{1,4}$/, integer(0)),
  minSupportedComputeCapability: NUMBER,
  logger: [
    'an object with debug, info, warn and error',
    (value) => isRecord(value) && Object.keys(SILENT).every((level) => typeof value[level] === 'function'),
  ],
};

function fromUrl(url: URL): string {
  return url.protocol === 'file:' ? fileURLToPath(url) : decodeURI(url.href);
}

export function resolveOptions(options: ServerOptions): Settings {
  checkOptions(options, RULES, 'the options of createServer');
  const { modelRepository = [], modelControlMode: mode, logger = SILENT } = options;
  const { models = mode === 'explicit' || mode === 'lazy' ? [] : ['*'] } = options;
  if (options.modelMemoryByteSize !== undefined && mode !== 'lazy')
    throw invalid('a budget for the models (--model-memory-byte-size) needs the model control mode lazy');
  return {
    ...DEFAULTS,
    ...given(options),
    modelRepository: [modelRepository].flat().map((path) => (path instanceof URL ? fromUrl(path) : path)),
    models: models.includes('*') ? undefined : models,
    metrics: { ...METRICS_DEFAULTS, ...given(options.metrics) },
    // A logger of the owner's has levels of its own, so it gets every message.
    logger: logger instanceof SwitchedLogger ? logger : new SwitchedLogger(logger, { ...LOG_DEFAULTS, verbose: 1 }),
  };
}
