/** The protocol's logging extension, which reads and changes the log settings. */

import { NereidError } from '../base/errors.js';
import { LOG_FORMATS, type LogSettings } from '../base/logger.js';
import { BOOLEAN, checkOptions, integer, oneOf, type ValidationRule } from '../base/rules.js';
import type { Engine } from '../native/engine.js';

const KEYS: Record<string, [keyof LogSettings, ValidationRule]> = {
  log_file: ['file', ['', () => true]],
  log_info: ['info', BOOLEAN],
  log_warning: ['warning', BOOLEAN],
  log_error: ['error', BOOLEAN],
  log_verbose_level: ['verbose', integer(0, 2 ** 32 - 1)],
  log_format: ['format', oneOf(...LOG_FORMATS)],
};

/** Applies all the changes or none, and returns every log setting. */
export function changeLogSettings(
  settings: LogSettings,
  { monitoring }: Engine,
  changes: Record<string, unknown>,
): Record<string, string | number | boolean> {
  const keys = Object.entries(KEYS);
  const rules = Object.fromEntries(keys.map(([key, [, rule]]) => [key, rule]));
  checkOptions(changes, { ...rules, log_requests: BOOLEAN }, 'the log settings');
  if ('log_file' in changes)
    throw new NereidError('UNSUPPORTED', 'log file location can not be updated through network protocol');
  for (const [key, [name]] of keys) if (key in changes) Object.assign(settings, { [name]: changes[key] });
  if (typeof changes.log_requests === 'boolean') monitoring.switchRequestLog(changes.log_requests);
  const isOn = monitoring.logsRequests();
  // Programs compare the whole reply with Triton's, so Nereid's own key is there only for those who use it.
  const own = (isOn || 'log_requests' in changes) && { log_requests: isOn };
  return { ...Object.fromEntries(keys.map(([key, [name]]) => [key, settings[name]])), ...own };
}
