import { at } from '../../config/schema.js';
import type { BackendOptions, InstanceFilesAndDevices } from '../../native/addon.js';
import type { Backend, BackendConfigureContext, OpenedModel } from '../backend.js';
import { MAP_WEIGHTS, withPrivateWeights } from '../private-weights.js';
import { canAccelerate, readTensorRtOptions } from '../tensorrt/options.js';
import { install } from './install.js';
import { onnxruntime } from './runtime.js';

const MAX_THREADS = 4096;
const ARENA_SHRINKAGE = 'memory.enable_memory_arena_shrinkage';

export const onnx: Backend = {
  runtime: onnxruntime,
  install,
  // ONNX Runtime has a format of its own too.
  fileKinds: () => ['onnx', 'unknown'],
  declaresTensors: true,
  threadsParameter: 'intra_op_thread_count',
  runsOnAnyThread: true,
  sharesWeights: sharesSession,

  configure(context) {
    const { engine, config, parameters, opLibraries, settings } = context;
    const passThrough = (key: string) => defined({ [key]: parameters.text(key) });
    // Accepted and ignored: sessions always share one pool unless they ask for a number of threads.
    parameters.boolean('enable-global-threadpool');
    // Host memory comes from Nereid's allocator, so there is no arena to turn off or to shrink.
    parameters.boolean('enable_mem_arena');
    const arenas = parameters.text(ARENA_SHRINKAGE)?.split(';');
    const options: BackendOptions['onnxruntime'] = {
      ...readThreads(context),
      sharesSession: sharesSession(context),
      graphLevel: config.optimization?.graph?.level ?? 0,
      maxRunBytes: settings.maxTotalRunByteSize,
      memoryPattern: parameters.boolean('enable_mem_pattern'),
      sessionConfig: passThrough('session.use_device_allocator_for_initializers'),
      runConfig: defined({
        [ARENA_SHRINKAGE]: arenas?.filter((arena) => !arena.startsWith('cpu')).join(';') || undefined,
      }),
      cudaConfig: { ...cudaParameters(context), ...acceleratorParameters(context) },
      opLibraries,
    };
    const mapsWeights = parameters.boolean(MAP_WEIGHTS);
    return (request) => {
      const onnxSummary = request.files[0]?.inspection.onnx?.summary;
      const open = async (source: InstanceFilesAndDevices): Promise<OpenedModel> => ({
        model: await engine.runtimes.open('onnxruntime', source, { ...options, onnxSummary }),
      });
      // An isolated model's files are a private copy already.
      return mapsWeights || request.isIsolated ? open(request.source) : withPrivateWeights(request, open);
    };
  },

  explain(message) {
    if (/Protobuf parsing failed|does not have a graph|No graph was found/i.test(message)) {
      return 'the file is not ONNX, or is damaged; export or copy it again';
    }
    if (/Unsupported model IR version|only \*guarantees\* support/.test(message)) {
      return 'the model is newer than this runtime; run `nereid install onnxruntime` for the latest';
    }
    return undefined;
  },
};

function readThreads({ parameters }: BackendConfigureContext) {
  return {
    intraOpThreads: parameters.integer('intra_op_thread_count', MAX_THREADS) || undefined,
    interOpThreads: parameters.integer('inter_op_thread_count', MAX_THREADS) || undefined,
    parallelExecution: parameters.numbered('execution_mode', [false, true]) ?? false,
  };
}

/** Instances that ask for threads of their own get a session each. So do custom operators, which may keep state. */
function sharesSession(context: BackendConfigureContext): boolean {
  return context.opLibraries.length === 0 && !Object.values(readThreads(context)).some(Boolean);
}

function defined(values: Record<string, string | undefined>): Record<string, string> {
  return Object.fromEntries(
    Object.entries(values).filter((entry): entry is [string, string] => entry[1] !== undefined),
  );
}

function cudaParameters({ parameters }: BackendConfigureContext): Record<string, string> {
  const copyInDefaultStream = parameters.boolean('do_copy_in_default_stream');
  return defined({
    cudnn_conv_algo_search: parameters.numbered('cudnn_conv_algo_search', ['EXHAUSTIVE', 'HEURISTIC', 'DEFAULT']),
    arena_extend_strategy: parameters.numbered('arena_extend_strategy', ['kNextPowerOfTwo', 'kSameAsRequested']),
    gpu_mem_limit: parameters.integer('gpu_mem_limit', Number.MAX_SAFE_INTEGER)?.toString(),
    do_copy_in_default_stream: copyInDefaultStream === undefined ? undefined : String(Number(copyInDefaultStream)),
  });
}

function acceleratorParameters(context: BackendConfigureContext): Record<string, string> {
  const { config, gpus, isAccelerated, report } = context;
  const accelerators = config.optimization?.execution_accelerators;
  const known = { gpu: ['cuda', 'tensorrt'], cpu: ['openvino'] };
  const options: Record<string, string> = {};
  for (const device of ['gpu', 'cpu'] as const) {
    for (const accelerator of accelerators?.[`${device}_execution_accelerator`] ?? []) {
      const { name } = accelerator;
      const place = at(accelerator, 'name');
      if (!known[device].includes(name)) {
        report.error(
          'invalid-config',
          place,
          `unknown ${device} execution accelerator '${name}'`,
          `expected ${known[device].join(' or ')}`,
        );
      } else if (name === 'cuda') {
        Object.assign(options, Object.fromEntries(accelerator.parameters));
      } else if (name === 'tensorrt') {
        readTensorRtOptions(context);
        if (isAccelerated || (gpus.length > 0 && canAccelerate(config))) continue;
        report.notice(
          'ignored',
          place,
          `model '${config.name}' does not use its TensorRT accelerator, which needs every instance on a GPU`,
        );
      } else {
        report.notice(
          'ignored',
          place,
          `accelerator '${name}' of model '${config.name}' has no effect in this release`,
        );
      }
    }
  }
  return options;
}
