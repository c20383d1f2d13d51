/** Reads the members of a JSON body, for the routes that follow another vendor's API. */

import { BadParameter } from '../../base/errors.js';
import { BOOLEAN, STRING, show, type ValidationRule } from '../../base/rules.js';
import { nearest } from '../../base/suggest.js';
import type { RowOptions } from '../../service/tasks/rows.js';
import type { RouteHandlerContext } from './call.js';

type Body = RouteHandlerContext['body'];

/** Reads and checks an optional member. Null counts as absent, since clients send it for what they leave out. */
export function readMember<T>(body: Body, key: string, [wanted, accepts]: ValidationRule): T | undefined {
  const value = body[key] ?? undefined;
  if (value === undefined || accepts(value)) return value as T | undefined;
  throw new BadParameter(key, `'${key}' takes ${wanted}, got ${show(value)}`);
}

export function readModelName(body: Body): string {
  const model = readMember<string>(body, 'model', STRING);
  if (!model) throw new BadParameter('model', "'model' is missing; name an entry of the repository");
  return model;
}

export function readRowOptions({ body, signal, traceparent }: RouteHandlerContext): RowOptions {
  const truncate = readMember<boolean>(body, 'truncate', BOOLEAN);
  return { truncate, promptName: readMember<string>(body, 'prompt_name', STRING), signal, traceparent };
}

/**
 * Refuses a likely misspelling of a `significant` member, which is one that changes the answer. The `required` members
 * need no check, and any other member is ignored.
 */
export function checkSpelling(body: Body, required: readonly string[], significant: readonly string[]): void {
  for (const key in body) {
    if (body[key] === null || required.includes(key) || significant.includes(key)) continue;
    // Other servers have `prompt`, `truncation_direction` and `truncate_prompt_tokens`.
    const relative = significant.find((name) => key.startsWith(name.slice(0, 6)));
    const meant = relative ?? nearest(key.slice(0, 64), significant);
    if (meant) throw new BadParameter(key, `${show(key)} is not a member of this request; did you mean '${meant}'?`);
  }
}
