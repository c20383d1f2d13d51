/** `backend`, `platform` and `default_model_filename`, each filled in from the others or from the model's files. */

import { extname } from 'node:path';
import type { Report } from '../base/diagnostic.js';
import { nearest, suggest } from '../base/suggest.js';
import { at, type ModelConfig } from './schema.js';

/** In the order in which files are tried. */
const FORMATS = [
  { backend: 'tensorflow', platform: 'tensorflow_graphdef', file: 'model.graphdef' },
  { backend: 'tensorflow', platform: 'tensorflow_savedmodel', file: 'model.savedmodel' },
  { backend: 'tensorrt', platform: 'tensorrt_plan', file: 'model.plan' },
  { backend: 'onnxruntime', platform: 'onnxruntime_onnx', file: 'model.onnx' },
  { backend: 'openvino', platform: '', file: 'model.xml' },
  { backend: 'openvino', platform: '', file: 'model.onnx' },
  { backend: 'pytorch', platform: 'pytorch_libtorch', file: 'model.pt' },
  { backend: 'pytorch', platform: 'torch_aoti', file: 'model.pt2' },
  { backend: 'python', platform: '', file: 'model.py' },
  ...['ts', 'js', 'mts', 'mjs'].map((type) => ({ backend: 'javascript', platform: '', file: `model.${type}` })),
];

export const DEFAULT_FILES = FORMATS.map(({ file }) => file);

/** The built-in steps that a file of their own is enough for. */
export const STEP_FILES = { tokenizer: 'tokenizer.json', image: 'preprocessor_config.json' };

const OTHER_EXTENSIONS = new Map(
  Object.entries({ '.engine': '.plan', '.trt': '.plan', '.pth': '.pt', '.torchscript': '.pt', '.ort': '.onnx' }),
);

/** What a model file with this name's extension is called in a repository. */
export function usualName(file: string): string | undefined {
  const extension = extname(file).toLowerCase();
  const name = `model${OTHER_EXTENSIONS.get(extension) ?? extension}`;
  return DEFAULT_FILES.includes(name) ? name : undefined;
}

/** The file's name inside a version folder. */
export function modelFileName({ default_model_filename, platform }: ModelConfig): string {
  return default_model_filename || (FORMATS.find((format) => format.platform === platform)?.file ?? '');
}

/** `files` are the names in a version folder. It leaves `backend` empty if nothing tells. */
export function fillPlatform(config: ModelConfig, files: readonly string[]): void {
  const { backend, platform, default_model_filename: file } = config;
  const family = FORMATS.filter((format) => (backend ? format.backend === backend : true));
  const format = platform
    ? family.find((known) => known.platform === platform)
    : (family.find((known) => (file ? known.file === usualName(file) : files.includes(known.file))) ??
      (backend ? family[0] : undefined));

  if (format) {
    config.backend = format.backend;
    config.platform = format.platform;
    // Triton leaves the name empty where this platform is written out, and its config route shows that.
    if (platform !== 'pytorch_libtorch') config.default_model_filename ||= format.file;
  } else if (!backend && !platform) {
    // Beside weights, these belong to a model that cannot be served as it lies, which is what to report.
    const hasOnlyText = files.every((other) => /^\.|\.(json|txt|md)$/.test(other));
    const step = hasOnlyText && Object.entries(STEP_FILES).find(([, known]) => files.includes(known));
    if (step) config.backend = step[0];
  }
}

/** Reports a `backend` or `platform` that is wrong, and puts in its place what was most likely meant. */
export function correctPlatform(config: ModelConfig, report: Report): void {
  correctBackend(config, report);
  const { name, backend, platform, default_model_filename } = config;
  if (platform === 'ensemble' && backend) {
    const problem = `ensemble '${name}' must have platform type 'ensemble' and empty backend type`;
    report.error('invalid-platform', at(config, 'backend'), problem, 'remove `backend`');
    config.backend = '';
  }
  const platforms = FORMATS.flatMap((format) =>
    format.platform && (!backend || format.backend === backend) ? format.platform : [],
  );
  // Any other backend may give `platform` a meaning of its own.
  if (['', 'ensemble', ...platforms].includes(platform) || platforms.length === 0) return;

  const implied = backend || FORMATS.find(({ file }) => file === default_model_filename)?.backend;
  const problem = implied
    ? `unexpected 'platform' and 'backend' pair, got:${platform}, ${implied}`
    : `unexpected platform type '${platform}' for ${name}`;
  const fail = (fix: string) => report.error('invalid-platform', at(config, 'platform'), problem, fix);
  if (!backend && FORMATS.some((format) => format.backend === platform && !format.platform)) {
    fail(`remove \`platform\`, and add \`backend: "${platform}"\``);
    Object.assign(config, { backend: platform, platform: '' });
    return;
  }
  const choices = backend ? platforms : [...platforms, 'ensemble'];
  const meant =
    choices.find((known) => choices.length === 1 || known.includes(platform.toLowerCase())) ??
    nearest(platform, choices);
  fail(suggest(meant ?? platform, choices));
  config.platform = meant ?? (backend ? '' : platform);
}

const OTHER_BACKEND_NAMES = new Map(
  Object.entries({
    onnx: 'onnxruntime',
    torch: 'pytorch',
    libtorch: 'pytorch',
    torchscript: 'pytorch',
    trt: 'tensorrt',
  }),
);

function correctBackend(config: ModelConfig, report: Report): void {
  const { backend, platform } = config;
  const fail = (fix: string) => report.error('unknown-backend', at(config, 'backend'), unknownBackend(backend), fix);
  if (backend === 'ensemble' && !platform) {
    fail('remove `backend`, and add `platform: "ensemble"`');
    Object.assign(config, { backend: '', platform: 'ensemble' });
    return;
  }
  const known = FORMATS.map((format) => format.backend);
  // A longer name, such as `tensorrtllm`, is another backend and no slip.
  if (
    !backend ||
    known.some((name) => backend.startsWith(name) && !FORMATS.some((format) => format.platform === backend))
  )
    return;
  const meant =
    FORMATS.find((format) => format.platform === backend)?.backend ??
    OTHER_BACKEND_NAMES.get(backend.toLowerCase()) ??
    nearest(backend, known);
  if (!meant) return;
  fail(`write \`backend: "${meant}"\``);
  config.backend = meant;
}

export function unknownBackend(backend: string): string {
  return `unable to find backend library for backend '${backend}'`;
}
