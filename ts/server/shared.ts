import type { Engine } from '../native/engine.js';
import type { Settings } from '../options.js';

const KEYS = [
  'id',
  'modelControlMode',
  'httpMaxInputSize',
  'allowClientShm',
  'allowOrigins',
  'websocketPingSecs',
  'httpRestrictedApi',
  'grpcRestrictedProtocol',
] as const;

/** What front ends need of the settings. The engine carries it, since they may be on other threads. */
export type SharedSettings = Pick<Settings, (typeof KEYS)[number]>;

export function packSettings(settings: Settings): string {
  return JSON.stringify(Object.fromEntries(KEYS.map((key) => [key, settings[key]])));
}

export function unpackSettings(engine: Engine): SharedSettings {
  return JSON.parse(engine.read((port) => port.engineInfo()).description);
}
