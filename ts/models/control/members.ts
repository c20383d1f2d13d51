/** Loads an ensemble's members, the models that its steps call, ahead of the ensemble itself. */

import type { MemberVersionsLookup } from '../../backends/backend.js';
import { DiagnosticCollector } from '../../base/diagnostic.js';
import { LoadError } from '../../base/errors.js';
import { suggest } from '../../base/suggest.js';
import { membersOf } from '../../config/ensemble.js';
import type { ResolvedServerOptions } from '../../options/options.js';
import { type ConfigReadOptions, type ModelFolder, readModel } from '../../repository/folder.js';
import { decideMemberLoad, type EnsembleLoadMode } from './policy/ensembles.js';
import type { LoadCondition } from './policy/loading.js';
import { isPinned } from './policy/state.js';
import type { ModelRegistry } from './registry.js';
import type { RepositoryScanner } from './scanner.js';

/** An ensemble's members, after each has had its chance to load. */
export interface MemberNamesAndLookup {
  /** The members' names. Empty for a model that is not an ensemble. */
  names: string[];
  lookUp: MemberVersionsLookup;
}

/** What `loadMembers` needs of the model manager. */
export interface MemberLoadDependencies {
  settings: ResolvedServerOptions;
  registry: ModelRegistry;
  scanner: RepositoryScanner;
  load(member: ModelFolder, when: LoadCondition): Promise<unknown>;
}

/**
 * Loads the members of the model in `folder`, if it is an ensemble. A member that fails to load logs its own error, and
 * `lookUp` then gives the reason with which the ensemble fails. `config` is JSON that replaces the ensemble's file.
 */
export async function loadMembers(
  folder: ModelFolder,
  config: string | undefined,
  ensemble: EnsembleLoadMode,
  { settings, registry, scanner, load }: MemberLoadDependencies,
): Promise<MemberNamesAndLookup> {
  const names = await readMembers(folder, { ...settings, config });
  if (names.length === 0) return noMembers(registry);
  const cycle = await findCycle([folder.name], names, async (name) => {
    const record = registry.get(name);
    const found = isPinned(record) ? undefined : await scanner.lookUp(name);
    return found ? readMembers(found, settings).catch(() => []) : (record?.members ?? []);
  });
  if (cycle)
    return { names, lookUp: () => ({ problem: `circular dependency between ensembles: ${cycle.join(' → ')}` }) };

  const loadMember = async (member: ModelFolder) => {
    const when = decideMemberLoad(registry.get(member.name), ensemble);
    if (when === 'skip') return;
    await load(member, when).catch((error) => {
      if (!(error instanceof LoadError)) throw error;
    });
  };
  const found = await Promise.all(names.toSorted().map((name) => scanner.lookUp(name)));
  const folders = found.filter((member) => member !== undefined);
  await Promise.all(folders.map(loadMember));
  const exists = (name: string) => folders.some((member) => member.name === name) || registry.get(name)?.versions;
  // Only the error for a missing member needs the names of all models.
  const present = names.every(exists) ? names : (await scanner.scan()).map(({ name }) => name);
  return {
    names,
    lookUp: (name) =>
      exists(name) ? lookUp(registry, name) : { problem: 'there is no such model', fix: suggest(name, present) },
  };
}

/** The `MemberNamesAndLookup` of a model whose config names none. */
export function noMembers(registry: ModelRegistry): MemberNamesAndLookup {
  return { names: [], lookUp: (name) => lookUp(registry, name) };
}

function lookUp(registry: ModelRegistry, name: string): ReturnType<MemberVersionsLookup> {
  const { versions, error, reason = 'it is not loaded' } = registry.get(name) ?? {};
  const failure = error?.diagnostics[0];
  return (
    versions ?? {
      problem: `model '${name}' is unavailable: ${failure?.message ?? reason}`,
      fix: failure?.fix ?? undefined,
    }
  );
}

/**
 * The members that a folder's config names. A broken config has none, and its load reports why. A store's error is
 * thrown.
 */
export async function readMembers(folder: ModelFolder, options: ConfigReadOptions): Promise<string[]> {
  const read = (path: string) =>
    readModel({ ...folder, path }, options, new DiagnosticCollector()).catch(() => undefined);
  const model = await (folder.remote ? folder.remote.withConfigs(read) : read(folder.path));
  return model ? membersOf(model.config) : [];
}

/**
 * Searches depth first for ensembles that call each other. `path` is the chain so far, whose last model calls
 * `members`.
 */
async function findCycle(
  path: string[],
  members: readonly string[],
  membersOfModel: (name: string) => Promise<readonly string[]>,
): Promise<string[] | undefined> {
  for (const name of members) {
    if (path.includes(name)) return [...path.slice(path.indexOf(name)), name];
    const cycle = await findCycle([...path, name], await membersOfModel(name), membersOfModel);
    if (cycle) return cycle;
  }
  return undefined;
}
