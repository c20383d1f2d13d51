/** The options of `createServer`. A new one is a member of `ServerOptions` and an entry of `SERVER_OPTIONS`. */

import { fileURLToPath } from 'node:url';
import { invalid } from '../base/errors.js';
import { LevelFilteredLogger, LOG_DEFAULTS, type Logger, SILENT } from '../base/logger.js';
import {
  BOOLEAN,
  checkOptions,
  fields,
  given,
  integer,
  isRecord,
  listOf,
  NUMBER,
  recordOf,
  STRING,
  type ValidationRule,
} from '../base/rules.js';
import { count, form, SWITCH, text } from './arguments.js';
import type { RuntimeName } from './backend-table.js';
import { HOSTS_RULE } from './hosts.js';
import { API_KEYS_RULE, type ApiKeys } from './keys.js';
import { LIMIT_OPTIONS, type Limits } from './limits.js';
import { METRICS_CONFIG_KEYS, METRICS_DEFAULTS, METRICS_OPTIONS, type MetricsOptions } from './metrics.js';
import { ORIGINS_RULE } from './origins.js';
import { API_GROUPS, RESTRICTIONS_OPTION, type Restriction } from './restrictions.js';
import { PATH_NAMES } from './runtime-names.js';
import {
  BOOLEAN_OPTION,
  choiceOption,
  commaListOption,
  configFlag,
  integerOption,
  merging,
  repeated,
  single,
  stringOption,
} from './syntax.js';
import { type DefaultedOptions, defaultsOf, nested, type OptionTable, rulesOf } from './table.js';
import { TRACE_ALIASES, TRACE_CONFIG_KEYS, TRACE_OPTIONS, type TraceOptions } from './trace.js';
import {
  CACHE_CONFIG,
  COMPUTE_CAPABILITY,
  RATE_LIMIT_MODE,
  RATE_LIMIT_RESOURCE,
  withBackendSetting,
} from './triton-syntax.js';

export const CONTROL_MODES = ['none', 'explicit', 'poll', 'lazy'] as const;

/** The options of `createServer`. */
export interface ServerOptions extends Partial<Limits> {
  /**
   * Where the models are: folders, or `s3://`, `gs://` and `as://` URLs.
   * By default `/opt/tritonserver/models` if that exists, and else `./model_repository`.
   */
  modelRepository?: string | URL | readonly (string | URL)[];
  /**
   * `none`, the default, loads at start. `explicit` lets clients load and unload, `poll` follows the repositories, and
   * `lazy` is `explicit` that also loads a model on its first request. `load` and `unload` work in every mode.
   */
  modelControlMode?: (typeof CONTROL_MODES)[number];
  /** The models to load at start, or `*` for all. By default all, but none in `explicit` and `lazy` modes. */
  models?: readonly string[];
  /** How often `poll` mode looks for changes in the repositories. 15 by default. */
  repositoryPollSecs?: number;
  /** The memory that models may take in `lazy` mode. By default half the GPUs' memory, or else half the host's. */
  modelMemoryByteSize?: number;
  /** With a name, each model that has a `configs/NAME.pbtxt` uses that instead of its `config.pbtxt`. */
  modelConfigName?: string;
  /** Fill in configs from the model files. True by default. */
  autoCompleteConfig?: boolean;
  /** Fail to start if any model fails to load. True by default, unless only a runtime is missing and other models serve. */
  exitOnError?: boolean;
  /** Report not ready while any model is unavailable. True by default, unless only a runtime is missing. */
  strictReadiness?: boolean;
  /** Be ready exactly while these models serve, whatever the others do. It replaces `strictReadiness`. */
  readyModels?: readonly string[];
  /** How many models load at once. 4 by default. */
  modelLoadThreadCount?: number;
  /** Default model parameters by backend name, or under `*` for all backends. */
  backendConfig?: Readonly<Record<string, Readonly<Record<string, string>>>>;
  /** Each runtime's library, folder or Python environment. A runtime that is not named here is searched for. */
  runtimePaths?: Partial<Record<RuntimeName | 'python', string>>;
  /** The folder of backends that are written in Python, each a `NAME/model.py`. `/opt/tritonserver/backends` by default. */
  backendDirectory?: string;
  /** The server's name in its metadata. `triton` by default, which some clients check. */
  id?: string;
  /** The size of the response cache, which serves the models whose configs enable it. By default there is no cache. */
  responseCacheByteSize?: number;
  /** Turns on the rate limiter: an instance runs only while it holds the resources that its config names. */
  rateLimit?: boolean;
  /**
   * How much of each resource the rate limiter has. Without a `gpu`, a count applies to the host and to each GPU.
   * By default, the most that any instance needs.
   */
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
  /** Serves the console at `/console/`, and the status routes that it reads. True by default. */
  allowConsole?: boolean;
  /** How often WebSockets are pinged. One that is silent for two such periods is closed. 30 by default. */
  websocketPingSecs?: number;
  /** The API keys that callers over a network must send. By default none is needed. */
  apiKeys?: ApiKeys;
  /** Groups of HTTP APIs that need a secret header, as with Triton's `--http-restricted-api`. */
  httpRestrictedApi?: readonly Restriction[];
  /** Groups of gRPC APIs that need a secret in the metadata key `triton-grpc-protocol-HEADER`. */
  grpcRestrictedProtocol?: readonly Restriction[];
  /** A regular expression. The HTTP headers whose names match it reach the model as request parameters. */
  httpHeaderForwardPattern?: string;
  /** The same for gRPC's metadata. */
  grpcHeaderForwardPattern?: string;
  /** Which of Triton's metrics are reported. */
  metrics?: MetricsOptions;
  /** Which requests are traced, and where the traces go. By default none is. */
  trace?: TraceOptions;
  /** The page-locked host memory for copies to and from GPUs. 256 MiB by default. */
  pinnedMemoryPoolByteSize?: number;
  /** The device memory for inputs, by GPU ordinal. 64 MiB each by default. */
  cudaMemoryPoolByteSize?: Readonly<Record<number, number>>;
  /** GPUs with a lower CUDA compute capability are not used. 6.0 by default. */
  minSupportedComputeCapability?: number;
  /** Logs one line for each request, at the level `info`. False by default. */
  logRequests?: boolean;
  /** Receives the server's log, as `console` can. Without one, nothing is printed. */
  logger?: Logger;
}

