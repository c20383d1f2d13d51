/** The models that several suites use, with their requests and right answers. */

import { mkdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { pythonCommand } from '../ts/backends/discovery/python-packages.js';
import { messageOf } from '../ts/base/errors.js';
import { PACKAGE_ROOT } from '../ts/base/package.js';
import { createServer } from '../ts/index.js';
import { download } from './download.js';
import { bareAnswers, hasOnnxRuntime, type OnnxModel } from './onnxruntime.js';
import { runPython, script } from './python.js';
import { type Run, Unavailable } from './suite.js';
import { type Request, type Sample, seeded, toFloats, type Workload } from './workload.js';

export interface OnnxWorkload {
  model: OnnxModel;
  workload: Workload;
}

export const EXAMPLE_REPOSITORY = join(PACKAGE_ROOT, 'model_repository');
export const FP32_TOLERANCE = 1e-4;
/** Turns batching off. Batch sizes vary with the number of connections and models, and would hide what those cost. */
export const UNBATCHED = { onnxruntime: { 'nereid.batching': 'off' } };

const MINILM = 'Xenova/all-MiniLM-L6-v2';
/** The files that `nereid pull` reads: those of the ONNX conversion, and the settings that only its original has. */
const MINILM_FILES = {
  [MINILM]: ['onnx/model.onnx', 'config.json', 'tokenizer.json', 'tokenizer_config.json'],
  'sentence-transformers/all-MiniLM-L6-v2': ['modules.json', '1_Pooling/config.json', 'sentence_bert_config.json'],
};
const CALLERS = 64;

export async function addModel(repository: string, name: string, config: string, onnxFile?: string): Promise<void> {
  await mkdir(join(repository, name, '1'), { recursive: true });
  if (config) await writeFile(join(repository, name, 'config.pbtxt'), config);
  if (onnxFile) await symlink(onnxFile, join(repository, name, '1/model.onnx'));
}

export function needOnnxRuntime(): void {
  if (!hasOnnxRuntime()) throw new Unavailable('onnxruntime-node is not installed');
}

/** A model that costs next to nothing. */
export async function digits(run: Run): Promise<OnnxWorkload> {
  const model = { file: join(EXAMPLE_REPOSITORY, 'digits/1/model.onnx'), output: 'probabilities' };
  const next = seeded();
  const image = (): Request => ({
    pixels: { datatype: 'FP32', shape: [1, 64], data: Float32Array.from({ length: 64 }, () => next(17)) },
  });
  const requests = Array.from({ length: 250 }, image);
  if (!hasOnnxRuntime()) run.skip('the bare runtime', "it is not installed, so the reference is Nereid's lone answers");
  const answers = await (hasOnnxRuntime() ? bareAnswers(model, requests) : loneDigitAnswers(requests));
  const { output } = model;
  return {
    model,
    workload: { models: ['digits'], output, callers: CALLERS, requests, answers, tolerance: FP32_TOLERANCE },
  };
}

async function loneDigitAnswers(requests: readonly Request[]): Promise<Float32Array[]> {
  const server = await createServer({ modelRepository: EXAMPLE_REPOSITORY, models: ['digits'] });
  const answers: Float32Array[] = [];
  for (const inputs of requests) {
    answers.push(toFloats((await server.infer('digits', { inputs })).outputs.probabilities as Sample).slice());
  }
  await server.close();
  return answers;
}

/** Config for a model that returns `values` FP32 values unchanged, and its load. */
export function echo(values: number, callers: number, backend = 'identity'): { config: string; workload: Workload } {
  const next = seeded();
  const data = new Float32Array(values).map(() => next(1 << 20) / (1 << 20));
  const tensor = 'data_type: TYPE_FP32 dims: [-1]';
  return {
    config: `backend: "${backend}" max_batch_size: 1 input { name: "INPUT0" ${tensor} } output { name: "OUTPUT0" ${tensor} }`,
    workload: {
      models: ['echo'],
      output: 'OUTPUT0',
      callers,
      requests: [{ INPUT0: { datatype: 'FP32', shape: [1, values], data } }],
      answers: [data],
      tolerance: 0,
    },
  };
}

function fetchMiniLm(file: string, model = MINILM): Promise<string> {
  return download(model, file).catch((error) => {
    throw new Unavailable(`${model} could not be fetched: ${messageOf(error)}`);
  });
}

/** Fills `folder` with links to all-MiniLM-L6-v2's files, laid out as on Hugging Face. */
export async function linkMiniLm(folder: string): Promise<void> {
  for (const [model, files] of Object.entries(MINILM_FILES)) {
    for (const file of files) {
      await mkdir(dirname(join(folder, file)), { recursive: true });
      await symlink(await fetchMiniLm(file, model), join(folder, file));
    }
  }
}

/** The texts that a script prints, each with its token ids. */
export async function tokenizedTexts(name: string, ...args: number[]): Promise<{ text: string; ids: number[] }[]> {
  const { Tokenizer } = await import('@huggingface/tokenizers').catch(() => {
    throw new Unavailable('@huggingface/tokenizers is not installed');
  });
  const printed = await runPython(pythonCommand(), script(name), ...args).catch((error) => {
    throw new Unavailable(`its texts come from Python, which failed: ${messageOf(error)}`);
  });
  const tokenizer = new Tokenizer(JSON.parse(await readFile(await fetchMiniLm('tokenizer.json'), 'utf8')), {});
  return (JSON.parse(printed) as string[]).map((text) => ({ text, ids: tokenizer.encode(text).ids }));
}

/** The token ids of real sentences, in a fixed order that mixes their lengths. */
export async function sentenceTokens(): Promise<number[][]> {
  return (await tokenizedTexts('sentences.py')).map(({ ids }) => ids);
}

export function textRequest(ids: readonly number[], length = ids.length): Request {
  const tokens = (value: (at: number) => number): Sample => ({
    datatype: 'INT64',
    shape: [1, length],
    data: BigInt64Array.from({ length }, (_, at) => BigInt(value(at))),
  });
  return {
    input_ids: tokens((at) => ids[at] ?? 0),
    attention_mask: tokens((at) => Number(at < ids.length)),
    token_type_ids: tokens(() => 0),
  };
}

export async function miniLm(texts: readonly number[][]): Promise<OnnxWorkload> {
  needOnnxRuntime();
  const model = { file: await fetchMiniLm('onnx/model.onnx'), output: 'last_hidden_state' };
  const requests = texts.map((ids) => textRequest(ids));
  const answers = await bareAnswers(model, requests);
  const { output } = model;
  return {
    model,
    workload: { models: ['minilm'], output, callers: CALLERS, requests, answers, tolerance: FP32_TOLERANCE },
  };
}

/** Texts cut to one length, so that the bare runtime can batch the very same inputs with no padding. */
export async function miniLmAtLength(length: number): Promise<OnnxWorkload> {
  const long = (await sentenceTokens()).filter((ids) => ids.length >= length).slice(0, CALLERS);
  return miniLm(long.map((ids) => [...ids.slice(0, length - 1), ...ids.slice(-1)]));
}
