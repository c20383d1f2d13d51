import { at } from '../../config/schema.js';
import type { Backend, BackendConfigureContext } from '../backend.js';
import { HANG_TIMEOUT, ISOLATION } from './settings.js';

/**
 * Whether a model runs in worker processes. A setting that cannot apply is reported only if the model's own config has
 * it, so that a server-wide default causes no noise.
 */
export function decideIsolation(
  { config, modelSettings, quarantined, report }: BackendConfigureContext,
  backend: Backend,
): boolean {
  const { name, parameters } = config;
  const isAsked = modelSettings.isolation === 'process';
  const place = at(config, 'parameters', ISOLATION);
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