const MIB = 2 ** 20;

export const DEFAULT_DEVICE_POOL_BYTES = 64 * MIB;

/** Where models are looked for when no repository is named. The first of these folders that exists is used. */
export const DEFAULT_REPOSITORIES = ['/opt/tritonserver/models', 'model_repository'];

const SECONDS: ValidationRule = [
  'from 0.001 to 1000000 seconds',
  (value) => typeof value === 'number' && value >= 0.001 && value <= 1e6,
];
const COUNT = integer(0, 2 ** 32 - 1);
const MODEL_NAMES = { rule: listOf('a list of names', STRING), syntax: repeated(text('NAME')) };
const BYTE_SIZE = integerOption('BYTES');
const RUNTIME_CHOICES = PATH_NAMES.join('|');

const isPath = (value: unknown) => typeof value === 'string' || value instanceof URL;

/** The table of `ServerOptions`. Within a section, `--help` lists the flags in this order. */
export const SERVER_OPTIONS = {
  ...LIMIT_OPTIONS,
  modelRepository: {
    rule: ['one or more paths', (value) => [value].flat().length > 0 && [value].flat().every(isPath)],
    syntax: repeated(text('PATH')),
    section: 'Models',
    fromTriton: true,
    aliases: { 'model-store': repeated(text('PATH')) },
    help: 'A folder of models, or an s3://, gs:// or as:// URL; may be repeated.',
    defaultHelp: DEFAULT_REPOSITORIES.join(' if it exists, else ./'),
  },
  modelControlMode: {
    ...choiceOption(CONTROL_MODES),
    default: 'none',
    section: 'Model control',
    fromTriton: true,
    help: 'explicit lets clients load and unload, poll follows the repository, lazy loads on the first request.',
  },
  models: {
    ...MODEL_NAMES,
    section: 'Model control',
    flag: 'load-model',
    fromTriton: true,
    help: 'A model to load at start in explicit or lazy mode, or * for all; may be repeated.',
  },
  repositoryPollSecs: {
    rule: SECONDS,
    // As in Triton, the flag also takes 0, which turns polling off.
    syntax: single(count('SECONDS', 0, 1e6)),
    default: 15,
    section: 'Model control',
    fromTriton: true,
    help: 'How often poll mode looks for changes.',
  },
  modelMemoryByteSize: {
    ...integerOption('BYTES', 1),
    section: 'Model control',
    help: "What lazy mode's models may take.",
    defaultHelp: "half the GPUs' memory, or else half the host's",
  },
  modelConfigName: {
    rule: ["a name with no '/'", (value) => typeof value === 'string' && !/[/\0]/.test(value)],
    syntax: single(text('NAME')),
    section: 'Models',
    fromTriton: true,
    help: "Use each model's configs/NAME.pbtxt where it has one.",
  },
  autoCompleteConfig: {
    rule: BOOLEAN,
    syntax: merging(SWITCH, () => false),
    default: true,
    section: 'Models',
    flag: 'disable-auto-complete-config',
    fromTriton: true,
    help: 'Require whole configs instead of reading the model files.',
    defaultHelp: '',
  },
  exitOnError: {
    ...BOOLEAN_OPTION,
    section: 'Models',
    fromTriton: true,
    help: 'Exit if a model fails to load.',
    defaultHelp: 'true, except for a missing runtime.',
  },
  strictReadiness: {
    ...BOOLEAN_OPTION,
    section: 'Models',
    fromTriton: true,
    help: 'Be unready if a model failed.',
    defaultHelp: 'true, except for a missing runtime.',
  },
  readyModels: {
    ...MODEL_NAMES,
    section: 'Models',
    flag: 'ready-model',
    help: 'Be ready exactly while this model serves, whatever others do; may be repeated.',
  },
  modelLoadThreadCount: {
    ...integerOption('N', 1, 1024),
    default: 4,
    section: 'Models',
    fromTriton: true,
    help: 'Models that load at once.',
  },
  backendConfig: {
    rule: recordOf('strings by key, by backend', /./, recordOf('', /./, STRING)),
    syntax: merging(form('[BACKEND,]KEY=VALUE', /^(?:([^,=]+),)?([^=]+)=(.*)$/), withBackendSetting),
    default: {},
    section: 'Models',
    fromTriton: true,
    help: 'A default for a model parameter, or default-max-batch-size; may be repeated.',
  },
  runtimePaths: {
    rule: recordOf(`paths for ${PATH_NAMES.join(', ')}`, new RegExp(`^(${RUNTIME_CHOICES})$`), STRING),
    syntax: merging(
      form(`${RUNTIME_CHOICES}=PATH`, new RegExp(`^(${RUNTIME_CHOICES})=(.+)$`)),
      (paths, [name = '', path]) => ({ ...paths, [name]: path }),
    ),
    default: {},
    section: 'Models',
    flag: 'runtime-path',
    help: "A runtime's library, folder or Python environment, instead of searching; may be repeated.",
  },
  backendDirectory: {
    ...stringOption('PATH'),
    default: '/opt/tritonserver/backends',
    section: 'Models',
    fromTriton: true,
    help: 'Where backends that are written in Python are, each as NAME/model.py.',
  },
  id: {
    ...stringOption('NAME'),
    default: 'triton',
    section: 'Server',
    fromTriton: true,
    help: "The server's name in its metadata.",
  },
  responseCacheByteSize: {
    rule: BYTE_SIZE.rule,
    syntax: CACHE_CONFIG,
    default: 0,
    section: 'Cache and rate limiter',
    flag: 'cache-config',
    fromTriton: true,
    aliases: { 'response-cache-byte-size': BYTE_SIZE.syntax },
    help: 'A response cache, for the models that enable it.',
    defaultHelp: '',
  },
  rateLimit: {
    rule: BOOLEAN,
    syntax: single(RATE_LIMIT_MODE),
    default: false,
    section: 'Cache and rate limiter',
    fromTriton: true,
    help: 'Make instances hold the resources that their configs name.',
    defaultHelp: 'off',
  },
  rateLimitResources: {
    rule: listOf('a list', fields('a resource', { name: STRING, count: COUNT, gpu: COUNT }, ['name', 'count'])),
    syntax: repeated(RATE_LIMIT_RESOURCE),
    default: [],
    section: 'Cache and rate limiter',
    flag: 'rate-limit-resource',
    fromTriton: true,
    help: 'How much of a resource there is; may be repeated.',
    defaultHelp: 'the most that any instance needs',
  },
  allowClientShm: {
    ...BOOLEAN_OPTION,
    default: false,
    section: 'Server',
    fromTriton: true,
    help: 'Let clients register shared memory.',
  },
  allowHosts: {
    ...commaListOption('NAME', HOSTS_RULE),
    default: [],
    section: 'Server',
    flag: 'allow-host',
    help: "A name to answer to besides localhost and IP addresses, such as a proxy's, or *; may be repeated.",
    defaultHelp: 'none on loopback, else any',
  },
  allowOrigins: {
    ...commaListOption('ORIGIN', ORIGINS_RULE),
    default: [],
    section: 'HTTP and WebSocket',
    flag: 'allow-origin',
    help: 'A web page that may call the server, such as https://app.example.com, or *; may be repeated.',
  },
  allowRemoteControl: {
    ...BOOLEAN_OPTION,
    default: false,
    section: 'Server',
    help: 'Beyond loopback too, let callers with no key upload models and change log and trace settings.',
  },
  allowConsole: {
    ...BOOLEAN_OPTION,
    default: true,
    section: 'HTTP and WebSocket',
    help: 'Serve the console at /console/, and the routes that it and `nereid status` read.',
  },
  websocketPingSecs: {
    rule: SECONDS,
    syntax: single(count('SECONDS', 1, 1e6)),
    default: 30,
    section: 'HTTP and WebSocket',
    help: 'A peer that is silent for two such periods is dropped.',
  },
  // The command reads keys from files and variables, in cli/flags/access.ts.
  apiKeys: { rule: API_KEYS_RULE, default: {} },
  httpRestrictedApi: {
    ...RESTRICTIONS_OPTION,
    default: [],
    section: 'HTTP and WebSocket',
    fromTriton: true,
    help: `Refuse these APIs without that header; may be repeated. They are ${API_GROUPS.join(',')}`,
  },
  grpcRestrictedProtocol: {
    ...RESTRICTIONS_OPTION,
    default: [],
    section: 'gRPC',
    fromTriton: true,
    help: 'As for HTTP. The metadata key is triton-grpc-protocol-HEADER.',
  },
  httpHeaderForwardPattern: {
    ...stringOption('REGEX'),
    section: 'HTTP and WebSocket',
    fromTriton: true,
    help: 'Give models the headers whose names match, as request parameters.',
  },
  grpcHeaderForwardPattern: {
    ...stringOption('REGEX'),
    section: 'gRPC',
    fromTriton: true,
    help: 'Give models the metadata whose keys match, as request parameters.',
  },
  metrics: {
    ...nested('the metrics options', METRICS_OPTIONS),
    syntax: configFlag(METRICS_CONFIG_KEYS),
    section: 'Metrics and traces',
    flag: 'metrics-config',
    fromTriton: true,
    help: `One of ${Object.keys(METRICS_CONFIG_KEYS).join(', ')}; may be repeated.`,
  },
  trace: {
    ...nested('the trace options', TRACE_OPTIONS),
    syntax: configFlag(TRACE_CONFIG_KEYS, '[MODE,]KEY=VALUE'),
    default: {},
    section: 'Metrics and traces',
    flag: 'trace-config',
    fromTriton: true,
    aliases: TRACE_ALIASES,
    help: 'level=TIMESTAMPS with triton,file=PATH, or with mode=opentelemetry and opentelemetry,url=URL; also rate and count.',
  },
  pinnedMemoryPoolByteSize: {
    ...BYTE_SIZE,
    default: 256 * MIB,
    section: 'GPUs',
    fromTriton: true,
    help: 'Host memory pinned for copies.',
  },
  cudaMemoryPoolByteSize: {
    rule: recordOf('sizes by GPU ordinal', /^\d{1,4}$/, integer(0)),
    syntax: merging(form('GPU:BYTES', /^(\d{1,4}):(\d{1,15})$/), (sizes, [gpu, bytes]) => ({
      ...sizes,
      [Number(gpu)]: Number(bytes),
    })),
    default: {},
    section: 'GPUs',
    fromTriton: true,
    help: "One GPU's memory for inputs; may be repeated.",
    defaultHelp: `${DEFAULT_DEVICE_POOL_BYTES} each`,
  },
  minSupportedComputeCapability: {
    rule: NUMBER,
    syntax: single(COMPUTE_CAPABILITY),
    default: 6,
    section: 'GPUs',
    fromTriton: true,
    help: 'Older GPUs are not used.',
    defaultHelp: '6.0',
  },
  logRequests: {
    ...BOOLEAN_OPTION,
    default: false,
    section: 'Logging',
    help: 'Log one line for each request. POST /v2/logging switches it while the server runs.',
  },
  logger: {
    rule: [
      'an object with debug, info, warn and error',
      (value) => isRecord(value) && Object.keys(SILENT).every((level) => typeof value[level] === 'function'),
    ],
  },
} satisfies OptionTable<ServerOptions>;

type DefaultedServerOptions = DefaultedOptions<ServerOptions, typeof SERVER_OPTIONS>;

const DEFAULTS = defaultsOf<DefaultedServerOptions>(SERVER_OPTIONS);
const RULES = rulesOf(SERVER_OPTIONS);

/** The options of `createServer` once they are validated and have their defaults. */
export type ResolvedServerOptions = DefaultedServerOptions &
  Omit<ServerOptions, keyof DefaultedServerOptions | 'modelRepository' | 'metrics' | 'logger'> & {
    modelRepository: string[];
    metrics: Required<MetricsOptions>;
    logger: LevelFilteredLogger;
  };

function fromUrl(url: URL): string {
  return url.protocol === 'file:' ? fileURLToPath(url) : decodeURI(url.href);
}

/** Validates the options and fills in their defaults. */
export function resolveOptions(options: ServerOptions): ResolvedServerOptions {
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
    // The host program's logger has levels of its own, so it gets every message.
    logger:
      logger instanceof LevelFilteredLogger ? logger : new LevelFilteredLogger(logger, { ...LOG_DEFAULTS, verbose: 1 }),
  };
}
