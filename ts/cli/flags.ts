/** Parses the flags of `nereid serve`, tritonserver's and ours, into the options of the library. */

import { invalid } from '../base/errors.js';
import { BOOL, type Flag, type FlagValueType, flag, parseArguments, text } from '../options/arguments.js';
import { EVERY_ADDRESS } from '../options/listen.js';
import type { HelpSection } from '../options/table.js';
import { DEFAULT_CLOSE_TIMEOUT_MS } from '../server/frontend.js';
import { KEY_FLAGS, tlsFlags } from './flags/access.js';
import { LEGACY_FLAGS, LEGACY_WITHOUT_EFFECT } from './flags/legacy.js';
import { applyVariables, optionFlags } from './flags/options.js';
import { allowPortFlag, finishPorts } from './flags/ports.js';
import { LIFECYCLE_FLAGS, LOG_FLAGS } from './flags/process.js';
import { fromTriton, type PartlyParsedServeOptions, type ServeOptions } from './flags/state.js';

/** A section's flags: those of the two option tables, and the command's own before, between or after them. */
function section(
  title: HelpSection,
  own: Partial<Record<'before' | 'between' | 'after', Flag<PartlyParsedServeOptions>[]>> = {},
) {
  const { before = [], between = [], after = [] } = own;
  return [...before, ...optionFlags('listen', title), ...between, ...optionFlags('server', title), ...after];
}

const STRICT_MODEL_CONFIG = flag(
  'strict-model-config',
  BOOL,
  undefined,
  (state: PartlyParsedServeOptions, isStrict) => {
    state.strictModelConfig = isStrict;
  },
);

/** The flags of `nereid serve` under their headings, in the order of `--help`. */
export const FLAG_GROUPS: Record<HelpSection, Flag<PartlyParsedServeOptions>[]> = {
  Models: section('Models', { before: [fromTriton(STRICT_MODEL_CONFIG)] }),
  'Model control': section('Model control'),
  'Cache and rate limiter': section('Cache and rate limiter'),
  Server: section('Server', { after: [...LIFECYCLE_FLAGS, ...KEY_FLAGS] }),
  Limits: section('Limits'),
  'HTTP and WebSocket': section('HTTP and WebSocket', { before: [allowPortFlag('http')], between: tlsFlags('http') }),
  gRPC: section('gRPC', { before: [allowPortFlag('grpc')], between: tlsFlags('grpc').map(fromTriton) }),
  GPUs: section('GPUs'),
  'Metrics and traces': section('Metrics and traces', { before: [allowPortFlag('metrics')] }),
  Logging: section('Logging', { after: LOG_FLAGS }),
};

const words = (list: string) => list.trim().split(/\s+/);

/** Triton's flags that do nothing here. They are accepted, so that its command lines run, and named in a notice. */
const WITHOUT_EFFECT = words(`
  grpc-infer-allocation-pool-size grpc-max-response-pool-size
  grpc-keepalive-permit-without-calls grpc-http2-max-pings-without-data
  grpc-http2-min-recv-ping-interval-without-data grpc-http2-max-ping-strikes
  metrics-interval-ms reuse-http-port
  model-load-retry-count model-namespacing model-load-gpu-limit
  repoagent-directory cache-directory
  cuda-virtual-address-size enable-peer-access buffer-manager-thread-count host-policy
  allow-sagemaker sagemaker-port sagemaker-safe-port-range sagemaker-thread-count
  allow-vertex-ai vertex-ai-port vertex-ai-thread-count vertex-ai-default-model`);

const ANY: FlagValueType<string> = { ...text('VALUE'), parse: (value) => value };

const ignore = (name: string) =>
  flag(name, ANY, undefined, ({ ignored }: PartlyParsedServeOptions) => ignored.add(`--${name}`));

const FLAGS = [...Object.values(FLAG_GROUPS).flat(), ...WITHOUT_EFFECT.map(ignore).map(fromTriton)];

/** trtserver's flags must be written in full, or they could make a prefix of one of tritonserver's ambiguous. */
const OLD_FLAGS = [...LEGACY_FLAGS, ...LEGACY_WITHOUT_EFFECT.map(ignore)];

/** Whether a command is named `tritonserver`, or `trtserver` as its predecessor was. */
export const isTritonName = (command = '') => /(^|\/)(triton|trt)server$/.test(command);

/** Parses the serve flags and `more`. Other arguments are added to `operands`, or refused if that is not given. */
export function parseServeCommand(
  args: readonly string[],
  more: Flag<PartlyParsedServeOptions>[] = [],
  operands?: string[],
): ServeOptions {
  const state: PartlyParsedServeOptions = {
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
  applyVariables(state);
  if (standsInForTriton) state.listen.httpAddress ??= EVERY_ADDRESS;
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

/** Parses the serve flags for a command that serves nothing. It covers all models, or those of `--load-model`. */
export function parseRepositoryCommand(
  args: readonly string[],
  more?: Flag<PartlyParsedServeOptions>[],
  operands?: string[],
): Pick<ServeOptions, 'server' | 'log'> {
  const { server, log } = parseServeCommand([...args, '--model-control-mode=explicit'], more, operands);
  return {
    server: { ...server, models: server.models ?? ['*'], modelMemoryByteSize: undefined, trace: undefined },
    log,
  };
}
