/** Decides how loads and unloads spread between ensembles and their members, the models that their steps call. */

import type { LoadCondition } from './loading.js';
import { isPinned, type ModelControlState } from './state.js';

/** How an ensemble's load was asked for. */
export interface EnsembleLoadMode {
  when: LoadCondition;
  /** Whether a poll started the load. Polling picks up the members' changes separately. */
  isPolled: boolean;
}

/** The condition under which to load a member ahead of its ensemble, or `skip` to leave it as it is. */
export function decideMemberLoad(
  member: ModelControlState | undefined,
  ensemble: EnsembleLoadMode,
): LoadCondition | 'skip' {
  const followsChanges = ensemble.when === 'if-changed' && !ensemble.isPolled && !isPinned(member);
  if (followsChanges) return 'if-changed';
  return member?.versions ? 'skip' : 'lazily';
}

/**
 * The loaded or evicted ensembles that call model `name`. They are unloaded first, so that their requests can finish.
 */
export function ensemblesUsing(name: string, models: readonly ModelControlState[]): string[] {
  return models.filter(({ members, versions }) => versions && members?.includes(name)).map((model) => model.name);
}

/** Whether `member` was loaded only for ensembles, of which `models` has none left. */
export function isUnusedMember(member: ModelControlState | undefined, models: readonly ModelControlState[]): boolean {
  return member?.isImplicit === true && ensemblesUsing(member.name, models).length === 0;
}

/**
 * The ensembles to load again after the interface of model `name` has changed: those that serve from the repository,
 * and in poll mode also those that are not serving, since the change may be what they lacked.
 */
export function ensemblesToReload(name: string, models: readonly ModelControlState[], isPollMode: boolean): string[] {
  return models
    .filter(({ members }) => members?.includes(name))
    .filter((model) => (model.serving ? !isPinned(model) : isPollMode && model.triedFingerprint))
    .map((model) => model.name);
}
