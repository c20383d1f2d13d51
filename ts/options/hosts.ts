/** The names that callers know the server by, as the `Host` header gives them. */

import { isIP } from 'node:net';
import { listOf } from '../base/rules.js';

export const HOSTS_RULE = listOf('host names such as models.example.com, with no scheme or port, or *', [
  '',
  (value) => value === '*' || (typeof value === 'string' && /^[\w-]+(\.[\w-]+)*\.?$/.test(value)),
]);

/** The name in a `Host` header: in lower case, with no port, brackets or final dot. */
export function hostName(host: string): string {
  return host
    .toLowerCase()
    .replace(/\.?(:\d*)?$/, '')
    .replace(/^\[(.*)\]$/, '$1');
}

/** Whether `name` is safe from DNS rebinding, since no one else's DNS can point it at this server. */
export function cannotBeRebound(name: string): boolean {
  return name === 'localhost' || name.endsWith('.localhost') || isIP(name) !== 0;
}
