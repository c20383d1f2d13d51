import type { Engine } from '../native/engine.js';
import { type ApiKeys, digestKeys } from '../options/keys.js';
import { LIMIT_NAMES } from '../options/limits.js';
import type { ResolvedServerOptions } from '../options/options.js';

const KEYS = [
  'id',
  'modelControlMode',
  ...LIMIT_NAMES,
  'allowClientShm',
  'allowConsole',
  'allowHosts',
  'allowOrigins',
  'allowRemoteControl',
  'websocketPingSecs',
  'httpHeaderForwardPattern',
  'httpRestrictedApi',
  'grpcRestrictedProtocol',
] as const;

/** The settings that front ends need. The engine stores them, since a front end may be on another thread. */
export type FrontEndSettings = Pick<ResolvedServerOptions, (typeof KEYS)[number]> & { keyDigests: ApiKeys };

export function packSettings(settings: ResolvedServerOptions): string {
  const plain = Object.fromEntries(KEYS.map((key) => [key, settings[key]]));
  return JSON.stringify({ ...plain, keyDigests: digestKeys(settings.apiKeys) });
}

export function unpackSettings(engine: Engine): FrontEndSettings {
  return JSON.parse(engine.lifecycle.engineInfo().description);
}
