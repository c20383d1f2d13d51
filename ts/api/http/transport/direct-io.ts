import type { Socket } from 'node:net';
import type { IncomingBody, LongReply } from '../../../native/addon.js';
import { readSocket, writeSocket } from '../../../native/sockets.js';

/**
 * Moves bytes between Rust's memory and a socket without TLS, bypassing the socket's stream. That saves a copy of each
 * large body, and the stream's bookkeeping for each write. Whatever would have to wait is left to the stream.
 */
export class DirectIo {
  readonly #socket: Socket;
  /** The socket's file descriptor. Once the socket is destroyed, the number may be another file's. */
  readonly #descriptor: number;

  constructor(socket: Socket, descriptor: number) {
    this.#socket = socket;
    this.#descriptor = descriptor;
  }

  /** Appends up to `maxBytes` to `body`, and returns their number. All that the stream has read must be consumed. */
  read(body: IncomingBody, maxBytes: number): number {
    return this.#socket.destroyed ? 0 : readSocket(this.#descriptor, body, maxBytes);
  }

  /** Writes Latin-1 `text` and then `reply`, which loses what was written. Returns the unwritten rest of `text`. */
  write(text: string, reply?: LongReply): string {
    const isNext = this.#socket.writable && this.#socket.writableLength === 0;
    return isNext ? text.slice(writeSocket(this.#descriptor, text, reply)) : text;
  }
}
