/** Checks models by loading them, so that `doctor` and a server cannot disagree. */

import { basename, dirname, resolve } from 'node:path';
import type { ServerContext } from '../../backends/context.js';
import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { LoadError } from '../../base/errors.js';
import { kindOf } from '../../base/files.js';
import { repositoryFlag } from '../../base/shell.js';
import { ModelManager } from '../../models/control/manager.js';
import { listModels } from '../../models/control/startup.js';
import type { ModelStatus } from '../../protocol/model-status.js';
import type { ModelFolder } from '../../repository/folder.js';
import { isModelFolder } from '../../repository/layout.js';
import { modelName } from '../../repository/scan.js';

const ignoreLoadError = (error: unknown) => (error instanceof LoadError ? undefined : Promise.reject(error));

/** Loads and unloads each model. `path`, a repository or a model's folder, replaces the settings' repositories. */
export async function checkModels(
  path: string | undefined,
  context: ServerContext,
  report: DiagnosticCollector,
  onModel: (name: string) => void,
): Promise<ModelStatus[]> {
  const lone = path === undefined ? undefined : await asModel(path, report);
  const modelRepository =
    path === undefined ? context.settings.modelRepository : [lone ? dirname(resolve(path)) : path];
  const settings = { ...context.settings, modelRepository };
  const folders = lone ? [lone] : ((await listModels(settings, report).catch(ignoreLoadError)) ?? []);

  const manager = new ModelManager({ ...context, settings });
  const checked = new Map<string, ModelStatus>();
  // One at a time, so that a repository may be larger than the memory.
  for (const folder of folders) {
    if (checked.has(folder.name)) continue;
    onModel(folder.name);
    await manager.loadFolder(folder, { when: 'lazily' }).catch(ignoreLoadError);
    for (const { status } of manager.registry.all()) if (!checked.has(status.name)) checked.set(status.name, status);
    await manager.unload(folder.name, 'unloaded', { dependents: true });
  }
  await manager.close();
  const statuses = [...checked.values()].sort((a, b) => (a.name < b.name ? -1 : 1));
  for (const { diagnostics } of statuses) report.adopt(diagnostics);
  return statuses;
}

/**
 * Describes `path` as a model, if it is a model's folder.
 * Its parent then serves as the repository, for an ensemble's steps.
 */
async function asModel(path: string, report: DiagnosticCollector): Promise<ModelFolder | undefined> {
  if ((await kindOf(path).catch(() => 'missing')) !== 'folder' || !(await isModelFolder(path))) return undefined;
  const problem = `this path is a model's folder, not a repository, so only '${basename(resolve(path))}' is checked`;
  report.notice(
    'model-as-repository',
    { file: path },
    problem,
    `to serve it, pass ${repositoryFlag(dirname(resolve(path)))}`,
  );
  return { name: modelName(resolve(path)), path, namesakes: [] };
}
