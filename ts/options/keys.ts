/** API keys. Front ends know only their digests, and no message ever quotes one. */

import { timingSafeEqual } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';
import { invalid } from '../base/errors.js';
import { isKey, isRecord, KEY_FORM, type Rule } from '../base/rules.js';
import { KEY_PROTOCOL } from '../protocol/subprotocols.js';
import { type ApiGroup, digest } from './restrictions.js';

/** A key that is to do both goes in both lists. */
export interface ApiKeys {
  /** With these, running a model needs one, and reading metadata needs a key of either kind. */
  inference?: readonly string[];
  /** For loads, unloads, shared memory, and trace and log settings. With only `inference` keys, nobody may do those. */
  control?: readonly string[];
}

export type Right = keyof ApiKeys | 'read';

/** Health needs none, since probes send none. */
export const RIGHTS: Record<ApiGroup, Right | undefined> = {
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

/** It throws by itself, since the usual error would show the value. */
export const API_KEYS_RULE: Rule = [
  'lists of keys',
  (value) => {
    const isList = ([right, keys]: [string, unknown]) =>
      ['inference', 'control'].includes(right) &&
      (keys === undefined || (Array.isArray(keys) && keys.length > 0 && keys.every(isKey)));
    if (isRecord(value) && Object.entries(value).every(isList)) return true;
    throw invalid(`'apiKeys' takes { inference, control }, each a list of one or more keys of ${KEY_FORM}`);
  },
];

export function digestKeys({ inference, control }: ApiKeys): ApiKeys {
  const hex = (key: string) => digest(key).toString('hex');
  return { inference: inference?.map(hex), control: control?.map(hex) };
}

/** Who has a right, and the refusals of those with no key that is known, and with one for something else. */
export interface KeyRule {
  digests: Buffer[];
  unknown: string;
  unentitled: string;
}

export class Keys {
  /** A right that is absent needs no key. */
  readonly rules = new Map<Right, KeyRule>();

  /** It takes what `digestKeys` gives. */
  constructor({ inference, control }: ApiKeys) {
    const add = (right: Right, digests: readonly string[], key: string) => {
      const none = digests.length === 0 && 'this server has no control key; start it with --control-key-file';
      this.rules.set(right, {
        digests: digests.map((hex) => Buffer.from(hex, 'hex')),
        unknown: none || `this call needs ${key}; send it as the header 'Authorization: Bearer KEY'`,
        unentitled: none || `this call needs ${key}, and the one that was sent is not`,
      });
    };
    if (inference) add('inference', inference, 'an inference key');
    if (inference) add('read', [...inference, ...(control ?? [])], 'an API key');
    if (inference ?? control) add('control', control ?? [], 'a control key');
  }

  /** Gives the refusal, if there is one. */
  check(right: Right | undefined, headers: IncomingHttpHeaders): { status: 401 | 403; problem: string } | undefined {
    const rule = right && this.rules.get(right);
    if (!rule) return undefined;
    const sent = digest(sentKey(headers) ?? '');
    const hasIt = ({ digests }: KeyRule) => digests.some((known) => timingSafeEqual(known, sent));
    if (hasIt(rule)) return undefined;
    return [...this.rules.values()].some(hasIt)
      ? { status: 403, problem: rule.unentitled }
      : { status: 401, problem: rule.unknown };
  }
}

function sentKey(headers: IncomingHttpHeaders): string | undefined {
  const offered = headers['sec-websocket-protocol']?.split(',').map((protocol) => protocol.trim());
  const encoded = offered?.find((protocol) => protocol.startsWith(KEY_PROTOCOL))?.slice(KEY_PROTOCOL.length);
  return (
    headers['x-api-key']?.toString() ??
    /^bearer +(\S+)$/i.exec(headers.authorization ?? '')?.[1] ??
    (encoded && Buffer.from(encoded, 'base64url').toString())
  );
}
