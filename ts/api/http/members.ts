/** What the routes for embeddings and reranking share in reading their bodies. */

import { BadParameter } from '../../base/errors.js';
import { BOOLEAN, STRING, show } from '../../base/rules.js';
import { nearest } from '../../base/suggest.js';
import { type JsonBody, readMember, readModelVersion } from '../../service/members.js';
import type { RowOptions } from '../../service/tasks/rows.js';
import type { RouteHandlerContext } from './call.js';

export function readRowOptions({ body, signal, traceparent, record }: RouteHandlerContext): RowOptions {
  const truncate = readMember<boolean>(body, 'truncate', BOOLEAN);
  const promptName = readMember<string>(body, 'prompt_name', STRING);
  return { truncate, promptName, version: readModelVersion(body), signal, traceparent, origin: record };
}

/**
 * Refuses a likely misspelling of a `significant` member, which is one that changes the answer. The `required` members
 * need no check, and any other member is ignored.
 */
export function checkSpelling(body: JsonBody, required: readonly string[], significant: readonly string[]): void {
  for (const key in body) {
    if (body[key] === null || required.includes(key) || significant.includes(key)) continue;
    // Other servers have `prompt`, `truncation_direction` and `truncate_prompt_tokens`.
    const relative = significant.find((name) => key.startsWith(name.slice(0, 6)));
    const meant = relative ?? nearest(key.slice(0, 64), significant);
    if (meant) throw new BadParameter(key, `${show(key)} is not a member of this request; did you mean '${meant}'?`);
  }
}
