/** Reads one model's folder: its config, its versions, and which backend serves it. */

import { join } from 'node:path';
import type { DiagnosticCollector } from '../base/diagnostic.js';
import { kindOf, list } from '../base/files.js';
import { shellWord } from '../base/shell.js';
import { nearest } from '../base/suggest.js';
import { parseJsonConfig } from '../config/from-json.js';
import { type ConfigParseResult, readConfig } from '../config/parse.js';
import { correctPlatform, fillPlatform, usualName } from '../config/platforms.js';
import { quote } from '../config/print.js';
import { at, create, type ModelConfig } from '../config/schema.js';
import { reportBrokenLink } from './access.js';
import { bestMatches, findStrays, isClutter, MODEL_NAME_TESTS, moveFix } from './layout.js';
import { isPickleName, PICKLE_DESCRIPTION, PICKLE_FIX } from './pickles.js';
import type { RemoteModelFolder } from './storage/folder.js';
import { readConfigText } from './text.js';
import { findVersions } from './version-folders.js';
import { selectVersions } from './versions.js';

/** The settings that affect how a model's config is found and parsed. */
export interface ConfigReadOptions {
  modelConfigName?: string;
  autoCompleteConfig: boolean;
  maxNestingDepth: number;
  /** A config in JSON that came with the load request, and replaces the model's config file. */
  config?: string | undefined;
}

export interface ModelConfigAndVersions {
  /** The model's config, with its name, backend and platform filled in. */
  config: ModelConfig;
  /** The versions that the config's `version_policy` selects, in ascending order. */
  versions: bigint[];
}

/**
 * Reads a model's config and versions. It may return them even after reporting an error, so that more can be checked.
 */
export async function readModel(
  folder: ModelFolder,
  options: ConfigReadOptions,
  report: DiagnosticCollector,
): Promise<ModelConfigAndVersions | undefined> {
  const { name, path } = folder;
  if (folder.namesakes.length > 0) {
    const problem = `model '${name}' is not unique across all model repositories: it is also at ${folder.namesakes.join(', ')}`;
    return report.error('duplicate-model', undefined, problem, 'rename or remove all but one');
  }
  const names = await list(path);
  const { config, isWhole } = (await findConfig(folder, names, options, report)) ?? {};
  if (config?.name && config.name.normalize() !== name.normalize()) {
    const problem = `unexpected directory name '${name}' for model '${config.name}', directory name must equal model name`;
    report.error('name-mismatch', at(config, 'name'), problem, `write \`name: ${quote(name)}\`, or rename the folder`);
  }
  if (config) correctPlatform(Object.assign(config, { name }), report);

  const { present, missing } = await findVersions(path, names, config?.default_model_filename, report);
  // An ensemble may have no version folder, because git and object stores drop empty folders. Version 1 is implied.
  const impliesVersion = present.length === 0 && (config ? config.platform === 'ensemble' : !missing?.isCertain);
  const problem = `at least one version must be available under the version policy of model '${name}'`;
  if (missing && !impliesVersion)
    report.error('no-version', { file: path }, `${problem}: ${missing.cause}`, missing.fix);
  if (!config || !isWhole) return undefined;

  const versions = selectVersions(config, impliesVersion ? [1n] : present, report);
  const newest = versions.at(-1);
  if (newest === undefined && present.length > 0) {
    const fix = 'remove `version_policy` to serve the latest';
    report.error(
      'no-version',
      at(config, 'version_policy'),
      `${problem}: it selects none of ${present.join(', ')}`,
      fix,
    );
  }
  const versionFolder = join(path, String(newest));
  const files = newest === undefined ? [] : await list(versionFolder);
  if (files.includes('config.pbtxt') && !names.includes('config.pbtxt')) {
    const file = join(versionFolder, 'config.pbtxt');
    const fix = await moveFix([file], () => join(path, 'config.pbtxt'));
    report.warning('unread-config', { file }, 'a config in a version folder is not read', fix);
  }
  fillPlatform(config, files);
  const isBareSavedModel = files.includes('saved_model.pb') && !files.includes(config.default_model_filename);
  if (isBareSavedModel && ['', 'tensorflow'].includes(config.backend))
    return reportBareSavedModel(versionFolder, files, report);
  if (!config.backend && !config.platform && newest !== undefined)
    await explainNoBackend(config, versionFolder, files, report);
  return config.backend || config.platform ? { config, versions } : undefined;
}

export async function readConfigFile(
  file: string,
  report: DiagnosticCollector,
  maxDepth?: number,
): Promise<ConfigParseResult | undefined> {
  const text = await readConfigText(file, report);
  return text === undefined ? undefined : readConfig(text, file, report, maxDepth);
}

