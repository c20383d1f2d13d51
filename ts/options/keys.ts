/** API keys. Front ends know only their digests, and no message ever quotes one. */

import { timingSafeEqual } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';
import { invalid } from '../base/errors.js';
import { isKey, isRecord, KEY_FORM, type ValidationRule } from '../base/rules.js';
import { KEY_PROTOCOL } from '../protocol/subprotocols.js';
import { type ApiGroup, digest } from './restrictions.js';

/** The API keys that callers may send. A key that is to allow both inference and control goes in both lists. */
export interface ApiKeys {
  /** Keys for running models. Once set, inference needs one, and reading metadata needs a key of either kind. */
  inference?: readonly string[];
  /**
   * Keys for loads, unloads, shared memory, and trace and log settings.
   * With only `inference` keys, nobody may do those.
   */
  control?: readonly string[];
}

/** The permission that an API needs. A key of either kind grants `read`. */
export type Permission = keyof ApiKeys | 'read';

/** The permission that each group of APIs needs. Health checks need none, since probes send no key. */
export const PERMISSIONS: Record<ApiGroup, Permission | undefined> = {
  health: undefined,
  metadata: 'read',
  'model-config': 'read',
  statistics: 'read',
  inference: 'inference',
  'shared-memory': 'control',
  'model-repository': 'control',
  trace: 'control',
  logging: 'control',
};

/** Validates `apiKeys`. It throws its own error, since the usual one would quote the keys. */
export const API_KEYS_RULE: ValidationRule = [
  'lists of keys',
  (value) => {
    const isList = ([permission, keys]: [string, unknown]) =>
      ['inference', 'control'].includes(permission) &&
      (keys === undefined || (Array.isArray(keys) && keys.length > 0 && keys.every(isKey)));
    if (isRecord(value) && Object.entries(value).every(isList)) return true;
    throw invalid(`'apiKeys' takes { inference, control }, each a list of one or more keys of ${KEY_FORM}`);
  },
];

/** Replaces each key with its SHA-256 digest in hex. */
export function digestKeys({ inference, control }: ApiKeys): ApiKeys {
  const hex = (key: string) => digest(key).toString('hex');
  return { inference: inference?.map(hex), control: control?.map(hex) };
}

/** The keys that grant one permission, and the error messages for callers without one. */
export interface KeyDigestsAndErrors {
  digests: Buffer[];
  /** The message for a caller that sent no key, or an unknown one. */
  unknown: string;
  /** The message for a caller whose key is valid but grants another permission. */
  unentitled: string;
}

/** Checks the API key that a request carries. */
export class ApiKeyChecker {
  /** The rule for each permission. A permission that is not here needs no key. */
  readonly rules = new Map<Permission, KeyDigestsAndErrors>();

  /** Takes the keys' digests, as `digestKeys` returns them. */
  constructor({ inference, control }: ApiKeys) {
    const add = (permission: Permission, digests: readonly string[], key: string) => {
      const none = digests.length === 0 && 'this server has no control key; start it with --control-key-file';
      this.rules.set(permission, {
        digests: digests.map((hex) => Buffer.from(hex, 'hex')),
        unknown: none || `this call needs ${key}; send it as the header 'Authorization: Bearer KEY'`,
        unentitled: none || `this call needs ${key}, and the one that was sent is not`,
      });
    };
    if (inference) add('inference', inference, 'an inference key');
    if (inference) add('read', [...inference, ...(control ?? [])], 'an API key');
    if (inference ?? control) add('control', control ?? [], 'a control key');
  }

  /** Returns the HTTP status and error message if the request's key does not grant `permission`. */
  check(
    permission: Permission | undefined,
    headers: IncomingHttpHeaders,
  ): { status: 401 | 403; problem: string } | undefined {
    const rule = permission && this.rules.get(permission);
    if (!rule) return undefined;
    const sent = digest(sentKey(headers) ?? '');
    const hasIt = ({ digests }: KeyDigestsAndErrors) => digests.some((known) => timingSafeEqual(known, sent));
    if (hasIt(rule)) return undefined;
    return [...this.rules.values()].some(hasIt)
      ? { status: 403, problem: rule.unentitled }
      : { status: 401, problem: rule.unknown };
  }
}

export function sentKey(headers: IncomingHttpHeaders): string | undefined {
  const offered = headers['sec-websocket-protocol']?.split(',').map((protocol) => protocol.trim());
  const encoded = offered?.find((protocol) => protocol.startsWith(KEY_PROTOCOL))?.slice(KEY_PROTOCOL.length);
  return (
    headers['x-api-key']?.toString() ??
    /^bearer +(\S+)$/i.exec(headers.authorization ?? '')?.[1] ??
    (encoded && Buffer.from(encoded, 'base64url').toString())
  );
}
