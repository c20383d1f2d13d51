/** Reads the members of a JSON body, for the calls that follow another vendor's API. */

import { BadParameter } from '../base/errors.js';
import { STRING, show, type ValidationRule } from '../base/rules.js';
import { VERSION } from '../protocol/request.js';

export type JsonBody = Record<string, unknown>;

/** Reads and checks an optional member. Null counts as absent, since clients send it for what they leave out. */
export function readMember<T>(body: JsonBody, key: string, [wanted, accepts]: ValidationRule): T | undefined {
  const value = body[key] ?? undefined;
  if (value === undefined || accepts(value)) return value as T | undefined;
  throw new BadParameter(key, `'${key}' takes ${wanted}, got ${show(value)}`);
}

export function readModelName(body: JsonBody): string {
  const model = readMember<string>(body, 'model', STRING);
  if (!model) throw new BadParameter('model', "'model' is missing; name an entry of the repository");
  return model;
}

/** The version that a call asks for, in the member that its reply has too. */
export function readModelVersion(body: JsonBody): string | undefined {
  return readMember<string | number>(body, 'model_version', VERSION)?.toString();
}