async function findConfig(
  { name, path }: ModelFolder,
  names: string[],
  options: ConfigReadOptions,
  report: DiagnosticCollector,
): Promise<ConfigParseResult | undefined> {
  if (options.config !== undefined) {
    const config = parseJsonConfig(options.config, report, options.maxNestingDepth);
    return config && { config, isWhole: true };
  }
  const usual = join(path, 'config.pbtxt');
  const alternative = options.modelConfigName ? [join(path, 'configs', `${options.modelConfigName}.pbtxt`)] : [];
  for (const file of [...alternative, usual])
    if ((await kindOf(file)) === 'file') return readConfigFile(file, report, options.maxNestingDepth);
  if (names.includes('config.pbtxt')) {
    if ((await kindOf(usual)) === 'missing') return reportBrokenLink(usual, 'error', report);
    const fix = 'put the file in its place; Docker makes a folder when the file to mount does not exist';
    return report.error('unreadable', { file: usual }, 'this is a folder, not a config', fix);
  }
  const lookalikes = bestMatches(
    names.filter((entry) => !isClutter(entry)).map((entry) => join(path, entry)),
    [
      (entry) =>
        /^config\.(pbtxt\.|pb\.)?txt$/i.test(entry) || Boolean(/t$/i.test(entry) && nearest(entry, ['config.pbtxt'])),
      (entry) => /config.*pbtxt/i.test(entry) || ['model.pbtxt', `${name}.pbtxt`].includes(entry),
    ],
  );
  const [file] = lookalikes;
  const rename = await moveFix(lookalikes, () => usual);
  if (file) report.warning('unread-config', { file }, 'this looks like a config, but is not read', rename);
  if (options.autoCompleteConfig) return { config: create('ModelConfig'), isWhole: true };
  const fix = rename ?? 'write a config.pbtxt, or leave config auto-completion on';
  return report.error('no-config', undefined, `model configuration is not provided for model '${name}'`, fix);
}

async function explainNoBackend(
  config: ModelConfig,
  folder: string,
  files: string[],
  report: DiagnosticCollector,
): Promise<void> {
  const strays = await findStrays(folder, [...MODEL_NAME_TESTS, (name) => Boolean(usualName(name))]);
  const [stray] = strays;
  // As in Triton, a model named `m.foo` has the backend `foo`.
  const [, suffix] = /^[^.]*\.([a-z].*)$/i.exec(config.name) ?? [];
  if (suffix && !stray) {
    config.backend = suffix;
    config.default_model_filename ||= `model.${suffix}`;
    return;
  }
  const pickle = !stray && files.find(isPickleName);
  if (pickle) {
    const problem = `Could not determine backend for model '${config.name}': ${pickle} is ${PICKLE_DESCRIPTION}`;
    return report.error('wrong-format', { file: join(folder, pickle) }, problem, PICKLE_FIX);
  }
  const seen = files.filter((name) => !isClutter(name));
  const found = seen.length > 0 ? `its version folder has only ${seen.join(', ')}` : 'its version folder is empty';
  const fix =
    (await moveFix(strays, (file) => join(folder, usualName(file) ?? ''))) ??
    `put the model in ${folder} under its format's name, such as model.onnx; \`nereid inspect FILE\` tells a file's format`;
  const problem = `Could not determine backend for model '${config.name}': ${found}`;
  report.error(stray ? 'misplaced-file' : 'unknown-backend', { file: stray ?? folder }, problem, fix);
}

/** Reports a SavedModel that lies directly in its version folder, which is TensorFlow Serving's layout. */
function reportBareSavedModel(folder: string, files: string[], report: DiagnosticCollector): undefined {
  const parts = files.filter((name) => /\.pb$|^(variables|assets(\.extra)?)$/.test(name));
  const [target, ...paths] = ['model.savedmodel', ...parts].map((name) => shellWord(join(folder, name)));
  const fix = `run \`mkdir ${target} && mv ${paths.join(' ')} ${target}\``;
  return report.error(
    'misplaced-file',
    { file: join(folder, 'saved_model.pb') },
    'a SavedModel belongs in a folder named model.savedmodel',
    fix,
  );
}

/** A model's folder, as a scan of the repositories found it. */
export interface ModelFolder {
  name: string;
  path: string;
  /** The paths of models with the same name in other repositories. If there are any, the model fails to load. */
  namesakes: string[];
  /** Set for a model in a bucket. `path` is then its URL, or the path of a local copy once it is downloaded. */
  remote?: RemoteModelFolder;
}
