/** Runs a model in its own library, through python/pull, for its answers and for an ONNX export. */

import { spawn } from 'node:child_process';
import { join, posix } from 'node:path';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { invalid, NereidError } from '../../base/errors.js';
import { lackOfRoom } from '../../base/full-disk.js';
import { PACKAGE_ROOT } from '../../base/package.js';
import { isRecord } from '../../base/rules.js';
import type { Finding } from '../../protocol/findings.js';
import type { ModulesJsonEntry } from './sentence-transformers.js';
import type { ModelSource } from './source.js';

/** How the library runs a model. */
export type ModelKind =
  | 'embedding'
  | 'cross-encoder'
  | 'text-classification'
  | 'entities'
  | 'answers'
  | 'image-embedding'
  | 'image-classification'
  | 'detection';

/** One input, by the names of the ensemble's inputs, with an embedding, every label's score, or what is found in it. */
export interface Sample {
  inputs: Record<string, string>;
  answer: number[] | Finding[];
}

/** What a model's own library answers, for each sample alone. */
export interface Reference {
  /** The library's name and version. */
  library: string;
  samples: Sample[];
}

export interface LibraryRun {
  python: string;
  source: ModelSource;
  modules: ModulesJsonEntry[] | undefined;
  kind: ModelKind;
  /** Set for the network's own output, in place of the task's answer. */
  isRaw: boolean;
  /** Set if the export includes sentence-transformers' pooling and the modules after it. */
  exportsPooling: boolean;
  /** The most tokens that the network can take. */
  positions: number | undefined;
  trustRemoteCode: boolean;
  /** An empty folder for the copy of the model that Python reads. */
  folder: string;
  /** The folder to export model.onnx and the tokenizer to, if an export is wanted. */
  output: string | undefined;
  signal: AbortSignal;
  step(name: string): void;
}

/** A line of the script's output. */
interface Message {
  step?: string;
  needsWeights?: true;
  reference?: Reference;
  error?: string;
}

/** The configs and vocabularies that the libraries read. */
const SMALL_FILES = /\.(json|txt|model|spm|codes|bpe|tiktoken|jinja)$/;
const MAX_SMALL_BYTES = 64e6;

export const PYTHON_ENVIRONMENT = {
  // Python gets only the files that it is handed.
  HF_HUB_OFFLINE: '1',
  // A pickled checkpoint may hold tensors and nothing else, whatever a library asks for.
  TORCH_FORCE_WEIGHTS_ONLY_LOAD: '1',
  TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD: '0',
  HF_HUB_DISABLE_PROGRESS_BARS: '1',
  CUDA_VISIBLE_DEVICES: '',
};

/** The lines of Python's output that an error shows, if Python did not say what went wrong. */
const LOG_LINES = 12;

/** The folder that has the network's config and weights. */
export function transformerFolder(modules: ModulesJsonEntry[] | undefined): string {
  return posix.normalize(modules?.find(({ kind }) => kind === 'Transformer')?.folder ?? '.');
}

/** Throws if the library would run code that came with the model. `configs` are its JSON files that can name some. */
export function refuseRemoteCode(
  id: string,
  configs: Record<string, unknown>[],
  modules: ModulesJsonEntry[] = [],
): void {
  const classes = configs.flatMap(({ auto_map }) => (isRecord(auto_map) ? Object.values(auto_map) : [auto_map]).flat());
  const foreign = modules.map(({ type }) => type).filter((type) => !type.startsWith('sentence_transformers.'));
  const [code] = [...classes, ...foreign].filter(Boolean);
  if (!code) return;
  const problem = `${id} comes with Python code of its own (${code}), which pull does not run unasked`;
  throw new NereidError('UNSUPPORTED', `${problem}; read that code, and pass --trust-remote-code if you trust it`);
}

/** Copies the configs and vocabularies in `folders` to `target`. A model's code is copied only if it is trusted. */
export async function saveSmallFiles(
  source: ModelSource,
  folders: string[],
  target: string,
  trustsCode: boolean,
): Promise<void> {
  for (const file of source.files.values()) {
    const isWanted = SMALL_FILES.test(file.path) || (trustsCode && file.path.endsWith('.py'));
    if (isWanted && folders.includes(posix.dirname(file.path)) && (file.size ?? 0) <= MAX_SMALL_BYTES)
      await source.save(file, join(target, file.path));
  }
}

/** Says how a Python process ended, with the last lines of its `log`. `end` is a signal's name, or `status N`. */
export function describeEnd(end: string, log: string): string {
  const advice = end === 'SIGKILL' ? '; it may have run out of memory' : '';
  return `ended with ${end}${advice}\n${log.trim().split('\n').slice(-LOG_LINES).join('\n')}`.trim();
}

/** The weights are fetched only once Python has accepted the config and the tokenizer. */
export async function runLibrary(request: LibraryRun): Promise<Reference> {
  const { source, modules = [], folder, signal } = request;
  const folders = [...new Set(['.', ...modules.map((module) => posix.normalize(module.folder))])];
  const weights = (await Promise.all(folders.map((each) => source.listWeights(each)))).flat();
  await saveSmallFiles(source, folders, folder, request.trustRemoteCode);

  const job = {
    folder,
    transformer: join(folder, transformerFolder(modules)),
    kind: request.kind,
    is_raw: request.isRaw,
    exports_pooling: request.exportsPooling,
    positions: request.positions ?? null,
    trust_remote_code: request.trustRemoteCode,
    output: request.output ?? null,
  };
  const child = spawn(request.python, ['-B', join(PACKAGE_ROOT, 'python/pull'), JSON.stringify(job)], {
    // Transformers copies trusted code to HF_MODULES_CACHE in order to import it.
    env: { ...process.env, ...PYTHON_ENVIRONMENT, HF_MODULES_CACHE: join(folder, '.modules') },
    signal,
  });
  const log = text(child.stderr);
  const ended = new Promise<string>((resolve) => {
    child.on('close', (code, killedBy) => resolve(killedBy ?? `status ${code}`));
  });
  // An abort or a broken pipe ends the output, which is handled below.
  for (const emitter of [child, child.stdin]) emitter.on('error', () => {});
  try {
    for await (const line of createInterface({ input: child.stdout })) {
      // A sitecustomize.py may print before the script starts.
      const { step, needsWeights, reference, error }: Message = line.startsWith('{"') ? JSON.parse(line) : {};
      if (reference) return reference;
      if (error) throw explainFailure(request, error);
      if (step) request.step(step);
      if (!needsWeights) continue;
      for (const file of weights) await source.save(file, join(folder, file.path));
      child.stdin.end('\n');
    }
    throw invalid(`on ${source.id}, ${request.python} ${describeEnd(await ended, await log)}`);
  } finally {
    child.kill('SIGKILL');
    await ended;
  }
}

function explainFailure({ source, folder }: LibraryRun, error: string): Error {
  // The scratch folder's owner words the error for a full disk.
  if (lackOfRoom(error)) return new Error(error);
  return new NereidError('UNSUPPORTED', `${source.id} ${error.replaceAll(folder, source.id)}`);
}
