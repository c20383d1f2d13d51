import { parseBoolean } from '../../base/boolean.js';
import { invalid } from '../../base/errors.js';
import { BOOL, choice, convert, count, type Flag, flag, form, SWITCH, text } from '../../options/arguments.js';
import { CONTROL_MODES, DEFAULT_DEVICE_POOL_BYTES, DEFAULTS } from '../../options/options.js';
import { PATH_NAMES } from '../../options/runtime-names.js';
import { DEFAULT_REPOSITORIES } from '../../repository/scan.js';
import { applyKey, BYTES, listOption, option, type State } from './state.js';

export const MODEL_FLAGS: Flag<State>[] = [
  listOption(
    'model-repository',
    'modelRepository',
    text('PATH'),
    `A folder of models, or an s3://, gs:// or as:// URL; may be repeated. Default: ${DEFAULT_REPOSITORIES.join(' if it exists, else ./')}`,
  ),
  listOption('model-store', 'modelRepository', text('PATH')),
  option('model-config-name', 'modelConfigName', text('NAME'), "Use each model's configs/NAME.pbtxt where it has one."),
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
  listOption(
    'ready-model',
    'readyModels',
    text('NAME'),
    'Be ready exactly while this model serves, whatever others do; may be repeated.',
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
    (state: State, [backend = '*', key = '', value = '']) => setBackendConfig(state, backend, key, value),
  ),
  flag(
    'runtime-path',
    form(`${PATH_NAMES.join('|')}=PATH`, new RegExp(`^(${PATH_NAMES.join('|')})=(.+)$`)),
    "A runtime's library, folder or Python environment, instead of searching; may be repeated.",
    ({ server }: State, [name = '', path]) => {
      server.runtimePaths = { ...server.runtimePaths, [name]: path };
    },
  ),
];

export function setBackendConfig({ server }: State, backend: string, key: string, value: string): void {
  server.backendConfig = { ...server.backendConfig, [backend]: { ...server.backendConfig?.[backend], [key]: value } };
}

export const CONTROL_FLAGS: Flag<State>[] = [
  option(
    'model-control-mode',
    'modelControlMode',
    choice(...CONTROL_MODES),
    'explicit lets clients load and unload, poll follows the repository, lazy loads on the first request. Default: none',
  ),
  listOption(
    'load-model',
    'models',
    text('NAME'),
    'A model to load at start in explicit or lazy mode, or * for all; may be repeated.',
  ),
  option(
    'repository-poll-secs',
    'repositoryPollSecs',
    count('SECONDS', 0, 1e6),
    `Default: ${DEFAULTS.repositoryPollSecs}`,
  ),
  option(
    'model-memory-byte-size',
    'modelMemoryByteSize',
    count('BYTES', 1),
    "What lazy mode's models may take. Default: half the GPUs' memory, or else half the host's",
  ),
];

const CACHE_KEYS = [option('local,size', 'responseCacheByteSize', BYTES)];

export const SHARING_FLAGS: Flag<State>[] = [
  flag(
    'cache-config',
    form('local,size=BYTES', /^(\w+,[^=]+)=(.*)$/),
    'A response cache, for the models that enable it.',
    (state: State, [key = '', value = '']) => {
      if (key.startsWith('redis,'))
        throw invalid('this release has no Redis cache; write --cache-config=local,size=BYTES');
      applyKey(state, 'cache-config', CACHE_KEYS, key, value);
    },
  ),
  option('response-cache-byte-size', 'responseCacheByteSize', BYTES),
  option(
    'rate-limit',
    'rateLimit',
    {
      placeholder: 'off|execution_count',
      wanted: 'off or execution_count',
      parse: (value) => (value.toLowerCase() === 'execution_count' ? true : parseBoolean(value)),
    },
    'Make instances hold the resources that their configs name. Default: off',
  ),
  listOption(
    'rate-limit-resource',
    'rateLimitResources',
    convert(form('NAME:COUNT[:GPU]', /^([^:]+):(\d{1,9})(?::(\d{1,4}))?$/), ([name = '', count, gpu]) => ({
      name,
      count: Number(count),
      gpu: gpu === undefined ? undefined : Number(gpu),
    })),
    'How much of a resource there is; may be repeated. Default: the most that any instance needs',
  ),
];

export const GPU_FLAGS: Flag<State>[] = [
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
];
