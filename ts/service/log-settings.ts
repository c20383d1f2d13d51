/** The protocol's logging extension, which reads and changes the log settings. */

import { NereidError } from '../base/errors.js';
import { LOG_FORMATS, type LogSettings } from '../base/logger.js';
import { BOOLEAN, checkOptions, integer, oneOf, type ValidationRule } from '../base/rules.js';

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
  changes: Record<string, unknown>,
): Record<string, string | number | boolean> {
  const keys = Object.entries(KEYS);
  checkOptions(changes, Object.fromEntries(keys.map(([key, [, rule]]) => [key, rule])), 'the log settings');
  if ('log_file' in changes)
    throw new NereidError('UNSUPPORTED', 'log file location can not be updated through network protocol');
  for (const [key, [name]] of keys) if (key in changes) Object.assign(settings, { [name]: changes[key] });
  return Object.fromEntries(keys.map(([key, [name]]) => [key, settings[name]]));
}
