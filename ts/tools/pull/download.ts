/** One file's bytes from the hub: resumed if the connection drops, and checked against the listing. */

import { createHash } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import { codeOf, NereidError } from '../../base/errors.js';
import type { Hub } from './hub.js';

export interface RemoteFile {
  /** Within its repository. */
  path: string;
  url: string;
  size: number | undefined;
  /** A large file is named by the SHA-256 of its bytes, and any other by its git object's SHA-1. */
  digest: { kind: 'sha256' | 'git'; hex: string } | undefined;
}

/** Attempts in a row that bring no new byte. */
const MAX_ATTEMPTS = 3;
const RETRY_DELAY_MS = 250;

/** It throws at the end if the bytes are wrong, so none may be trusted until then. */
export async function* download(hub: Hub, file: RemoteFile): AsyncGenerator<Uint8Array> {
  const { path, size, digest } = file;
  const hash = digest?.kind === 'git' ? createHash('sha1').update(`blob ${size}\0`) : createHash('sha256');
  const damaged = (fault: string) =>
    new NereidError('INTERNAL', `${path} arrived damaged: ${fault}; pull again, and check any proxy or mirror`);
  let received = 0;
  for await (const chunk of resuming(hub, file)) {
    received += chunk.length;
    if (received > (size ?? received)) throw damaged(`it has more than the ${size} bytes that the hub lists`);
    hash.update(chunk);
    yield chunk;
  }
  if (received < (size ?? received)) throw damaged(`it has ${received} of the ${size} bytes that the hub lists`);
  if (digest && hash.digest('hex') !== digest.hex) throw damaged('its hash is not the one that the hub lists');
}

async function* resuming(hub: Hub, file: RemoteFile): AsyncGenerator<Uint8Array> {
  let received = 0;
  for (let attempt = 1; ; attempt++) {
    try {
      for await (const chunk of from(hub, file, received)) {
        received += chunk.length;
        attempt = 0;
        yield chunk;
      }
      return;
    } catch (error) {
      if (received > 0 && received === file.size) return;
      if (attempt === MAX_ATTEMPTS || codeOf(error) !== 'UNAVAILABLE') throw error;
      await setTimeout(attempt * RETRY_DELAY_MS, undefined, { signal: hub.signal });
    }
  }
}

async function* from(hub: Hub, { path, url }: RemoteFile, start: number): AsyncGenerator<Uint8Array> {
  const headers = { 'Accept-Encoding': 'identity', ...(start > 0 && { Range: `bytes=${start}-` }) };
  const response = await hub.get(url, { subject: path, headers });
  // A mirror that knows no ranges starts again from the top.
  let repeated = response.status === 206 ? 0 : start;
  try {
    for await (const chunk of (response.body ?? []) as AsyncIterable<Uint8Array>) {
      if (chunk.length > repeated) yield chunk.subarray(repeated);
      repeated = Math.max(0, repeated - chunk.length);
    }
  } catch (error) {
    throw hub.interrupted(error, `the download of ${path} broke off`);
  }
}
