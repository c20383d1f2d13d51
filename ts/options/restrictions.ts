/** The groups of APIs, and Triton's restrictions on who may call each. */

import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';
import { fields, listOf, oneOf, type Rule, STRING } from '../base/rules.js';

export const API_GROUPS = [
  'health',
  'metadata',
  'inference',
  'shared-memory',
  'model-config',
  'model-repository',
  'statistics',
  'trace',
  'logging',
] as const;

export type ApiGroup = (typeof API_GROUPS)[number];

/** Calls to these APIs are refused unless they carry `header` with `value`. */
export interface Restriction {
  apis: readonly ApiGroup[];
  header: string;
  value: string;
}

const RESTRICTION = {
  apis: listOf(`some of ${API_GROUPS.join(', ')}`, oneOf(...API_GROUPS)),
  header: ["a header's name", (value) => typeof value === 'string' && /^[\w.-]+$/.test(value)],
  value: STRING,
} satisfies Record<keyof Restriction, Rule>;

export const RESTRICTIONS_RULE = listOf('a list', fields('a restriction', RESTRICTION, Object.keys(RESTRICTION)));

/** Gives what is wrong, if anything. */
export function checkRestrictions(
  all: readonly Restriction[],
  api: ApiGroup,
  headers: IncomingHttpHeaders,
): string | undefined {
  for (const { apis, header, value } of all) {
    const sent = headers[header.toLowerCase()];
    if (apis.includes(api) && !(typeof sent === 'string' && timingSafeEqual(digest(sent), digest(value))))
      return `This API is restricted, expecting header '${header}'`;
  }
  return undefined;
}

export function digest(text: string): Buffer {
  return createHash('sha256').update(text).digest();
}
