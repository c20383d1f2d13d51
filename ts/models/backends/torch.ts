import { at } from '../../config/schema.js';
import type { TorchOptions } from '../../native/addon.js';
import { pytorch } from '../../runtimes/pytorch.js';
import type { Backend } from './backend.js';

export const torch: Backend = {
  runtime: pytorch,
  declaresTensors: false,

  configure({ config, parameters, opLibraries, report }) {
    if (config.input.length === 0 || config.output.length === 0) {
      const problem = `model '${config.name}' needs a config.pbtxt with its inputs and outputs, since TorchScript does not declare them`;
      const fix =
        'write, for example, `input { name: "INPUT__0" data_type: TYPE_FP32 dims: [3, 224, 224] }`, and `output` likewise';
      report.error('incomplete-config', at(config), problem, fix);
    }
    const threads = (key: string) =>
      parameters.read(key, 'a number of threads', (text) =>
        /^(-1|\d{1,4})$/.test(text) ? Math.max(0, Number(text)) : undefined,
      );
    const options: TorchOptions = {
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
      takesMasks: config.input.some(({ data_type }) => data_type === 'TYPE_BOOL'),
    };
    return (port, source) => port.openTorch(source, options);
  },

  explain(message) {
    if (message.includes('constants.pkl')) {
      return 'this is a `torch.save` checkpoint, not TorchScript; export it with `torch.jit.trace(model, example).save("model.pt")`, in PyTorch 2.15 or older';
    }
    if (message.includes('failed reading zip archive')) {
      return 'the file is not a whole TorchScript archive; it may be cut off, a Git LFS pointer, or in another format';
    }
    if (message.includes('Unknown builtin op')) {
      return 'name the library that defines the operator in `model_operations { op_library_filename: "…" }`';
    }
    return undefined;
  },
};
