/** The first load: every model of every repository, a few at a time. */

import { join } from 'node:path';
import { Report } from '../diagnostic.js';
import { LoadError } from '../errors.js';
import { kindOf } from '../files.js';
import { logDiagnostics } from '../logger.js';
import type { Engine } from '../native/engine.js';
import type { Settings } from '../options.js';
import { type ModelFolder, scanRepositories } from '../repository/scan.js';
import { suggest } from '../suggest.js';
import type { ModelStatus } from '../types.js';
import { BACKEND_NAMES } from './backends/index.js';
import { createContext, logPools } from './context.js';
import { loadModel } from './load.js';

/** Throws only if the repositories themselves are wrong. A model that fails says so in its status. */
export async function loadRepositories(engine: Engine, settings: Settings): Promise<ModelStatus[]> {
  const { logger } = settings;
  const [folders, context] = await Promise.all([findModels(settings), createContext(engine, settings)]);
  logPools(context);
  const statuses: ModelStatus[] = [];
  const waiting = folders.entries();
  const loadInTurn = async () => {
    for (const [index, folder] of waiting) {
      const status = await loadModel(folder, context);
      logDiagnostics(logger, status.diagnostics);
      if (status.state === 'READY') logger.info(`successfully loaded '${status.name}'`);
      else
        logger.error(
          `failed to load '${status.name}'${status.versions.length > 0 ? ` version ${status.versions.join(', ')}` : ''}`,
        );
      statuses[index] = status;
    }
  };
  await Promise.all(Array.from({ length: settings.modelLoadThreadCount }, loadInTurn));
  return statuses;
}

export async function findModels(settings: Settings): Promise<ModelFolder[]> {
  const report = new Report();
  const found = await scanRepositories(settings.modelRepository, report);
  const folders = chooseModels(found, settings.models, report);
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

function chooseModels(found: ModelFolder[], wanted: readonly string[] | undefined, report: Report): ModelFolder[] {
  if (!wanted || report.failed) return found;
  const names = found.map(({ name }) => name);
  for (const name of wanted.filter((model) => !names.includes(model))) {
    report.error('unknown-model', undefined, `there is no model '${name}' in the repository`, suggest(name, names));
  }
  return found.filter(({ name }) => wanted.includes(name));
}

async function warnOfUnusedOptions(folders: ModelFolder[], settings: Settings, report: Report): Promise<void> {
  for (const name of Object.keys(settings.backendConfig).filter((key) => ![...BACKEND_NAMES, '*'].includes(key))) {
    report.warning(
      'unknown-backend',
      undefined,
      `--backend-config names no backend '${name}'`,
      suggest(name, BACKEND_NAMES),
    );
  }
  if (!settings.modelConfigName) return;
  const file = `configs/${settings.modelConfigName}.pbtxt`;
  const kinds = await Promise.all(folders.map(({ path }) => kindOf(join(path, file)).catch(() => 'missing')));
  if (!kinds.includes('file'))
    report.warning('unused-config-name', undefined, `no model has ${file}`, 'check --model-config-name');
}
