/** Who may call what: web pages by their origin, and callers by Triton's restricted APIs. */

import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';
import { isIP } from 'node:net';
import { fields, listOf, oneOf, type Rule, STRING } from '../rules.js';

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

/** As a browser writes it, if `text` is an origin at all. */
function normalOrigin(text: unknown): string | undefined {
  if (typeof text !== 'string' || !/^[a-z][a-z\d+.-]*:\/\/[^/?#*@]+\/?$/i.test(text) || !URL.canParse(text))
    return undefined;
  const { protocol, host } = new URL(text);
  return `${protocol}//${host}`;
}

export const ORIGINS_RULE = listOf('origins such as https://app.example.com, with no path, or *', [
  '',
  (value) => value === '*' || normalOrigin(value) !== undefined,
]);

export class Origins {
  readonly #allowed: Set<string | undefined>;

  constructor(allowed: readonly string[]) {
    this.#allowed = new Set(allowed.map((origin) => normalOrigin(origin) ?? origin));
  }

  allows(origin: string): boolean {
    return this.#allowed.has('*') || this.#allowed.has(normalOrigin(origin));
  }

  /**
   * As `check`, for a call that changes the server. `*` is not enough. Nor is a page's name being the server's, since
   * whoever owns a name can point it here once the page has loaded.
   */
  checkControl(headers: IncomingHttpHeaders): string | undefined {
    const { origin } = headers;
    const normal = normalOrigin(origin);
    if (origin === undefined || (normal && this.#allowed.has(normal))) return undefined;
    const name = normal ? new URL(normal).hostname.replace(/^\[|\]$/g, '') : '';
    if ((name === 'localhost' || isIP(name)) && isOwn(headers)) return undefined;
    const fix = normal ? `; to allow it, pass --allow-origin=${normal.slice(0, 200)}` : '';
    return `the origin ${origin.slice(0, 200)} may not control this server${fix}`;
  }

  /** Gives what is wrong, if the request is from a page that is neither the server's own nor allowed. */
  check(headers: IncomingHttpHeaders): string | undefined {
    const { origin } = headers;
    if (origin === undefined || this.allows(origin) || isOwn(headers)) return undefined;
    const shown = origin.slice(0, 200);
    const allowing = normalOrigin(origin) ? shown : "'*'";
    return `the origin ${shown} may not call this server; to allow it, pass --allow-origin=${allowing}`;
  }
}

function isOwn({ origin, host }: IncomingHttpHeaders): boolean {
  const normal = normalOrigin(origin);
  return normal !== undefined && normal === normalOrigin(`${new URL(normal).protocol}//${host}`);
}
