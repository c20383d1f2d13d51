/** Writes a reply that counts as unread until it has left. */

import type { OutgoingHttpHeaders } from 'node:http';
import type { Engine } from '../native/engine.js';
import type { HttpResponse } from './messages.js';
import { CHECK_MS, ReaderWatch } from './stalls.js';

/** Node says nothing of a write until it ends, so a long one would not show that its reader is keeping pace. */
export const FRAGMENT_BYTES = 1 << 20;

/**
 * For each connection, the size of its last large reply if it took that between two checks. Fragments of that size show
 * its pace as well. Small ones keep more replies alive at once, which costs V8 full collections.
 */
const quickSizes = new WeakMap<object, number>();

export function byteLength(chunks: readonly Buffer[]): number {
  return chunks.reduce((sum, chunk) => sum + chunk.length, 0);
}

/** Removes up to `bytes` from the start of `chunks`, and gives them without a copy. */
export function takeBytes(chunks: Buffer[], bytes: number): Buffer[] {
  const taken: Buffer[] = [];
  for (let left = bytes; left > 0 && chunks.length > 0; ) {
    const chunk = chunks.shift() as Buffer;
    if (chunk.length > left) chunks.unshift(chunk.subarray(left));
    taken.push(chunk.length > left ? chunk.subarray(0, left) : chunk);
    left -= chunk.length;
  }
  return taken;
}

export function writeLarge(
  response: HttpResponse,
  headers: OutgoingHttpHeaders,
  chunks: Buffer[],
  engine: Engine,
  ownSocket: boolean,
): void {
  let left = byteLength(chunks);
  const watch = new ReaderWatch(engine, { drop: () => response.destroy() });
  response.on('close', () => watch.stop());
  const { socket } = response;
  const fragmentBytes = (socket && quickSizes.get(socket)) || FRAGMENT_BYTES;
  if (socket && left > FRAGMENT_BYTES) {
    const [size, started] = [left, performance.now()];
    response.on('close', () => quickSizes.set(socket, performance.now() - started < CHECK_MS ? size : FRAGMENT_BYTES));
  }
  watch.addUnsent(left);
  response.writeHead(200, { ...headers, 'Content-Length': left });
  let onDrain: (() => void) | undefined;
  if (!ownSocket && left > fragmentBytes) {
    response.on('drain', () => {
      const waiting = onDrain;
      onDrain = undefined;
      waiting?.();
    });
  }
  const writeNext = (): void => {
    if (left <= fragmentBytes) {
      response.cork();
      for (const chunk of chunks) response.write(chunk);
      response.end();
      return;
    }
    const fragment = takeBytes(chunks, fragmentBytes);
    const last = fragment.pop() as Buffer;
    left -= fragmentBytes;
    for (const chunk of fragment) response.write(chunk);
    const onTaken = (error?: Error | null) => {
      watch.addTaken(fragmentBytes);
      if (!error) writeNext();
    };
    // An app's middleware may never call a write's callback, but passes `drain` on, as a pipe needs that.
    if (ownSocket) response.write(last, onTaken);
    else if (response.write(last) === false) onDrain = onTaken;
    else onTaken();
  };
  writeNext();
}
