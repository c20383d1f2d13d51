/**
 * Replies on their way out. A large one goes a fragment at a time: Node would write them all as one, and until that
 * ended, a peer that reads slowly could not be told from a dead one.
 */

import type { WebSocket } from 'ws';

const FRAGMENT_BYTES = 1 << 20;

export class Outgoing {
  readonly #webSocket: WebSocket;
  readonly #onProgress: () => void;
  readonly #waiting: { data: Buffer; binary: boolean; onWritten: (() => void) | undefined }[] = [];
  #waitingBytes = 0;

  constructor(webSocket: WebSocket, onProgress: () => void) {
    this.#webSocket = webSocket;
    this.#onProgress = onProgress;
  }

  get unsentBytes(): number {
    return this.#waitingBytes + this.#webSocket.bufferedAmount;
  }

  send(data: Buffer, binary: boolean, onWritten?: () => void): void {
    this.#waiting.push({ data, binary, onWritten });
    this.#waitingBytes += data.length;
    this.#write();
  }

  #write(): void {
    for (let [next] = this.#waiting; next && this.#webSocket.bufferedAmount < FRAGMENT_BYTES; [next] = this.#waiting) {
      const { data, binary, onWritten } = next;
      const fin = data.length <= FRAGMENT_BYTES;
      if (fin) this.#waiting.shift();
      else next.data = data.subarray(FRAGMENT_BYTES);
      this.#waitingBytes -= Math.min(data.length, FRAGMENT_BYTES);
      this.#webSocket.send(fin ? data : data.subarray(0, FRAGMENT_BYTES), { binary, fin }, (error) => {
        if (error) this.#waiting.length = 0;
        if (fin) onWritten?.();
        this.#write();
        this.#onProgress();
      });
    }
  }
}
