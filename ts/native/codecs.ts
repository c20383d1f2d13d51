/** The addon's parsers and encoders for the network protocols. None of them needs an engine. */

import type { BodyDecompressor } from './addon.js';
import { addon, addonFunction } from './loader.js';

export const commonHeaders = addonFunction('commonHeaders');
export const parseHead = addonFunction('parseHead');
export const readEnvelope = addonFunction('readEnvelope');
export const legacyStatus = addonFunction('legacyStatus');

/** The most headers that `parseHead` accepts in one request. */
export function maxHeaders(): number {
  return addon().MAX_HEADERS;
}

/** Copies a compressed body, for `engine.transport.decompress` to decompress in steps. */
export function createDecompression(body: Uint8Array, coding: 'gzip' | 'deflate'): BodyDecompressor {
  return new (addon().BodyDecompressor)(body, coding);
}
