/** Whether a model runs in worker processes, and how long its instances may take. */

import type { Parameters } from '../config/parameters.js';
import { at } from '../config/schema.js';
import type { Backend, BackendContext } from '../models/backends/backend.js';

const ISOLATION = 'nereid.isolation';
const HANG_TIMEOUT = 'nereid.hang_timeout_seconds';

export const DEFAULT_HANG_SECONDS = 300;

export interface IsolationSettings {
  /** As asked, perhaps by a default that the model cannot take. */
  isolation: 'process' | 'none' | undefined;
  hangSeconds: number | undefined;
}

export function readIsolation(parameters: Parameters): IsolationSettings {
  return {
    isolation: parameters.read(ISOLATION, 'process or none', (text) =>
      (['process', 'none'] as const).find((choice) => choice === text.toLowerCase()),
    ),
    hangSeconds: parameters.integer(HANG_TIMEOUT, 2 ** 31 - 1),
  };
}

/** Only what the model's own config asks in vain is reported, so that a default can be given for all. */
export function decideIsolation(
  { config, modelSettings, quarantined, report }: BackendContext,
  backend: Backend,
): boolean {
  const { name, parameters } = config;
  const [isAsked, place] = [modelSettings.isolation === 'process', at(config, 'parameters', ISOLATION)];
  if (backend.hasOwnProcesses) {
    if (!isAsked && parameters.has(ISOLATION))
      report.notice('ignored', place, `model '${name}' is Python, which always runs in processes of its own`);
    return false;
  }
  const isIsolated = (isAsked || quarantined.has(name)) && !config.ensemble_scheduling;
  if (isAsked && !isIsolated && parameters.has(ISOLATION)) {
    const problem = `model '${name}' is an ensemble, which has no code of its own to isolate`;
    report.error('invalid-parameter', place, problem, `set ${ISOLATION} on the models of its steps`);
  } else if (config.ensemble_scheduling && parameters.has(HANG_TIMEOUT)) {
    const problem = `${HANG_TIMEOUT} has no effect on model '${name}', which is an ensemble`;
    report.warning('ignored', at(config, 'parameters', HANG_TIMEOUT), problem, 'set it on the models of its steps');
  }
  return isIsolated;
}
