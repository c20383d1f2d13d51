/** Converts between the addon's failures, which are plain data, and `NereidError`s. */

import { codeOf, ERROR_CODES, NereidError, reasonOf, splitHelp } from '../base/errors.js';
import type { Failure } from './addon.js';

/** The message of the result ends with the help. napi's own codes, as for an argument of a wrong type, become `INTERNAL`. */
export function toError({ code, message, reason, help }: Failure): NereidError {
  return new NereidError(ERROR_CODES.find((known) => known === code) ?? 'INTERNAL', message, { reason, help });
}

/** Any thrown value, in the form that the addon takes. */
export function toFailure(error: unknown): Failure {
  return { code: codeOf(error), reason: reasonOf(error), ...splitHelp(error) };
}

/** Calls a method of an object that the addon made, such as a `ScriptTask`, so that it throws a `NereidError`. */
export function callNative<T>(call: () => T): T {
  try {
    return call();
  } catch (error) {
    throw toError(error as Failure);
  }
}
