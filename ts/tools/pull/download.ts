/** Downloads one file from the hub. It resumes if the connection drops, and checks the size and hash. */

import { createHash } from 'node:crypto';
import { NereidError } from '../../base/errors.js';
import type { HubClient } from './hub.js';
import type { SourceFile } from './source.js';

/** A file in a hub repository, as the hub lists it. */
export interface HubFileInfo extends SourceFile {
  url: string;
  /** The expected hash: SHA-256 of the bytes for a large file, and the git object's SHA-1 for any other. */
  digest: { kind: 'sha256' | 'git'; hex: string } | undefined;
}

/**
 * Yields a file's bytes, after the `earlier` ones that an interrupted run left. It throws at the end if the size or hash
 * is wrong, so none may be trusted until then.
 */
export async function* download(
  hub: HubClient,
  file: HubFileInfo,
  earlier?: AsyncIterable<Uint8Array>,
): AsyncGenerator<Uint8Array> {
  const { path, size, digest } = file;
  const hash = digest?.kind === 'git' ? createHash('sha1').update(`blob ${size}\0`) : createHash('sha256');
  const damaged = (fault: string) =>
    new NereidError('INTERNAL', `${path} arrived damaged: ${fault}`, {
      reason: 'damaged-download',
      help: 'pull again, and check any proxy or mirror',
    });
  let received = 0;
  const count = (chunk: Uint8Array) => {
    received += chunk.length;
    if (received > (size ?? received)) throw damaged(`it has more than the ${size} bytes that the hub lists`);
    hash.update(chunk);
    return chunk;
  };
  for await (const chunk of earlier ?? []) count(chunk);
  for await (const chunk of downloadWithResume(hub, file, received)) yield count(chunk);
  if (received < (size ?? received)) throw damaged(`it has ${received} of the ${size} bytes that the hub lists`);
  if (digest && hash.digest('hex') !== digest.hex) throw damaged('its hash is not the one that the hub lists');
}

async function* downloadWithResume(hub: HubClient, file: HubFileInfo, start: number): AsyncGenerator<Uint8Array> {
  let received = start;
  for (let attempt = 1; received !== file.size; attempt++) {
    try {
      for await (const chunk of downloadFrom(hub, file, received)) {
        received += chunk.length;
        attempt = 0;
        yield chunk;
      }
      return;
    } catch (error) {
      if (received !== file.size) await hub.waitToRetry(error, attempt);
    }
  }
}

async function* downloadFrom(hub: HubClient, { path, url }: HubFileInfo, start: number): AsyncGenerator<Uint8Array> {
  const headers = { 'Accept-Encoding': 'identity', ...(start > 0 && { Range: `bytes=${start}-` }) };
  const response = await hub.get(url, { subject: path, headers });
  // A mirror without range requests sends the file from its start, so the bytes already received are skipped.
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
