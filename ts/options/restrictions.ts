/** The groups of APIs, and Triton's restrictions on who may call each. */

import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';
import { fields, listOf, oneOf, STRING, type ValidationRule } from '../base/rules.js';
import { convert, type FlagValueType, form } from './arguments.js';
import { type RuleAndFlagSyntax, repeated } from './syntax.js';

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

/** A group of endpoints that access is granted or restricted to as a whole, by Triton's name for it. */
export type ApiGroup = (typeof API_GROUPS)[number];

/** Calls to these APIs are refused unless they carry `header` with `value`. */
export interface Restriction {
  /** The groups of APIs to restrict, such as `['model-repository']`. */
  apis: readonly ApiGroup[];
  /** The name of the header that callers must send. */
  header: string;
  /** The secret that the header must have. */
  value: string;
}

const RESTRICTION = {
  apis: listOf(`some of ${API_GROUPS.join(', ')}`, oneOf(...API_GROUPS)),
  header: ["a header's name", (value) => typeof value === 'string' && /^[\w.-]+$/.test(value)],
  value: STRING,
} satisfies Record<keyof Restriction, ValidationRule>;

const WRITTEN_RESTRICTION: FlagValueType<Restriction> = {
  ...convert(form('APIS:HEADER=VALUE', /^([^:]+):([^=]+)=(.*)$/), ([list = '', header = '', value = '']) => {
    const apis = list.split(',') as ApiGroup[];
    return apis.every((api) => API_GROUPS.includes(api)) ? { apis, header, value } : undefined;
  }),
  wanted: `the form APIS:HEADER=VALUE, where APIS are some of ${API_GROUPS.join(',')}`,
  isSecret: true,
};

export const RESTRICTIONS_OPTION: RuleAndFlagSyntax<readonly Restriction[]> = {
  rule: listOf('a list', fields('a restriction', RESTRICTION, Object.keys(RESTRICTION))),
  syntax: repeated(WRITTEN_RESTRICTION),
};

/** Returns the error message if `headers` lack what a restriction on `api` asks for. */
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
