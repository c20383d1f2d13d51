/** tritonserver's flags, and ours, as the options of the library. */

import { invalid } from '../base/errors.js';
import { type Flag, flag, parseArguments, text, type ValueType } from '../options/arguments.js';
import { DEFAULT_CLOSE_TIMEOUT_MS } from '../server/frontend.js';
import { EVERY_ADDRESS } from '../service/address.js';
import { KEY_FLAGS, tlsFlags } from './flags/access.js';
import { LEGACY_FLAGS, LEGACY_WITHOUT_EFFECT } from './flags/legacy.js';
import { LIMIT_FLAGS } from './flags/limits.js';
import { CONTROL_FLAGS, GPU_FLAGS, MODEL_FLAGS, SHARING_FLAGS } from './flags/models.js';
import { LOG_FLAGS, METRICS_FLAGS, TRACE_FLAGS } from './flags/monitoring.js';
import { finishPorts, GRPC_FLAGS, HTTP_FLAGS, SERVER_FLAGS } from './flags/ports.js';
import type { ServeCommand, State } from './flags/state.js';

export const FLAG_GROUPS: Record<string, Flag<State>[]> = {
  Models: MODEL_FLAGS,
  'Model control': CONTROL_FLAGS,
  'Cache and rate limiter': SHARING_FLAGS,
  Server: [...SERVER_FLAGS, ...KEY_FLAGS],
  Limits: LIMIT_FLAGS,
  'HTTP and WebSocket': HTTP_FLAGS,
  gRPC: GRPC_FLAGS,
  GPUs: GPU_FLAGS,
  'Metrics and traces': [...METRICS_FLAGS, ...TRACE_FLAGS],
  Logging: LOG_FLAGS,
};

const words = (list: string) => list.trim().split(/\s+/);

/** Accepted, so that a Triton command line runs unchanged, and named in a notice. */
const WITHOUT_EFFECT = words(`
  grpc-header-forward-pattern grpc-infer-allocation-pool-size grpc-max-response-pool-size
  grpc-keepalive-permit-without-calls grpc-http2-max-pings-without-data
  grpc-http2-min-recv-ping-interval-without-data grpc-http2-max-ping-strikes
  metrics-interval-ms reuse-http-port http-header-forward-pattern
  model-load-retry-count model-namespacing model-load-gpu-limit
  backend-directory repoagent-directory cache-directory
  cuda-virtual-address-size enable-peer-access buffer-manager-thread-count host-policy
  allow-sagemaker sagemaker-port sagemaker-safe-port-range sagemaker-thread-count
  allow-vertex-ai vertex-ai-port vertex-ai-thread-count vertex-ai-default-model`);

const ANY: ValueType<string> = { ...text('VALUE'), parse: (value) => value };

const OUR_OWN = [
  ...[...LIMIT_FLAGS, ...KEY_FLAGS, ...tlsFlags('http')].map(({ name }) => name),
  ...words(`
    runtime-path model-memory-byte-size allow-origin websocket-ping-secs grpc-max-input-size exit-delay-secs
    ready-model listen-before-load allow-host allow-remote-control`),
].filter((name) => name !== 'http-max-input-size');

const ignore = (name: string) => flag(name, ANY, undefined, ({ ignored }: State) => ignored.add(`--${name}`));

const FLAGS: Flag<State>[] = [...Object.values(FLAG_GROUPS).flat(), ...WITHOUT_EFFECT.map(ignore)].map((known) => ({
  ...known,
  takesPrefix: !OUR_OWN.includes(known.name),
}));

/** They take no prefix, which could make one of tritonserver's ambiguous. */
const OLD_FLAGS = [...LEGACY_FLAGS, ...LEGACY_WITHOUT_EFFECT.map(ignore)];

/** Whether a command has the name of Triton's, or of its predecessor's. */
const isTritonName = (command = '') => /(^|\/)(triton|trt)server$/.test(command);

/** A command that takes arguments besides flags passes `operands`, to which they are added. */
export function parseServeCommand(
  args: readonly string[],
  more: Flag<State>[] = [],
  operands?: string[],
): ServeCommand {
  const state: State = {
    server: {},
    listen: {},
    log: {},
    exitDelayMs: 0,
    exitTimeoutMs: DEFAULT_CLOSE_TIMEOUT_MS,
    notices: [],
    allowed: { http: true, grpc: true, metrics: true },
    tls: { http: {}, grpc: {} },
    ignored: new Set(),
  };
  // A container's arguments often begin with the command's name.
  const beginsWithName = isTritonName(args[0]);
  const others = parseArguments(args.slice(beginsWithName ? 1 : 0), [...FLAGS, ...OLD_FLAGS, ...more], state);
  const [stray] = operands ? [] : others;
  operands?.push(...others);
  if (stray !== undefined)
    throw invalid(`unexpected argument '${stray}'; for a repository write --model-repository=${stray}, or see --help`);
  const standsInForTriton = beginsWithName || isTritonName(process.argv[1]);
  state.listen.httpAddress ??= process.env.NEREID_HTTP_ADDRESS || (standsInForTriton ? EVERY_ADDRESS : undefined);
  finishPorts(state);
  const { server, listen, log, listensFirst, exitDelayMs, exitTimeoutMs, notices, strictModelConfig, ignored } = state;

  if (server.models && !['explicit', 'lazy'].includes(server.modelControlMode ?? ''))
    throw invalid('--load-model needs --model-control-mode=explicit, or lazy');
  if (server.repositoryPollSecs === 0) {
    // As in Triton, that turns polling off.
    server.repositoryPollSecs = undefined;
    if (server.modelControlMode === 'poll') server.modelControlMode = 'none';
  }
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
  return { server, listen, log, listensFirst, exitDelayMs, exitTimeoutMs, notices };
}

/** For the commands that take the serve flags and serve nothing. They cover all models, or those of `--load-model`. */
export function parseRepositoryCommand(
  args: readonly string[],
  more?: Flag<State>[],
  operands?: string[],
): Pick<ServeCommand, 'server' | 'log'> {
  const { server, log } = parseServeCommand([...args, '--model-control-mode=explicit'], more, operands);
  return {
    server: { ...server, models: server.models ?? ['*'], modelMemoryByteSize: undefined, trace: undefined },
    log,
  };
}
