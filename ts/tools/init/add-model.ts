/** Adds a model file to a repository. The model is loaded first, and nothing is written if that fails. */

import { constants, cp, mkdir, writeFile } from 'node:fs/promises';
import { basename, dirname, join, parse, relative, resolve } from 'node:path';
import type { ServerContext } from '../../backends/context.js';
import { findProblem, servedName } from '../../backends/formats.js';
import { checkOnnx, inspectFile } from '../../backends/model-file.js';
import { TREES_MAX_BATCH_SIZE } from '../../backends/trees/backend.js';
import { type Diagnostic, DiagnosticCollector } from '../../base/diagnostic.js';
import { invalid, LoadError, NereidError } from '../../base/errors.js';
import { kindOf } from '../../base/files.js';
import { repositoryFlag } from '../../base/shell.js';
import { parseJsonConfig } from '../../config/from-json.js';
import { fillPlatform, usualName } from '../../config/platforms.js';
import { printTensor, quote } from '../../config/print.js';
import { create, type ModelConfig, type TensorConfig } from '../../config/schema.js';
import { ModelManager } from '../../models/control/manager.js';
import { describeModel } from '../../models/plan/description.js';
import { hasVersions, isClutter } from '../../repository/layout.js';
import { present, withStaging } from '../../repository/staging.js';
import { backendLines, findFixedRows, writeConfig } from './config.js';

/** The model that `nereid init` is to add. */
export interface AddModelRequest {
  file: string;
  repository: string;
  name: string | undefined;
  maxBatchSize: number | undefined;
  /** The tensors from the flags, for a format that declares none. */
  input: ModelConfig['input'];
  output: ModelConfig['output'];
}

/** The model that `nereid init` added. */
export interface AddModelResult {
  folder: string;
  /** The diagnostics of the trial load. An error here is about this machine, such as a missing runtime. */
  diagnostics: Diagnostic[];
  /** The size at which the file fixes what may be its batch axis. */
  fixedRows: bigint | undefined;
}

const DEFAULT_MAX_BATCH_SIZE = 8;

export async function addModel(request: AddModelRequest, context: ServerContext): Promise<AddModelResult> {
  const { file, repository, name = nameFor(file) } = request;
  if (!isModelName(name)) throw invalid(`'${name}' is no name for a model; pass another with --name`);
  if ((await kindOf(repository)) === 'file')
    throw invalid(`${repository} is a file; --model-repository takes a folder`);
  if (await hasVersions(repository))
    throw invalid(
      `${repository} is a model's folder, not a repository; pass ${repositoryFlag(dirname(resolve(repository)))}`,
    );
  const folder = join(repository, name);
  if ((await present(repository, [name])).length > 0) {
    const fix = `pass another --name, or --new-version to add a version to it`;
    throw new NereidError('ALREADY_EXISTS', `${folder} is already there; ${fix}`);
  }
  const { main, copies } = await listFiles(file, context);
  const { input, output, maxBatchSize = input.length > 0 ? DEFAULT_MAX_BATCH_SIZE : undefined } = request;
  const seed = create('ModelConfig', { name, input, output, max_batch_size: maxBatchSize ?? 0 });
  fillPlatform(seed, [main]);
  if (main === 'model.tflite') Object.assign(seed, { backend: 'openvino', default_model_filename: main });
  if (seed.backend === 'pytorch' && (input.length === 0 || output.length === 0)) {
    const flags = '--input=INPUT__0:FP32:3,224,224 --output=OUTPUT__0:FP32:1000';
    throw invalid(`PyTorch's files do not declare their tensors; name each without its batch axis, as in ${flags}`);
  }

  return withStaging(repository, async (staging) => {
    const path = join(staging.models, name);
    await copyFiles(copies, join(path, '1'));
    const sized = (size: number) => ({ 'default-max-batch-size': String(size) });
    const backendConfig = { '*': sized(DEFAULT_MAX_BATCH_SIZE), fil: sized(TREES_MAX_BATCH_SIZE) };
    const attempt = async (text: string) => {
      await writeFile(join(path, 'config.pbtxt'), text);
      return tryLoading({ name, path }, folder, { ...context, settings: { ...context.settings, backendConfig } });
    };
    const { config = seed } = await attempt(trialConfig(seed, maxBatchSize));
    const { diagnostics } = await attempt(writeConfig(config));
    staging.publish([name], []);
    return { folder, diagnostics, fixedRows: findFixedRows(config) };
  });
}

