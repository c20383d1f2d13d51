/** tritonserver's flags, and ours, as the options of the library. */

import { parseBoolean } from '../config/parameters.js';
import { invalid } from '../errors.js';
import { DEFAULT_DEVICE_POOL_BYTES, DEFAULTS, type ServerOptions } from '../options.js';
import { DEFAULT_REPOSITORIES } from '../repository/scan.js';
import { RUNTIME_NAMES } from '../runtimes/runtime.js';
import { DEFAULT_CLOSE_TIMEOUT_MS, DEFAULT_HTTP } from '../server/frontend.js';
import type { ListenOptions } from '../types.js';
import {
  BOOL,
  choice,
  count,
  type Flag,
  flag,
  form,
  parseArguments,
  SWITCH,
  text,
  type ValueType,
} from './arguments.js';
import type { LogOptions } from './log.js';

export interface ServeCommand {
  server: ServerOptions;
  listen: ListenOptions;
  log: LogOptions;
  exitTimeoutMs: number;
  /** For the log, once there is one. */
  notices: string[];
}

interface State extends ServeCommand {
  controlMode: string;
  strictModelConfig?: boolean;
  ignored: Set<string>;
}

const BYTES = count('BYTES');
const VERBOSITY: ValueType<boolean> = {
  placeholder: 'LEVEL',
  wanted: 'a number, true or false',
  parse: (value) => (/^\d+$/.test(value) ? Number(value) > 0 : parseBoolean(value)),
};

function option<Key extends keyof ServerOptions>(
  name: string,
  key: Key,
  type: ValueType<ServerOptions[Key]>,
  help?: string,
): Flag<State> {
  return flag(name, type, help, ({ server }: State, value) => Object.assign(server, { [key]: value }));
}

function logOption<Key extends keyof LogOptions>(
  key: Key,
  type: ValueType<LogOptions[Key]>,
  help?: string,
): Flag<State> {
  return flag(`log-${key}`, type, help, ({ log }: State, value) => Object.assign(log, { [key]: value }));
}

function addRepository({ server }: State, path: string): void {
  server.modelRepository = [...[server.modelRepository ?? []].flat(), path];
}

