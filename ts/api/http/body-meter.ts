import { NereidError } from '../../base/errors.js';
import type { BodyHold } from '../../native/addon.js';
import type { Engine } from '../../native/engine.js';
import { callNative } from '../../native/errors.js';
import type { Service } from '../../service/service.js';
import type { HttpResponse } from './messages.js';
import { tooLarge } from './reply.js';
import { keepChecking, stopChecking } from './stalls.js';

/** A body up to this size is likely to come in one read, and is then counted only when it is submitted. */
const SMALL_BODY_BYTES = 64 << 10;

/**
 * Keeps a body within its size limit, and counts it towards the bounds on waiting requests as it comes. Bytes that are
 * only promised take no room, or a few idle connections could fill it all.
 */
export class BodyMeter {
  /** Gets the refusal if the sender has stalled, and others have taken its room. */
  onRevoked: ((refusal: unknown) => void) | undefined;
  readonly #engine: Engine;
  readonly #model: string | undefined;
  readonly #limit: number;
  #hold: BodyHold | undefined;
  #declared = 0;
  #sent = 0;
  #inflated = 0;
  #isArriving = true;
  #isReleased = false;
  #check: (() => boolean) | undefined;

  /** For a call that keeps its body, or what it made of that, until it has been answered. */
  static until(response: HttpResponse, service: Service): BodyMeter {
    const meter = new BodyMeter(service);
    response.on('close', () => meter.release());
    return meter;
  }

  constructor({ engine, settings }: Service, model?: string) {
    this.#engine = engine;
    this.#limit = settings.httpMaxInputSize;
    this.#model = model;
  }

  /** Each of these four throws the refusal. */
  declare(length: number): void {
    if (length > this.#limit) throw tooLarge(`the body of ${length} bytes`, this.#limit);
    this.#declared = length;
    if (length > SMALL_BODY_BYTES) this.#resize();
  }

  addSent(bytes: number): void {
    this.#sent += bytes;
    if (this.#sent > this.#limit) throw tooLarge('the body', this.#limit);
    if (bytes !== this.#declared) this.#resize();
  }

  /** The whole body has come, so from now on it keeps its room. */
  endSending(): void {
    this.#isArriving = false;
    if (this.#hold) this.#resize();
  }

  addInflated(bytes: number): void {
    this.#inflated += bytes;
    if (this.#inflated > this.#limit) throw tooLarge('the decompressed body', this.#limit);
    this.#resize();
  }

  release(): void {
    this.#isReleased = true;
    this.#hold?.release();
    if (this.#check) stopChecking(this.#check);
  }

  #resize(): void {
    if (this.#isReleased) throw new NereidError('CANCELLED', 'the caller has left');
    this.#hold ??= this.#engine.requests.holdBody(this.#model);
    const hold = this.#hold;
    callNative(() => hold.resize(this.#sent + this.#inflated, this.#declared, this.#isArriving));
    if (this.#check) return;
    this.#check = () => this.#checkRoom();
    keepChecking(this.#check);
  }

  /** Gives whether the room may yet be revoked. */
  #checkRoom(): boolean {
    if (!this.#hold?.isRevoked()) return this.#isArriving;
    try {
      this.#resize();
    } catch (refusal) {
      this.onRevoked?.(refusal);
    }
    return false;
  }
}
