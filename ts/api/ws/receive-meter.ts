/** Meters the bytes that a WebSocket has received and not yet submitted: they reserve queue budget, and have a deadline. */

import type { Duplex } from 'node:stream';
import type { WebSocket } from 'ws';
import type { BodyReservation } from '../../native/addon.js';
import type { ProtocolService } from '../../service/service.js';
import { keepChecking } from '../http/stalls.js';

// WebSocket close codes.
const POLICY_VIOLATION = 1008;
const TRY_AGAIN_LATER = 1013;

/** The size of the frame header of a client's ping or pong. */
const CONTROL_HEADER_BYTES = 6;

/** Fewer bytes than this reserve no budget, so that a socket of small messages never takes the engine's lock. */
const LEAST_COUNTED_BYTES = 64 << 10;

/** How long a client whose reservation was revoked gets to read why. `ws` holds its partial message until then. */
const REVOKED_CLOSE_MS = 1000;

export class ReceiveBufferLimiter {
  readonly #webSocket: WebSocket;
  readonly #service: ProtocolService;
  readonly #close: (code: number, reason: string) => void;
  #reservation: BodyReservation | undefined;
  #reservedBytes = 0;
  #backlogBytes = 0;
  /** The bytes received of an unfinished message, not counting the chunk in which it began. */
  #partialBytes = 0;
  #hasMessageEnded = false;
  #isRefused = false;
  /** Whether a message is still arriving, so that the reservation may be revoked. */
  #isArriving = false;
  #deadline: NodeJS.Timeout | undefined;

  /** `close` must end the connection: a partial message has no id yet, so it cannot be refused alone. */
  constructor(
    webSocket: WebSocket,
    socket: Duplex,
    service: ProtocolService,
    close: (code: number, reason: string) => void,
  ) {
    this.#webSocket = webSocket;
    this.#service = service;
    this.#close = close;
    const discount = ({ length }: Buffer) => {
      this.#partialBytes -= length + CONTROL_HEADER_BYTES;
    };
    webSocket.on('ping', discount).on('pong', discount);
    webSocket.on('message', () => this.#endMessage());
    webSocket.on('close', () => {
      this.#isRefused = true;
      this.#isArriving = false;
      this.#stopWaiting();
      this.#reservation?.release();
    });
    // `ws` has read each chunk by now, as its listener came first.
    socket.on('data', ({ length }: Buffer) => this.#add(length));
  }

  setBacklog(bytes: number): void {
    this.#backlogBytes = bytes;
    this.#resize();
  }

  #endMessage(): void {
    this.#partialBytes = 0;
    this.#hasMessageEnded = true;
    this.#stopWaiting();
    this.#resize();
  }

  #stopWaiting(): void {
    clearTimeout(this.#deadline);
    this.#deadline = undefined;
  }

  #add(bytes: number): void {
    this.#partialBytes = this.#hasMessageEnded ? 0 : Math.max(this.#partialBytes + bytes, 0);
    this.#hasMessageEnded = false;
    if (this.#partialBytes === 0) this.#stopWaiting();
    else this.#deadline ??= setTimeout(() => this.#expire(), this.#service.settings.bodyTimeoutSecs * 1000).unref();
    this.#resize();
  }

  #expire(): void {
    // The client is not at fault while the server has paused reading.
    if (this.#webSocket.isPaused) this.#deadline?.refresh();
    else this.#close(POLICY_VIOLATION, 'a message took too long to arrive; raise the limit with --body-timeout-secs');
  }

  #resize(): void {
    const waiting = this.#partialBytes + this.#backlogBytes;
    const bytes = waiting < LEAST_COUNTED_BYTES ? 0 : waiting;
    const isArriving = bytes > 0 && this.#partialBytes > 0 && !this.#webSocket.isPaused;
    if (this.#isRefused || (bytes === this.#reservedBytes && isArriving === this.#isArriving)) return;
    try {
      this.#reservation ??= this.#service.engine.requests.reserveBody();
      this.#reservation.resize(bytes, bytes, isArriving);
      this.#reservedBytes = bytes;
      this.#isArriving = isArriving;
      if (isArriving) keepChecking(this.#checkRevoked);
    } catch {
      this.#refuse('there is no room for the message; retry later, or raise --max-total-queue-byte-size');
    }
  }

  /** Closes the connection if its reservation was revoked. Returns whether to keep checking. */
  readonly #checkRevoked = (): boolean => {
    if (!this.#reservation?.isRevoked()) return this.#isArriving;
    if (!this.#isRefused) this.#refuse('the message stalled as it was sent, and others needed its room; send it again');
    setTimeout(() => this.#webSocket.terminate(), REVOKED_CLOSE_MS).unref();
    return false;
  };

  #refuse(reason: string): void {
    this.#isRefused = true;
    this.#close(TRY_AGAIN_LATER, reason);
  }
}
