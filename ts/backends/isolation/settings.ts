/** Whether a model runs in worker processes, and how long its instances may take. */

import type { ParameterReader } from '../../config/parameters.js';

export const ISOLATION = 'nereid.isolation';
export const HANG_TIMEOUT = 'nereid.hang_timeout_seconds';

export const DEFAULT_HANG_SECONDS = 300;

export interface IsolationSettings {
  /** The isolation that was asked for, perhaps by a server-wide default that cannot apply to this model. */
  isolation: 'process' | 'none' | undefined;
  hangSeconds: number | undefined;
}

export function readIsolation(parameters: ParameterReader): IsolationSettings {
  return {
    isolation: parameters.read(ISOLATION, 'process or none', (text) =>
      (['process', 'none'] as const).find((choice) => choice === text.toLowerCase()),
    ),
    hangSeconds: parameters.integer(HANG_TIMEOUT, 2 ** 31 - 1),
  };
}
