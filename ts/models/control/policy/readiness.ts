/** Decides what failed loads mean for the server's start and for its readiness. */

import type { ModelControlState } from './state.js';

/** The outcome of the loads at start. */
export interface StartupLoadSummary {
  /** How many models were to be loaded. */
  attempted: number;
  /** The names of the models that did not load. */
  failed: readonly string[];
  /** The diagnostic codes of those models' errors. */
  errorCodes: readonly string[];
}

/** The options that override the default treatment of failed loads at start. */
export interface StartupFailureOptions {
  exitOnError?: boolean | undefined;
  strictReadiness?: boolean | undefined;
}

/** Either the server does not start, or it starts and is unready until each of `blockers` loads or is unloaded. */
export type StartupDecision = { kind: 'exit' } | { kind: 'serve'; blockers: readonly string[] };

export function decideStartup(outcome: StartupLoadSummary, options: StartupFailureOptions): StartupDecision {
  const { attempted, failed, errorCodes } = outcome;
  // A runtime that is not installed is a fact about the machine, and affects only the models that need it.
  const isFatal = errorCodes.some((code) => code !== 'missing-runtime') || failed.length === attempted;
  if (failed.length > 0 && (options.exitOnError ?? isFatal)) return { kind: 'exit' };
  return { kind: 'serve', blockers: (options.strictReadiness ?? isFatal) ? failed : [] };
}

/**
 * Whether the server is ready. `required` holds the states of the models that `--ready-model` names, if any, and then
 * decides alone. `blockers` are the remaining failures from the start, and undefined until the start is over.
 */
export function isServerReady(
  required: readonly (ModelControlState | undefined)[] | undefined,
  blockers: ReadonlySet<string> | undefined,
): boolean {
  // An evicted model keeps its versions and counts as ready, since a request loads it again.
  return required?.every((model) => model?.versions) ?? blockers?.size === 0;
}
