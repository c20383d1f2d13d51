/** Finds the models that the options select, and loads them when the server starts. */

import { join } from 'node:path';
import { BACKEND_NAMES } from '../../backends/registry.js';
import { DiagnosticCollector } from '../../base/diagnostic.js';
import { LoadError } from '../../base/errors.js';
import { kindOf } from '../../base/files.js';
import { logDiagnostics } from '../../base/logger.js';
import { suggest } from '../../base/suggest.js';
import type { ResolvedServerOptions } from '../../options/options.js';
import type { ModelFolder } from '../../repository/folder.js';
import { reportTo } from '../../repository/storage/error.js';
import { RepositorySet } from '../../repository/storage/repositories.js';
import { isUrl } from '../../repository/storage/url.js';
import type { ModelManager } from './manager.js';
import { decideStartup } from './policy/readiness.js';
import { statusTable } from './status-table.js';

/** Loads the models in `folders`. It throws a `LoadError` if the failures should keep the server from starting. */
export async function loadAtStart(
  manager: ModelManager,
  folders: ModelFolder[],
  settings: ResolvedServerOptions,
): Promise<void> {
  const failures: LoadError[] = [];
  const keep = (error: unknown) => (error instanceof LoadError ? failures.push(error) : Promise.reject(error));
  await Promise.all(folders.map((folder) => manager.loadFolder(folder, { when: 'lazily' }).catch(keep)));
  settings.logger.info(`\n${statusTable(manager.registry.all().map(({ status }) => status))}`);

  failures.sort((a, b) => (`${a.models}` < `${b.models}` ? -1 : 1));
  const names = failures.flatMap(({ models }) => models);
  const errors = failures.flatMap((error) => error.diagnostics);
  const errorCodes = errors.map(({ code }) => code);
  const decision = decideStartup({ attempted: folders.length, failed: names, errorCodes }, settings);
  if (decision.kind === 'exit')
    throw new LoadError(`failed to load all models: '${names.join("', '")}' did not load`, errors, names);
  manager.registry.blockReadiness(decision.blockers);
}

/** Lists the models that the options select and downloads those in buckets, for a command that reads their files. */
export function findModels(
  settings: ResolvedServerOptions,
  report = new DiagnosticCollector(),
): Promise<ModelFolder[]> {
  const download = async (folder: ModelFolder) => {
    const copy = await folder.remote?.copy().catch(reportTo(report));
    return copy ? { ...folder, path: copy.path } : folder;
  };
  return listModels(settings, report, download);
}

/**
 * Lists the models that the options select. Downloads are left to each load, so that a failed one affects only its
 * model.
 */
export async function listModels(
  settings: ResolvedServerOptions,
  report = new DiagnosticCollector(),
  prepare = async (folder: ModelFolder) => folder,
): Promise<ModelFolder[]> {
  const found = await RepositorySet.of(settings).scan(report);
  const chosen = chooseModels(found, settings.models, report);
  const folders = report.failed ? chosen : await Promise.all(chosen.map(prepare));
  if (found.length === 0 && !report.failed) {
    report.warning(
      'empty-repository',
      undefined,
      'the repository has no models',
      'a model is a folder such as NAME/1/model.onnx',
    );
  }
  await warnOfUnusedOptions(folders, settings, report);
  logDiagnostics(settings.logger, report.diagnostics);
  if (report.failed) throw new LoadError('failed to read the model repository', report.errors);
  return folders;
}

function chooseModels(
  found: ModelFolder[],
  wanted: readonly string[] | undefined,
  report: DiagnosticCollector,
): ModelFolder[] {
  if (!wanted || report.failed) return found;
  const names = found.map(({ name }) => name);
  for (const name of wanted.filter((model) => !names.includes(model))) {
    report.error('unknown-model', undefined, `there is no model '${name}' in the repository`, suggest(name, names));
  }
  return found.filter(({ name }) => wanted.includes(name));
}

async function warnOfUnusedOptions(
  folders: ModelFolder[],
  settings: ResolvedServerOptions,
  report: DiagnosticCollector,
): Promise<void> {
  for (const name of Object.keys(settings.backendConfig).filter((key) => ![...BACKEND_NAMES, '*'].includes(key))) {
    report.warning(
      'unknown-backend',
      undefined,
      `--backend-config names no backend '${name}'`,
      suggest(name, BACKEND_NAMES),
    );
  }
  const loaded = folders.map(({ name }) => name);
  for (const name of settings.readyModels?.filter((model) => !loaded.includes(model)) ?? []) {
    const problem = `the server is not ready until '${name}' is loaded, which --ready-model names`;
    report.warning('unknown-model', undefined, problem, suggest(name, loaded));
  }
  if (!settings.modelConfigName || folders.length === 0 || folders.some(({ path }) => isUrl(path))) return;
  const file = `configs/${settings.modelConfigName}.pbtxt`;
  const kinds = await Promise.all(folders.map(({ path }) => kindOf(join(path, file)).catch(() => 'missing')));
  if (!kinds.includes('file'))
    report.warning('unused-config-name', undefined, `no model has ${file}`, 'check --model-config-name');
}
