import { join } from 'node:path';
import { messageOf } from '../../base/errors.js';
import { kindOf, readText, staysWithin } from '../../base/files.js';
import { at, type ModelConfig } from '../../config/schema.js';
import type { BackendOptions } from '../../native/addon.js';
import { coreLimit } from '../../native/process.js';
import type { Backend, BackendConfigureContext, OpenModelRequest } from '../backend.js';
import { explainGraphFile } from '../formats.js';
import { install } from './install.js';
import { tensorflow as runtime } from './runtime.js';

const MAX_THREADS = 4096;
const INIT_OPS = 'TF_INIT_OPS_FILE';

function isSavedModel({ platform }: ModelConfig): boolean {
  return platform === 'tensorflow_savedmodel';
}

const FIXES_BY_REASON = new Map<string | undefined, string>([
  ['unknown-tag', 'name its tags in the parameter TF_GRAPH_TAG'],
  ['unknown-signature', 'name one in the parameter TF_SIGNATURE_DEF'],
  ['no-signatures', 'save it again, with `signatures=` in `tf.saved_model.save`'],
  ['init-failed', 'copy its variables and assets again'],
  [
    'gpu-unusable',
    'run `nereid install tensorflow-gpu` for the CUDA libraries that it needs, or write `kind: KIND_CPU`; with TF_CPP_MIN_LOG_LEVEL=0 it says what is missing',
  ],
]);

export const tensorflow: Backend = {
  runtime,
  install,
  fileKinds: (config) => [isSavedModel(config) ? 'saved_model' : 'graphdef'],
  declaresTensors: true,
  threadsParameter: 'TF_NUM_INTRA_THREADS',

  configure(context) {
    const { engine, config, parameters, settings, opLibraries } = context;
    const ofSavedModel = (key: string) => (isSavedModel(config) && parameters.text(key)) || undefined;
    const initOpsFile = parameters.read(INIT_OPS, "a file's name within the model's folder", (name) =>
      staysWithin(name) ? name : undefined,
    );
    const fraction = parameters.read('gpu-memory-fraction', 'a number from 0 to 1', (text) =>
      Number(text) >= 0 && Number(text) <= 1 ? Number(text) : undefined,
    );
    const options: Omit<BackendOptions['tensorflow'], 'initOps'> = {
      isSavedModel: isSavedModel(config),
      tags: ofSavedModel('TF_GRAPH_TAG')?.match(/[^,\s]+/g) ?? [],
      signature: ofSavedModel('TF_SIGNATURE_DEF'),
      inputs: config.input.map(({ name }) => name),
      outputs: listOutputs(config),
      shareCount: parameters.integer('MAX_SESSION_SHARE_COUNT', 2 ** 31 - 1) ?? 1,
      opLibraries,
      maxRunBytes: settings.maxTotalRunByteSize,
      session: {
        intraOpThreads: parameters.integer('TF_NUM_INTRA_THREADS', MAX_THREADS) ?? coreLimit() ?? 0,
        interOpThreads: parameters.integer('TF_NUM_INTER_THREADS', MAX_THREADS) ?? coreLimit() ?? 0,
        ownThreads: parameters.boolean('TF_USE_PER_SESSION_THREADS') ?? false,
        softPlacement: parameters.boolean('allow-soft-placement') ?? true,
        gpuMemoryFraction: fraction ?? 0,
        jitLevel: Math.max(-1, Math.min(config.optimization?.graph?.level ?? 0, 2)),
        mixedPrecision: readAccelerators(context),
      },
    };
    return async (request) => {
      const initOps = initOpsFile ? await readInitOps(initOpsFile, request, context) : [];
      if (!initOps) return undefined;
      return { model: await engine.runtimes.open('tensorflow', request.source, { ...options, initOps }) };
    };
  },

  explain(message, reason) {
    if (message.includes('Op type not registered')) {
      return 'name the library that defines it in `model_operations { op_library_filename: "…" }`';
    }
    return FIXES_BY_REASON.get(reason) ?? explainGraphFile(reason);
  },
};

/** The outputs to fetch. They include a sequence's states, which the config need not list. */
function listOutputs({ output, sequence_batching }: ModelConfig): string[] {
  const states = output.length > 0 ? (sequence_batching?.state ?? []) : [];
  return [...new Set([...output.map(({ name }) => name), ...states.map(({ output_name }) => output_name)])];
}

/** Reports the accelerators that have no effect, and returns whether the config asks for mixed precision. */
function readAccelerators({ config, report }: BackendConfigureContext): boolean {
  const accelerators = config.optimization?.execution_accelerators;
  const onGpu = accelerators?.gpu_execution_accelerator ?? [];
  const mixers = onGpu.filter(({ name }) => name === 'auto_mixed_precision');
  for (const accelerator of [...onGpu, ...(accelerators?.cpu_execution_accelerator ?? [])]) {
    if (mixers.includes(accelerator)) continue;
    const problem = `accelerator '${accelerator.name}' of model '${config.name}' has no effect on TensorFlow`;
    const fix = accelerator.name === 'tensorrt' ? 'export the model to ONNX, which TensorRT can take' : undefined;
    report.notice('ignored', at(accelerator, 'name'), problem, fix);
  }
  return mixers.length > 0;
}

async function readInitOps(
  name: string,
  { folder, version }: OpenModelRequest,
  { config, report }: BackendConfigureContext,
): Promise<string[] | undefined> {
  const own = join(folder, version, name);
  const file = (await kindOf(own)) === 'file' ? own : join(folder, name);
  try {
    const names: unknown = JSON.parse(await readText(file))?.init_ops;
    if (Array.isArray(names) && names.every((it) => typeof it === 'string')) return names;
    throw new Error('it has no list `init_ops`');
  } catch (error) {
    const problem = `${INIT_OPS} '${name}' cannot be used: ${messageOf(error)}`;
    const fix = 'put a file such as {"init_ops": ["init"]} in the version folder or the model\'s';
    return report.error('invalid-parameter', at(config, 'parameters', INIT_OPS), problem, fix);
  }
}
