import { messageOf } from '../../base/errors.js';
import { at, type ModelConfig } from '../../config/schema.js';
import type { BackendOptions, StagedModel } from '../../native/addon.js';
import type { Backend } from '../backend.js';
import { findOperatorLibraries } from './domain-operators.js';
import { install } from './install.js';
import { pytorch, torchTensorRtLibraries } from './runtime.js';

function isPackage({ platform }: ModelConfig): boolean {
  return platform === 'torch_aoti';
}

export const torch: Backend = {
  runtime: pytorch,
  install,
  fileKinds: (config) => [isPackage(config) ? 'aoti_package' : 'torchscript'],
  declaresTensors: false,
  hasGraphs: true,
  threadsParameter: 'INTRA_OP_THREAD_COUNT',

  configure({ engine, runtimes, config, parameters, settings, opLibraries, report }) {
    if (config.input.length === 0 || config.output.length === 0) {
      const problem = `model '${config.name}' needs a config.pbtxt with its inputs and outputs, since PyTorch's files do not declare them`;
      const fix =
        'write, for example, `input { name: "INPUT__0" data_type: TYPE_FP32 dims: [3, 224, 224] }`, and `output` likewise';
      report.error('incomplete-config', at(config), problem, fix);
    }
    const threads = (key: string) =>
      parameters.read(key, 'a number of threads', (text) =>
        /^(-1|\d{1,4})$/.test(text) ? Math.max(0, Number(text)) : undefined,
      );
    const options: BackendOptions['pytorch'] = {
      isPackage: isPackage(config),
      inferenceMode: parameters.boolean('INFERENCE_MODE') ?? true,
      optimizedExecution: !parameters.boolean('DISABLE_OPTIMIZED_EXECUTION'),
      shareWeights: parameters.boolean('ENABLE_WEIGHT_SHARING') ?? false,
      cleanCache: parameters.boolean('ENABLE_CACHE_CLEANING') ?? false,
      cudnn: !parameters.boolean('DISABLE_CUDNN'),
      jitExecutor: parameters.boolean('ENABLE_JIT_EXECUTOR'),
      jitProfiling: parameters.boolean('ENABLE_JIT_PROFILING'),
      tensorFuser: parameters.boolean('ENABLE_TENSOR_FUSER'),
      intraOpThreads: threads('INTRA_OP_THREAD_COUNT'),
      interOpThreads: threads('INTER_OP_THREAD_COUNT'),
      opLibraries,
      maxRunBytes: settings.maxTotalRunByteSize,
      takesMasks: config.input.some(({ data_type }) => data_type === 'TYPE_BOOL'),
    };
    return async ({ source, files }) => {
      const loaded = await runtimes.load(pytorch);
      const needsTensorRt = files.some(({ inspection }) => inspection.embedsTensorRt);
      const more = needsTensorRt && 'library' in loaded ? await torchTensorRtLibraries(loaded.library) : [];
      // PyTorch names the first operator that it lacks, so only the libraries that a model needs are loaded.
      const openWith = (libraries: string[]): Promise<StagedModel> =>
        engine.runtimes.open('pytorch', source, { ...options, opLibraries: libraries }).catch(async (error) => {
          const found = 'library' in loaded ? await findOperatorLibraries(messageOf(error), loaded) : [];
          if (found.every((library) => libraries.includes(library))) throw error;
          return openWith([...libraries, ...found]);
        });
      return { model: await openWith([...more, ...opLibraries]) };
    };
  },

  explain(message) {
    if (/classes\.tensorrt|tensorrt::execute_engine|libnvinfer/.test(message)) {
      return 'this model needs a GPU and Torch-TensorRT: run `pip install torch-tensorrt`, at the version that saved it, beside the PyTorch that serves';
    }
    if (message.includes('maximum supported version')) {
      return 'the model is newer than this runtime; run `nereid install pytorch`, or activate the environment that saved it';
    }
    if (message.includes('Unknown builtin op')) {
      return 'name the library that defines the operator in `model_operations { op_library_filename: "…" }`';
    }
    return undefined;
  },
};
