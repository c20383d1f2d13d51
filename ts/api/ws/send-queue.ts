/**
 * The send queue of a WebSocket. A large reply goes a fragment at a time: Node would write them all as one, and until that
 * ended, a peer that reads slowly could not be told from a dead one.
 */

import type { WebSocket } from 'ws';
import { FRAGMENT_BYTES, type ReplyReader } from '../../native/reply-reader.js';
import type { SlowReaderGuard } from '../http/stalls.js';

export interface OutgoingMessage {
  body: ReplyReader;
  binary: boolean;
}

export class SendQueue {
  readonly #webSocket: WebSocket;
  readonly #watch: SlowReaderGuard;
  readonly #onProgress: () => void;
  readonly #waiting: { message: OutgoingMessage; onWritten: (() => void) | undefined }[] = [];
  #waitingBytes = 0;

  constructor(webSocket: WebSocket, watch: SlowReaderGuard, onProgress: () => void) {
    this.#webSocket = webSocket;
    this.#watch = watch;
    this.#onProgress = onProgress;
  }

  get unsentBytes(): number {
    return this.#waitingBytes + this.#webSocket.bufferedAmount;
  }

  send(message: OutgoingMessage, onWritten?: () => void): void {
    const bytes = message.body.remainingBytes;
    this.#waiting.push({ message, onWritten });
    this.#waitingBytes += bytes;
    this.#watch.addUnsent(bytes);
    this.#write();
  }

  /** Drops the unsent replies. Call it once nothing more can be written. */
  discard(): void {
    for (const { message } of this.#waiting.splice(0)) message.body.release();
    this.#watch.stop();
  }

  #write(): void {
    for (let [next] = this.#waiting; next && this.#webSocket.bufferedAmount < FRAGMENT_BYTES; [next] = this.#waiting) {
      const { message, onWritten } = next;
      const fragment = message.body.copy();
      const fin = message.body.remainingBytes === 0;
      if (fin) this.#waiting.shift()?.message.body.release();
      this.#waitingBytes -= fragment.length;
      this.#webSocket.send(fragment, { binary: message.binary, fin }, (error) => {
        if (error) this.discard();
        if (fin) onWritten?.();
        this.#watch.addSent(fragment.length);
        this.#write();
        this.#onProgress();
      });
    }
  }
}
