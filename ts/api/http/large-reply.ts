/** Writes a large reply in fragments. It counts against the budget for unread responses until it has been sent. */

import type { Engine } from '../../native/engine.js';
import { FRAGMENT_BYTES, type ReplyReader } from '../../native/reply-reader.js';
import type { HttpResponse } from './messages.js';
import { SlowReaderGuard } from './stalls.js';

/**
 * Writes `body` after the head, and ends the response. Unless `ownsSocket`, it copies, since an app's middleware may keep
 * the chunks.
 */
export function writeLarge(response: HttpResponse, body: ReplyReader, engine: Engine, ownsSocket: boolean): void {
  const watch = new SlowReaderGuard(engine, { drop: () => response.destroy() });
  response.on('close', () => watch.stop());
  watch.addUnsent(body.remainingBytes);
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
    const fragment = ownsSocket ? body.borrow() : [body.copy()];
    if (body.remainingBytes === 0) {
      response.cork();
      for (const chunk of fragment) response.write(chunk);
      response.end();
      return;
    }
    const last = fragment.pop() as Buffer;
    for (const chunk of fragment) response.write(chunk);
    const onSent = (error?: Error | null) => {
      watch.addSent(bytesBefore - body.remainingBytes);
      if (!error) writeNext();
    };
    // An app's middleware may never call a write's callback, but passes `drain` on, as a pipe needs that.
    if (ownsSocket) response.write(last, onSent);
    else if (response.write(last) === false) onDrain = onSent;
    else onSent();
  };
  writeNext();
}