export function isModelName(name: string): boolean {
  return /^[^./\p{Cc}][^/\p{Cc}]*$/u.test(name) && !isClutter(name);
}

/** The model's default name: the file's, or if that is generic such as `model`, the nearest folder's that is not. */
export function nameFor(file: string): string {
  const names = [parse(file).name, ...dirname(resolve(file)).split('/').reverse()];
  return (names.find((name) => !/^(model|saved_model|onnx|\d*)$/.test(name)) ?? 'model').normalize();
}

/** What to copy into the version folder. The file's contents decide its name there, where they can. */
export async function listFiles(
  file: string,
  context: ServerContext,
): Promise<{ main: string; copies: [string, string][] }> {
  const { engine } = context;
  const kind = await kindOf(file);
  if (kind === 'missing') throw invalid(`${file} does not exist`);
  if (kind === 'folder') {
    if ((await kindOf(join(file, 'saved_model.pb'))) === 'file')
      return { main: 'model.savedmodel', copies: [[file, 'model.savedmodel']] };
    throw invalid(`${file} is a folder; name the model file in it`);
  }
  if (basename(file) === 'saved_model.pb') return listFiles(dirname(file), context);
  const inspection = await inspectFile(engine, file);
  const isScript = inspection.kind === 'unknown' && /\.(py|m?[jt]s)$/.test(file);
  const main = isScript ? usualName(file) : servedName(inspection.kind);
  const contents = inspection.kind === 'onnx' && !inspection.damage ? await checkOnnx(inspection, file) : undefined;
  const problem = isScript ? undefined : (findProblem(inspection, basename(file)) ?? contents?.problems[0]);
  if (problem || !main) throw invalid(`${problem?.message}\nhelp: ${problem?.fix}`);
  const weights = (contents?.weights ?? []).map((path): [string, string] => [path, relative(dirname(file), path)]);
  if (main === 'model.xml') weights.push([join(dirname(file), `${parse(file).name}.bin`), 'model.bin']);
  return { main, copies: [[file, main], ...weights] };
}

export async function copyFiles(copies: readonly [from: string, to: string][], folder: string): Promise<void> {
  await mkdir(folder, { recursive: true });
  const how = { recursive: true, dereference: true, mode: constants.COPYFILE_FICLONE };
  for (const [from, to] of copies) await cp(from, join(folder, to), how);
}

/**
 * A config with only what the flags gave, for the load to complete.
 * Tensors from flags are tested by a warm-up with zeros.
 */
function trialConfig(seed: ModelConfig, maxBatchSize: number | undefined): string {
  const { input, output } = seed;
  const sample = ({ name, data_type, dims }: TensorConfig) =>
    `inputs { key: ${quote(name)} value { data_type: ${data_type} dims: [${dims}] zero_data: true } }`;
  const canTry = input.length > 0 && input.every(({ dims }) => !dims.includes(-1n));
  return [
    ...backendLines(seed),
    maxBatchSize === undefined ? '' : `max_batch_size: ${maxBatchSize}`,
    ...input.map((tensor) => printTensor('input', tensor)),
    ...output.map((tensor) => printTensor('output', tensor)),
    canTry ? `model_warmup { name: "zeros" batch_size: 1 ${input.map(sample).join(' ')} }` : '',
  ].join('\n');
}

/** Loads the model, and returns the completed config unless a runtime is missing. Diagnostics point at `finalPath`. */
export async function tryLoading(
  { name, path }: { name: string; path: string },
  finalPath: string,
  context: ServerContext,
): Promise<{ config?: ModelConfig; diagnostics: Diagnostic[] }> {
  const manager = new ModelManager(context);
  const withFinalPaths = (diagnostics: readonly Diagnostic[]) =>
    diagnostics.map((it) =>
      Object.assign(it, {
        file: it.file?.replace(path, finalPath) ?? null,
        message: it.message.replaceAll(path, finalPath),
      }),
    );
  try {
    const { diagnostics } = await manager.loadFolder({ name, path, namesakes: [] });
    const config = parseJsonConfig(describeModel(context.engine, name).config, new DiagnosticCollector());
    return { config, diagnostics: withFinalPaths(diagnostics) };
  } catch (error) {
    if (!(error instanceof LoadError)) throw error;
    const diagnostics = withFinalPaths(error.diagnostics);
    if (diagnostics.every(({ code }) => code === 'missing-runtime')) return { diagnostics };
    throw new LoadError('the model does not load, so nothing was written', diagnostics);
  } finally {
    await manager.unload(name);
  }
}
