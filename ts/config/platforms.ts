/** `backend`, `platform` and `default_model_filename`, each filled in from the others or from the model's files. */

import { extname } from 'node:path';
import type { Report } from '../diagnostic.js';
import { suggest } from '../suggest.js';
import { at, type ModelConfig } from './schema.js';

/** In the order in which files are tried. */
const FORMATS = [
  { backend: 'tensorflow', platform: 'tensorflow_graphdef', file: 'model.graphdef' },
  { backend: 'tensorflow', platform: 'tensorflow_savedmodel', file: 'model.savedmodel' },
  { backend: 'tensorrt', platform: 'tensorrt_plan', file: 'model.plan' },
  { backend: 'onnxruntime', platform: 'onnxruntime_onnx', file: 'model.onnx' },
  { backend: 'openvino', platform: '', file: 'model.xml' },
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
export function fillPlatform(config: ModelConfig, files: readonly string[], report: Report): void {
  const { name, backend, platform, default_model_filename: file } = config;
  if (platform === 'ensemble') {
    if (backend) {
      report.error(
        'invalid-platform',
        at(config, 'backend'),
        `ensemble '${name}' must have platform type 'ensemble' and empty backend type`,
        'remove `backend`',
      );
    }
    config.backend = '';
    return;
  }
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
  } else if (platform) {
    // By its backend alone, the rest can still be checked.
    if (rejectPlatform(config, family, report) && backend)
      fillPlatform(Object.assign(config, { platform: '' }), files, report);
  } else if (!backend) {
    // Beside weights, these belong to a model that cannot be served as it lies, which is what to report.
    const hasOnlyText = files.every((other) => /^\.|\.(json|txt|md)$/.test(other));
    const step = hasOnlyText && Object.entries(STEP_FILES).find(([, known]) => files.includes(known));
    if (step) config.backend = step[0];
  }
}

function rejectPlatform(config: ModelConfig, family: typeof FORMATS, report: Report): boolean {
  const { name, backend, platform, default_model_filename } = config;
  const platforms = family.map((format) => format.platform).filter(Boolean);
  // Any other backend may give `platform` a meaning of its own.
  if (platforms.length === 0) return false;
  const implied = backend || FORMATS.find(({ file }) => file === default_model_filename)?.backend;
  const problem = implied
    ? `unexpected 'platform' and 'backend' pair, got:${platform}, ${implied}`
    : `unexpected platform type '${platform}' for ${name}`;
  const named = family.find((format) => platform && format.platform.includes(platform.toLowerCase()))?.platform;
  // Backends with no platform of their own are often written here.
  const isBackend = !backend && FORMATS.some((format) => format.backend === platform && !format.platform);
  const [only] = platforms.length === 1 ? platforms : [];
  const fix = isBackend
    ? `remove \`platform\`, and add \`backend: "${platform}"\``
    : suggest(only ?? named ?? platform, [...platforms, ...(backend ? [] : ['ensemble'])]);
  report.error('invalid-platform', at(config, 'platform'), problem, fix);
  return true;
}
