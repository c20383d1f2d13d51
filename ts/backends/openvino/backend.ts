import { isAbsolute, join } from 'node:path';
import { parseBoolean } from '../../base/boolean.js';
import { wireType } from '../../config/datatypes.js';
import type { ParameterReader } from '../../config/parameters.js';
import { at, isWritten, type TensorConfig } from '../../config/schema.js';
import type { BackendOptions } from '../../native/addon.js';
import { coreLimit } from '../../native/process.js';
import type { Backend, BackendConfigureContext } from '../backend.js';
import { explainGraphFile } from '../formats.js';
import { install } from './install.js';
import { openvino as runtime } from './runtime.js';

const MAX_THREADS = 4096;

export const openvino: Backend = {
  runtime,
  install,
  // PaddlePaddle's format is known only by its name.
  fileKinds: ({ default_model_filename: name }) =>
    name.endsWith('.pdmodel') ? ['unknown'] : ['openvino_ir', 'onnx', 'saved_model', 'graphdef', 'tflite'],
  declaresTensors: true,
  threadsParameter: 'INFERENCE_NUM_THREADS',

  configure(context) {
    const { engine, config, parameters, settings, opLibraries, report } = context;
    for (const group of config.instance_group.filter(({ kind }) => kind === 'KIND_GPU')) {
      const problem = `model '${config.name}' has kind KIND_GPU, but OpenVINO does not run on NVIDIA's GPUs`;
      const fix = 'write `kind: KIND_CPU`; for an Intel GPU, also set the parameter TARGET_DEVICE to "GPU"';
      report.error('invalid-instance-group', at(group, 'kind'), problem, fix);
    }
    const device = parameters.text('TARGET_DEVICE')?.toUpperCase() || 'CPU';
    const extension = parameters.text('CPU_EXTENSION_PATH');
    const reshapes = isOn(parameters, 'RESHAPE_IO_LAYERS');
    const hints = readHints(parameters);
    const rows = planRows(context);
    const written = ({ name, data_type }: TensorConfig) => ({
      name,
      datatype: data_type === 'TYPE_INVALID' ? undefined : wireType(data_type),
    });
    const inputs = config.input.map((input) => ({
      ...written(input),
      dims: reshapes ? (input.reshape?.shape ?? input.dims).map(Number) : undefined,
    }));

    return async ({ source, folder, files: [file] }) => {
      const own = extension ? [isAbsolute(extension) ? extension : join(folder, extension)] : [];
      const options: BackendOptions['openvino'] = {
        format: file?.inspection.kind ?? 'unknown',
        onnxSummary: file?.inspection.onnx?.summary,
        device,
        properties: { ...defaultHints(device, source.instances.length, hints), ...hints },
        extensions: [...own, ...opLibraries],
        rows,
        maxRunBytes: settings.maxTotalRunByteSize,
        keepsState: Boolean(config.sequence_batching),
        inputs,
        outputs: config.output.map(written),
      };
      return { model: await engine.runtimes.open('openvino', source, options) };
    };
  },

  explain(message, reason) {
    if (/is not registered in the OpenVINO Runtime|no supported devices|Context was not initialized/i.test(message)) {
      return 'set the parameter TARGET_DEVICE to a device of this machine, such as CPU, and install its driver';
    }
    if (/unsupported opset|Opset doesn't contain|No conversion rule|does not support the following/i.test(message)) {
      return 'name the extension that defines the operator in the parameter CPU_EXTENSION_PATH, or run `nereid install openvino` for the latest';
    }
    return explainGraphFile(reason);
  },
};

/** OpenVINO's switches say YES and NO. */
function isOn(parameters: ParameterReader, key: string): boolean | undefined {
  return parameters.read(key, 'YES or NO', (text) =>
    /^(yes|no)$/i.test(text) ? /^yes$/i.test(text) : parseBoolean(text),
  );
}

/** Converts Triton's parameters, and a few more, to OpenVINO's properties. */
function readHints(parameters: ParameterReader): Record<string, string> {
  const oneOf = (key: string, ...words: string[]) =>
    parameters.read(key, words.join(' or '), (text) => words.find((word) => word.toLowerCase() === text.toLowerCase()));
  const yesOrNo = (on: boolean | undefined) => (on === undefined ? undefined : on ? 'YES' : 'NO');
  const isBf16 = isOn(parameters, 'HINT_BF16');
  const hints = {
    PERFORMANCE_HINT: oneOf('PERFORMANCE_HINT', 'LATENCY', 'THROUGHPUT', 'CUMULATIVE_THROUGHPUT'),
    NUM_STREAMS: parameters.read('NUM_STREAMS', 'a number, AUTO or NUMA', (text) =>
      /^(\d{1,4}|auto|numa)$/i.test(text) ? text.toUpperCase() : undefined,
    ),
    INFERENCE_NUM_THREADS: parameters.integer('INFERENCE_NUM_THREADS', MAX_THREADS)?.toString(),
    COMPILATION_NUM_THREADS: parameters.integer('COMPILATION_NUM_THREADS', MAX_THREADS)?.toString(),
    EXECUTION_MODE_HINT: oneOf('EXECUTION_MODE_HINT', 'ACCURACY', 'PERFORMANCE'),
    INFERENCE_PRECISION_HINT: oneOf('INFERENCE_PRECISION_HINT', 'f32', 'f16', 'bf16') ?? (isBf16 ? 'bf16' : undefined),
    ENABLE_CPU_PINNING: yesOrNo(isOn(parameters, 'ENABLE_CPU_PINNING')),
    ENABLE_HYPER_THREADING: yesOrNo(isOn(parameters, 'ENABLE_HYPER_THREADING')),
    ALLOW_AUTO_BATCHING: isOn(parameters, 'SKIP_OV_DYNAMIC_BATCHSIZE') ? 'NO' : undefined,
  };
  return Object.fromEntries(Object.entries(hints).filter((hint): hint is [string, string] => hint[1] !== undefined));
}

function defaultHints(device: string, instances: number, hints: Record<string, string>): Record<string, string> {
  const isCpu = device === 'CPU';
  const cores = coreLimit();
  return {
    // Left to itself, OpenVINO computes in 16 bits wherever the hardware can.
    EXECUTION_MODE_HINT: 'ACCURACY',
    // Streams beyond these would hold cores that no request ever reaches.
    PERFORMANCE_HINT_NUM_REQUESTS: String(instances),
    // Every model would pin its threads to the same cores.
    ...(isCpu && { ENABLE_CPU_PINNING: 'NO' }),
    ...(isCpu && cores && { INFERENCE_NUM_THREADS: String(cores) }),
    // With OpenVINO's default of one stream, instances would run one at a time.
    ...(isCpu && instances > 1 && !hints.PERFORMANCE_HINT && { NUM_STREAMS: String(instances) }),
  };
}

/**
 * Chooses the batch size to compile for. OpenVINO can change a saved batch size, and Triton's configs count on that.
 */
function planRows({ config, parameters, modelSettings }: BackendConfigureContext): BackendOptions['openvino']['rows'] {
  const { max_batch_size: most, input, output } = config;
  const pads = isOn(parameters, 'ENABLE_BATCH_PADDING');
  if (modelSettings.fixedBatch) return 'as-saved';
  if (most > 0) return pads || most === 1 ? { exactly: most } : 'free';
  const isOpen = modelSettings.autoComplete && !isWritten(config, 'max_batch_size');
  return isOpen && (input.length === 0 || output.length === 0) ? 'free-if-marked' : 'as-saved';
}
