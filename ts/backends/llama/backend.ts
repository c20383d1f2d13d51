import { NereidError } from '../../base/errors.js';
import type { ParameterReader } from '../../config/parameters.js';
import { usableMemory } from '../../options/limits.js';
import type { Backend } from '../backend.js';
import { MAP_WEIGHTS } from '../private-weights.js';
import { findGgufProblem, summarizeGguf } from './gguf.js';
import { install } from './install.js';
import { llamaCpp as runtime } from './runtime.js';
import { checkTensors, withTensors } from './tensors.js';

/** The part of the machine's memory that a model's cache takes at most, unless its config gives a size. */
const CACHE_SHARE = 1 / 8;

export const llama: Backend = {
  runtime,
  install,
  fileKinds: () => ['gguf'],
  declaresTensors: true,
  threadsParameter: 'threads',

  configure({ engine, config, parameters, report }) {
    checkTensors(config, report);
    const settings = {
      cacheTokens: readCount(parameters, 'cache_tokens', 2, 2 ** 24),
      maxSequences: readCount(parameters, 'max_sequences', 1, 128),
      threads: readCount(parameters, 'threads', 1, 512),
      gpuLayers: parameters.integer('gpu_layers', 10_000),
      // A mapped file would follow a later write, and crash the server if it shrank.
      mapsWeights: parameters.boolean(MAP_WEIGHTS) ?? false,
    };

    return async ({ config, source, files: [file] }) => {
      const gguf = file?.inspection.gguf;
      if (!gguf) throw new NereidError('INTERNAL', 'the GGUF file was not inspected');
      const problem = findGgufProblem(gguf);
      if (problem) return report.error('wrong-format', { file: file.path }, problem.message, problem.fix);
      const { contextLength, tokenBytes, defaults } = summarizeGguf(gguf);
      const hostCacheBytes = usableMemory() * CACHE_SHARE;
      const options = { ...settings, name: config.name, contextLength, tokenBytes, defaults, hostCacheBytes };
      return { model: await engine.runtimes.open('llama', source, options), config: withTensors(config) };
    };
  },

  explain(message) {
    if (/unknown (model architecture|pre-tokenizer)/.test(message))
      return 'the model is newer than this llama.cpp; build a later one, and pass --runtime-path llama=PATH';
    if (/failed to (allocate|initialize the context)|unable to allocate|cudaMalloc/.test(message))
      return 'lower the parameter cache_tokens, set gpu_layers to keep some layers on the CPU, or use a smaller quantization';
    if (/split|failed to open GGUF/.test(message))
      return 'keep all parts of a split model together under their own names, with the first as default_model_filename';
    return undefined;
  },
};

function readCount(parameters: ParameterReader, key: string, least: number, most: number): number | undefined {
  return parameters.read(key, `an integer from ${least} to ${most}`, (text) =>
    /^\d+$/.test(text) && Number(text) >= least && Number(text) <= most ? Number(text) : undefined,
  );
}
