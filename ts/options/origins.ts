/** The origins of web pages, as the `Origin` header gives them. */

import { listOf } from '../base/rules.js';

/** The origin as a browser writes it, if `text` is one at all. */
export function normalOrigin(text: unknown): string | undefined {
  if (typeof text !== 'string' || !/^[a-z][a-z\d+.-]*:\/\/[^/?#*@]+\/?$/i.test(text) || !URL.canParse(text))
    return undefined;
  const { protocol, host } = new URL(text);
  return `${protocol}//${host}`;
}

export const ORIGINS_RULE = listOf('origins such as https://app.example.com, with no path, or *', [
  '',
  (value) => value === '*' || normalOrigin(value) !== undefined,
]);

/** Whether a page at `origin` is at the name and port of the `Host` header `host`. */
export function isOriginOf(origin: string, host: string | undefined): boolean {
  const normal = normalOrigin(origin);
  return normal !== undefined && normal === normalOrigin(`${new URL(normal).protocol}//${host}`);
}