export const FLAG_GROUPS: Record<string, Flag<State>[]> = {
  Models: [
    flag(
      'model-repository',
      text('PATH'),
      `A folder of models; may be repeated. Default: ${DEFAULT_REPOSITORIES.join(' if it exists, else ./')}`,
      addRepository,
    ),
    flag('model-store', text('PATH'), undefined, addRepository),
    option(
      'model-config-name',
      'modelConfigName',
      text('NAME'),
      "Use each model's configs/NAME.pbtxt where it has one.",
    ),
    flag(
      'disable-auto-complete-config',
      SWITCH,
      'Require whole configs instead of reading the model files.',
      ({ server }: State) => {
        server.autoCompleteConfig = false;
      },
    ),
    flag('strict-model-config', BOOL, undefined, (state: State, strict) =>
      Object.assign(state, { strictModelConfig: strict }),
    ),
    flag(
      'model-control-mode',
      choice('none', 'explicit', 'poll'),
      'With explicit, load only what --load-model names.',
      (state: State, mode) => {
        state.controlMode = mode;
      },
    ),
    flag(
      'load-model',
      text('NAME'),
      'A model to load in explicit mode, or * for all; may be repeated.',
      ({ server }: State, name) => {
        server.models = [...(server.models ?? []), name];
      },
    ),
    option(
      'exit-on-error',
      'exitOnError',
      BOOL,
      'Exit if a model fails to load. Default: true, except for a missing runtime.',
    ),
    option(
      'strict-readiness',
      'strictReadiness',
      BOOL,
      'Be unready if a model failed. Default: true, except for a missing runtime.',
    ),
    option(
      'model-load-thread-count',
      'modelLoadThreadCount',
      count('N', 1, 1024),
      `Models that load at once. Default: ${DEFAULTS.modelLoadThreadCount}`,
    ),
    flag(
      'backend-config',
      form('[BACKEND,]KEY=VALUE', /^(?:([^,=]+),)?([^=]+)=(.*)$/),
      'A default for a model parameter, or default-max-batch-size; may be repeated.',
      ({ server }: State, [backend = '*', key = '', value = '']) => {
        server.backendConfig = {
          ...server.backendConfig,
          [backend]: { ...server.backendConfig?.[backend], [key]: value },
        };
      },
    ),
    flag(
      'runtime-path',
      form(`${RUNTIME_NAMES.join('|')}=PATH`, new RegExp(`^(${RUNTIME_NAMES.join('|')})=(.+)$`)),
      "A runtime's library, folder or Python environment, instead of searching; may be repeated.",
      ({ server }: State, [name = '', path]) => {
        server.runtimePaths = { ...server.runtimePaths, [name]: path };
      },
    ),
  ],
  Serving: [
    flag('http-port', count('PORT', 0, 65535), `Default: ${DEFAULT_HTTP.httpPort}`, ({ listen }: State, httpPort) =>
      Object.assign(listen, { httpPort }),
    ),
    flag('http-address', text('ADDRESS'), `Default: ${DEFAULT_HTTP.httpAddress}`, ({ listen }: State, httpAddress) =>
      Object.assign(listen, { httpAddress }),
    ),
    flag('allow-http', BOOL, undefined, (_: State, allowed) => {
      if (!allowed) throw invalid('--allow-http=false leaves nothing to serve: this release has only HTTP');
    }),
    option(
      'http-max-input-size',
      'httpMaxInputSize',
      count('BYTES', 1),
      `The largest request, in any encoding. Default: ${DEFAULTS.httpMaxInputSize}`,
    ),
    option(
      'max-queue-byte-size',
      'maxQueueByteSize',
      BYTES,
      `The most that may wait in one model's queue. Default: ${DEFAULTS.maxQueueByteSize}`,
    ),
    flag(
      'exit-timeout-secs',
      count('SECONDS'),
      `How long work in flight may take after SIGTERM. Default: ${DEFAULT_CLOSE_TIMEOUT_MS / 1000}`,
      (state: State, seconds) => {
        state.exitTimeoutMs = seconds * 1000;
      },
    ),
    option('id', 'id', text('NAME'), `The server's name in its metadata. Default: ${DEFAULTS.id}`),
  ],
  GPUs: [
    option(
      'pinned-memory-pool-byte-size',
      'pinnedMemoryPoolByteSize',
      BYTES,
      `Host memory pinned for copies. Default: ${DEFAULTS.pinnedMemoryPoolByteSize}`,
    ),
    flag(
      'cuda-memory-pool-byte-size',
      form('GPU:BYTES', /^(\d{1,4}):(\d{1,15})$/),
      `One GPU's memory for inputs; may be repeated. Default: ${DEFAULT_DEVICE_POOL_BYTES} each`,
      ({ server }: State, [gpu, bytes]) => {
        server.cudaMemoryPoolByteSize = { ...server.cudaMemoryPoolByteSize, [Number(gpu)]: Number(bytes) };
      },
    ),
    option(
      'min-supported-compute-capability',
      'minSupportedComputeCapability',
      {
        placeholder: 'X.Y',
        wanted: 'a number such as 7.5',
        parse: (value) => (/^\d+(\.\d+)?$/.test(value) ? Number(value) : undefined),
      },
      `Older GPUs are not used. Default: ${DEFAULTS.minSupportedComputeCapability}.0`,
    ),
  ],
  Logging: [
    logOption('verbose', VERBOSITY, "Above 0, also log the runtimes' own messages. Default: 0"),
    logOption('info', BOOL, 'Likewise --log-warning and --log-error. Default: true'),
    logOption('warning', BOOL),
    logOption('error', BOOL),
    logOption('format', choice('default', 'ISO8601'), 'How the time is written.'),
    logOption('file', text('PATH'), 'Append to this file instead of the console.'),
  ],
};

const words = (list: string) => list.trim().split(/\s+/);

