/** Pulls a language model for the llama backend: a GGUF file as it is, or else the model's own weights, converted. */

import { writeFile } from 'node:fs/promises';
import { join, posix } from 'node:path';
import { RuntimeLoader } from '../../backends/discovery/loader.js';
import { installLlama } from '../../backends/llama/install.js';
import { llamaCpp } from '../../backends/llama/runtime.js';
import { invalid, NereidError } from '../../base/errors.js';
import { kindOf } from '../../base/files.js';
import { SILENT } from '../../base/logger.js';
import { isRecord } from '../../base/rules.js';
import type { Engine } from '../../native/engine.js';
import { resolveOptions } from '../../options/options.js';
import type { StagingArea } from '../../repository/staging.js';
import { withEngine } from '../../server/create.js';
import { CONVERTIBLE, converterPath, convertToGguf } from './gguf-conversion.js';
import { chooseGguf, type GgufChoice, listGgufModels, withQuantization } from './gguf-files.js';
import { refuseRemoteCode } from './library.js';
import { writeRecord } from './record.js';
import type { ReferenceOptions } from './reference.js';
import type { ModelSource, SourceFile } from './source.js';
import type { SurveyOptions } from './survey.js';
import { isCausalModel } from './tasks.js';
import { loadStaged } from './verify.js';

export type LanguageModelOptions = GgufChoice & ReferenceOptions & Pick<SurveyOptions, 'task' | 'export' | 'warn'>;

/** What a pull of a language model wrote. */
export interface LanguageModelSummary {
  /** The GGUF file that was taken, or the weights that one was made from. */
  file: string;
  hasChatTemplate: boolean;
}

/** Whether to pull `source` for generating text. Asking for an ONNX file or a task says no. */
export async function isLanguageModel(
  source: ModelSource,
  { file, task, export: exports }: LanguageModelOptions,
): Promise<boolean> {
  if (file || task || exports) return Boolean(file?.endsWith('.gguf'));
  if (source.findWeights('.') && !source.files.has('modules.json'))
    return isCausalModel(await readObject(source, 'config.json'), source.task);
  const hasOnnx = [...source.files.keys()].some((path) => path.endsWith('.onnx'));
  return !hasOnnx && !source.findWeights('.') && listGgufModels(source).length > 0;
}

/** Writes the model `name` into the staging area, and checks that it generates. */
export async function stageLanguageModel(
  source: ModelSource,
  name: string,
  staging: StagingArea,
  options: LanguageModelOptions,
): Promise<LanguageModelSummary> {
  const { file, task, export: exports, compare, quantization } = options;
  if (task || exports || compare === 'always')
    throw invalid(
      `${source.id} is pulled as GGUF, to which --task, --export and --compare do not apply; leave them out`,
    );
  if (file && quantization)
    throw invalid('--file names a GGUF file, which has its own quantization; leave out --quantization');
  const weights = source.findWeights('.');
  const isPublished =
    file || !weights || (quantization && withQuantization(listGgufModels(source), quantization).length > 0);
  const parts = isPublished ? chooseGguf(source, options) : [];
  if (!isPublished) await checkConvertible(source, options);

  const folder = join(staging.models, name);
  await withEngine(resolveOptions({}), async (engine) => {
    await loadLlama(engine, !isPublished, options);
    if (isPublished) return saveParts(source, parts, folder, options);
    const target = join(folder, '1/model.gguf');
    await convertToGguf(
      { source, quantization: quantization?.toUpperCase(), engine, work: staging.work, target },
      options,
    );
  });
  const taken = (parts[0] ?? weights)?.path ?? '';
  const commits = source.commit ? { [source.id]: source.commit } : {};
  await writeRecord(folder, { model: source.id, file: taken, commits, members: [] });
  options.step('loading the model');
  return { file: taken, hasChatTemplate: await verify(source.id, staging.models, name, options) };
}

async function readObject(source: ModelSource, path: string): Promise<Record<string, unknown>> {
  const file = source.files.get(path);
  const value = file && (await source.readJson(file));
  return isRecord(value) ? value : {};
}

async function checkConvertible(
  source: ModelSource,
  { quantization, trustRemoteCode }: LanguageModelOptions,
): Promise<void> {
  if (quantization && !CONVERTIBLE.includes(quantization.toUpperCase()))
    throw invalid(`--quantization takes one of ${CONVERTIBLE.join(', ')} for a conversion, got '${quantization}'`);
  const configs = await Promise.all(['config.json', 'tokenizer_config.json'].map((path) => readObject(source, path)));
  if (!trustRemoteCode) refuseRemoteCode(source.id, configs);
}

/** Loads llama.cpp, and installs it first if it, or the converter that comes with it, is missing. */
async function loadLlama(engine: Engine, converts: boolean, { inform, warn }: LanguageModelOptions): Promise<void> {
  const runtimes = new RuntimeLoader(engine, {}, false, SILENT);
  const isMissing =
    'problem' in (await runtimes.find(llamaCpp)) || (converts && (await kindOf(converterPath())) === 'missing');
  if (isMissing) {
    inform('this model runs on llama.cpp, so Nereid installs that, once');
    await installLlama({ engine, logger: { ...SILENT, info: inform, warn } });
  }
  const loaded = await runtimes.load(llamaCpp);
  if ('problem' in loaded) throw new NereidError('UNAVAILABLE', `${loaded.problem}; run \`nereid install llama\``);
}

async function saveParts(
  source: ModelSource,
  parts: SourceFile[],
  folder: string,
  { inform }: LanguageModelOptions,
): Promise<void> {
  const [first, second] = parts.map(({ path }) => posix.basename(path));
  if (source.commit && listGgufModels(source).length > 1)
    inform(`taking ${first}; pass --quantization or --file for another`);
  // llama.cpp finds the other parts by the first one's name.
  for (const part of parts)
    await source.save(part, join(folder, '1', second ? posix.basename(part.path) : 'model.gguf'));
  if (second)
    await writeFile(
      join(folder, 'config.pbtxt'),
      `backend: "llama"\ndefault_model_filename: ${JSON.stringify(first)}\n`,
    );
}

/** Generates a token. Returns whether the model can chat. */
function verify(id: string, folder: string, name: string, { warn }: LanguageModelOptions): Promise<boolean> {
  // The smallest cache will do, and leaves the memory to the weights.
  const backendConfig = { llama: { cache_tokens: '512', 'nereid.map_weights': 'true' } };
  return loadStaged({ model: id, folder, warn, backendConfig }, async (server) => {
    for await (const _ of server.stream(name, { inputs: { text_input: 'Hello' }, parameters: { max_tokens: 1 } }));
    const chat = server.chat(name, { messages: [{ role: 'user', content: 'Hello' }], max_tokens: 1 });
    return chat.then(
      () => true,
      (error) => {
        warn(error.message);
        return false;
      },
    );
  });
}
