/** `backend`, `platform` and `default_model_filename`, each filled in from the others or from the model's files. */

import { basename, extname } from 'node:path';
import type { DiagnosticCollector } from '../base/diagnostic.js';
import { nearest, suggest } from '../base/suggest.js';
import { BACKEND_TABLE, type NameOfStepWithFile } from '../options/backend-table.js';
import { at, type ModelConfig } from './schema.js';

/** The order in which Triton tries these backends' files. Those of the other backends come afterwards. */
const DETECTED_FIRST = ['tensorflow', 'tensorrt', 'onnxruntime', 'openvino'];

const IN_DETECTION_ORDER = [
  ...DETECTED_FIRST.flatMap((first) => BACKEND_TABLE.filter(({ name }) => name === first)),
  ...BACKEND_TABLE.filter(({ name }) => !DETECTED_FIRST.includes(name)),
];

/** The files that identify a backend, in the order in which they are tried. */
const FORMATS = IN_DETECTION_ORDER.flatMap(({ name: backend, files = [] }) =>
  files
    .filter(({ mustBeNamed }) => !mustBeNamed)
    .map(({ name, platform = '', extensions = [], needsFullName, modelType }) => ({
      backend: backend as string,
      platform,
      file: name,
      extensions,
      needsFullName,
      modelType,
    })),
);

export const DEFAULT_FILES = FORMATS.map(({ file }) => file);

/** The built-in steps that a file of their own is enough for. */
export const STEP_FILES = Object.fromEntries(
  BACKEND_TABLE.flatMap(({ name, stepFile }) => (stepFile ? [[name, stepFile]] : [])),
) as Record<NameOfStepWithFile, string>;

/** The standard name in a repository for a model file with this extension, such as `model.plan` for `a.engine`. */
export function usualName(file: string): string | undefined {
  const extension = extname(file).toLowerCase();
  const matches = (format: (typeof FORMATS)[number]) =>
    format.file === basename(file) ||
    (!format.needsFullName && (format.file === `model${extension}` || format.extensions.includes(extension)));
  return FORMATS.find(matches)?.file;
}

/** The file's name inside a version folder. */
export function modelFileName({ default_model_filename, platform }: ModelConfig): string {
  return default_model_filename || (FORMATS.find((format) => format.platform === platform)?.file ?? '');
}

/**
 * Fills in `backend`, `platform` and the file's name. `files` are the names in a version folder. `backend` stays empty
 * if nothing identifies it.
 */
export function fillPlatform(config: ModelConfig, files: readonly string[]): void {
  const { backend, platform, default_model_filename: file } = config;
  const modelType = config.parameters.get('model_type')?.string_value;
  const own = FORMATS.filter((format) => (backend ? format.backend === backend : true));
  const family = [...own.filter((format) => backend && modelType && format.modelType === modelType), ...own];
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
    // Beside weights, a step's file is part of a model that is not servable as it is, and that is what to report.
    const hasOnlyText = files.every((other) => /^\.|\.(json|txt|md)$/.test(other));
    const step = hasOnlyText && Object.entries(STEP_FILES).find(([, known]) => files.includes(known));
    if (step) config.backend = step[0];
  }
}

/** Reports a `backend` or `platform` that is wrong, and puts in its place what was most likely meant. */
export function correctPlatform(config: ModelConfig, report: DiagnosticCollector): void {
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

function correctBackend(config: ModelConfig, report: DiagnosticCollector): void {
  const { backend, platform } = config;
  const fail = (fix: string) => report.error('unknown-backend', at(config, 'backend'), unknownBackend(backend), fix);
  if (backend === 'ensemble' && !platform) {
    fail('remove `backend`, and add `platform: "ensemble"`');
    Object.assign(config, { backend: '', platform: 'ensemble' });
    return;
  }
  const known = FORMATS.map((format) => format.backend);
  // A longer name, such as `tensorrtllm`, is another backend rather than a typo.
  if (
    !backend ||
    known.some((name) => backend.startsWith(name) && !FORMATS.some((format) => format.platform === backend))
  )
    return;
  const meant =
    FORMATS.find((format) => format.platform === backend)?.backend ??
    BACKEND_TABLE.find(({ aliases }) => aliases?.includes(backend.toLowerCase()))?.name ??
    nearest(backend, known);
  if (!meant) return;
  fail(`write \`backend: "${meant}"\``);
  config.backend = meant;
}

export function unknownBackend(backend: string): string {
  return `unable to find backend library for backend '${backend}'`;
}