/** Accepted, so that a Triton command line runs unchanged, and named in a notice. */
const WITHOUT_EFFECT = words(`
  allow-grpc grpc-port grpc-address reuse-grpc-port grpc-header-forward-pattern grpc-server-cert grpc-server-key
  grpc-root-cert grpc-infer-response-compression-level grpc-infer-thread-count grpc-infer-allocation-pool-size
  grpc-max-response-pool-size grpc-keepalive-time grpc-keepalive-timeout grpc-keepalive-permit-without-calls
  grpc-http2-max-pings-without-data grpc-http2-min-recv-ping-interval-without-data grpc-http2-max-ping-strikes
  grpc-max-connection-age grpc-max-connection-age-grace
  allow-metrics allow-gpu-metrics allow-cpu-metrics metrics-port metrics-address metrics-interval-ms metrics-config
  http-thread-count reuse-http-port http-header-forward-pattern
  repository-poll-secs model-load-retry-count model-namespacing model-load-gpu-limit
  trace-config trace-file trace-level trace-rate trace-count trace-log-frequency
  backend-directory repoagent-directory cache-directory cache-config response-cache-byte-size
  rate-limit rate-limit-resource allow-client-shm
  cuda-virtual-address-size enable-peer-access buffer-manager-thread-count host-policy
  allow-sagemaker sagemaker-port sagemaker-safe-port-range sagemaker-thread-count
  allow-vertex-ai vertex-ai-port vertex-ai-thread-count vertex-ai-default-model`);

/** Starting without these would leave open what they are meant to close. */
const PROTECTIVE = words('http-restricted-api grpc-restricted-protocol grpc-use-ssl grpc-use-ssl-mutual');

const ANY: ValueType<string> = { ...text('VALUE'), parse: (value) => value };

const OUR_OWN = words('runtime-path max-queue-byte-size');

const FLAGS: Flag<State>[] = [
  ...Object.values(FLAG_GROUPS).flat(),
  ...WITHOUT_EFFECT.map((name) => flag(name, ANY, undefined, ({ ignored }: State) => ignored.add(`--${name}`))),
  ...PROTECTIVE.map((name) =>
    flag(name, ANY, undefined, (_: State, value) => {
      if (parseBoolean(value) === false) return;
      throw invalid(
        `--${name} is not supported by this release, which will not start unprotected; put a proxy in front, and drop the flag`,
      );
    }),
  ),
].map((known) => ({ ...known, takesPrefix: !OUR_OWN.includes(known.name) }));

export function parseServeCommand(args: readonly string[]): ServeCommand {
  const state: State = {
    server: {},
    listen: {},
    log: {},
    exitTimeoutMs: DEFAULT_CLOSE_TIMEOUT_MS,
    notices: [],
    controlMode: 'none',
    ignored: new Set(),
  };
  // A container's arguments often begin with the name of Triton's command.
  const [stray] = parseArguments(args.slice(/(^|\/)tritonserver$/.test(args[0] ?? '') ? 1 : 0), FLAGS, state);
  if (stray !== undefined)
    throw invalid(`unexpected argument '${stray}'; for a repository write --model-repository=${stray}, or see --help`);
  const { controlMode, strictModelConfig, ignored, ...command } = state;
  const { server, notices } = command;

  if (controlMode !== 'explicit' && server.models) throw invalid('--load-model needs --model-control-mode=explicit');
  if (controlMode === 'explicit') server.models = server.models?.includes('*') ? undefined : (server.models ?? []);
  if (controlMode !== 'none')
    notices.push(`--model-control-mode=${controlMode}: this release loads models only at start`);
  if (strictModelConfig !== undefined) {
    notices.push(
      "Warning: '--strict-model-config' has been deprecated! Please use '--disable-auto-complete-config' instead.",
    );
    if (!strictModelConfig && server.autoCompleteConfig === false) {
      notices.push(
        "Warning: Overriding deprecated '--strict-model-config' from False to True in favor of '--disable-auto-complete-config'!",
      );
    }
    server.autoCompleteConfig ??= !strictModelConfig;
  }
  if (ignored.size > 0) notices.push(`these flags have no effect in this release: ${[...ignored].join(', ')}`);
  return command;
}
