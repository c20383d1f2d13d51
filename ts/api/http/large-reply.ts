/** Writes a reply that counts as unread until it has left. */

import type { OutgoingHttpHeaders } from 'node:http';
import type { Engine } from '../../native/engine.js';
import type { ReplyReader } from '../../native/reply-reader.js';
import type { HttpResponse } from './messages.js';
import { ReaderWatch } from './stalls.js';

/** Node says nothing of a write until it ends, so a long one would not show that its reader is keeping pace. */
export const FRAGMENT_BYTES = 1 << 20;

/** Only `ownsSocket` makes it safe to lend memory: an app's middleware may keep what it is given. */
export function writeLarge(
  response: HttpResponse,
  headers: OutgoingHttpHeaders,
  body: ReplyReader,
  engine: Engine,
  ownsSocket: boolean,
): void {
  const watch = new ReaderWatch(engine, { drop: () => response.destroy() });
  response.on('close', () => watch.stop());
  watch.addUnsent(body.remainingBytes);
  response.writeHead(200, { ...headers, 'Content-Length': body.remainingBytes });
  let onDrain: (() => void) | undefined;
  if (!ownsSocket && body.remainingBytes > FRAGMENT_BYTES) {
    response.on('drain', () => {
      const waiting = onDrain;
      onDrain = undefined;
      waiting?.();
    });
  }
  const writeNext = (): void => {
    const bytesBefore = body.remainingBytes;
    const fragment = ownsSocket ? body.borrow(FRAGMENT_BYTES) : [body.copy(FRAGMENT_BYTES)];
    if (body.remainingBytes === 0) {
      response.cork();
      for (const chunk of fragment) response.write(chunk);
      response.end();
      return;
    }
    const last = fragment.pop() as Buffer;
    for (const chunk of fragment) response.write(chunk);
    const onTaken = (error?: Error | null) => {
      watch.addTaken(bytesBefore - body.remainingBytes);
      if (!error) writeNext();
    };
    // An app's middleware may never call a write's callback, but passes `drain` on, as a pipe needs that.
    if (ownsSocket) response.write(last, onTaken);
    else if (response.write(last) === false) onDrain = onTaken;
    else onTaken();
  };
  writeNext();
}
