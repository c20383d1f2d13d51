/** What a WebSocket has sent and no model has yet: it counts towards the bound on waiting requests, and has a deadline. */

import type { Duplex } from 'node:stream';
import type { WebSocket } from 'ws';
import type { BodyHold } from '../../native/addon.js';
import type { Service } from '../../service/service.js';
import { keepChecking } from '../http/stalls.js';

const [POLICY_VIOLATION, TRY_AGAIN_LATER] = [1008, 1013];

/** A ping's or pong's own bytes, from a client. */
const CONTROL_HEADER_BYTES = 6;

/** Less is not counted, so that a busy socket of small messages never takes the engine's lock for it. */
const LEAST_COUNTED_BYTES = 64 << 10;

/** How long a peer that lost its room gets to read why. `ws` keeps the half message until the socket closes. */
const REVOKED_CLOSE_MS = 1000;

export class Incoming {
  readonly #webSocket: WebSocket;
  readonly #service: Service;
  readonly #cut: (code: number, reason: string) => void;
  #hold: BodyHold | undefined;
  #heldBytes = 0;
  #backlogBytes = 0;
  /** Of a message that `ws` has not seen the end of, but for those in the chunk where it began. */
  #partialBytes = 0;
  #hasMessageEnded = false;
  #isRefused = false;
  /** Whether its room may be revoked. */
  #isArriving = false;
  #deadline: NodeJS.Timeout | undefined;

  /** Half a message cannot be refused alone, since it has no id yet. So `cut` must end the connection. */
  constructor(webSocket: WebSocket, socket: Duplex, service: Service, cut: (code: number, reason: string) => void) {
    this.#webSocket = webSocket;
    this.#service = service;
    this.#cut = cut;
    const discount = ({ length }: Buffer) => {
      this.#partialBytes -= length + CONTROL_HEADER_BYTES;
    };
    webSocket.on('ping', discount).on('pong', discount);
    webSocket.on('message', () => this.#endMessage());
    webSocket.on('close', () => {
      [this.#isRefused, this.#isArriving] = [true, false];
      this.#stopWaiting();
      this.#hold?.release();
    });
    // `ws` has read each chunk by now, as its listener came first.
    socket.on('data', ({ length }: Buffer) => this.#add(length));
  }

  setBacklog(bytes: number): void {
    this.#backlogBytes = bytes;
    this.#resize();
  }

  #endMessage(): void {
    [this.#partialBytes, this.#hasMessageEnded] = [0, true];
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
    // While the server is not reading, the peer is not to blame.
    if (this.#webSocket.isPaused) this.#deadline?.refresh();
    else this.#cut(POLICY_VIOLATION, 'a message took too long to arrive; raise the limit with --body-timeout-secs');
  }

  #resize(): void {
    const waiting = this.#partialBytes + this.#backlogBytes;
    const bytes = waiting < LEAST_COUNTED_BYTES ? 0 : waiting;
    const isArriving = bytes > 0 && this.#partialBytes > 0 && !this.#webSocket.isPaused;
    if (this.#isRefused || (bytes === this.#heldBytes && isArriving === this.#isArriving)) return;
    try {
      this.#hold ??= this.#service.engine.requests.holdBody();
      this.#hold.resize(bytes, bytes, isArriving);
      [this.#heldBytes, this.#isArriving] = [bytes, isArriving];
      if (isArriving) keepChecking(this.#checkRoom);
    } catch {
      this.#refuse('there is no room for the message; retry later, or raise --max-total-queue-byte-size');
    }
  }

  /** Gives whether the room may yet be revoked. */
  readonly #checkRoom = (): boolean => {
    if (!this.#hold?.isRevoked()) return this.#isArriving;
    if (!this.#isRefused) this.#refuse('the message stalled as it was sent, and others needed its room; send it again');
    setTimeout(() => this.#webSocket.terminate(), REVOKED_CLOSE_MS).unref();
    return false;
  };

  #refuse(reason: string): void {
    this.#isRefused = true;
    this.#cut(TRY_AGAIN_LATER, reason);
  }
}
