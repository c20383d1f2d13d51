import { NereidError } from '../../base/errors.js';
import type { BodyReservation } from '../../native/addon.js';
import type { Engine } from '../../native/engine.js';
import { callNative } from '../../native/errors.js';
import type { ProtocolService } from '../../service/service.js';
import type { HttpResponse } from './messages.js';
import { tooLarge } from './reply.js';
import { keepChecking, stopChecking } from './stalls.js';

/** A body up to this size is likely to come in one read, and is then counted only when it is submitted. */
const SMALL_BODY_BYTES = 64 << 10;

/**
 * Enforces a body's size limit, and reserves queue budget for its bytes as they arrive. Bytes that `Content-Length` only
 * promises reserve nothing, or a few idle connections could use up the budget. Its methods throw to refuse the body.
 */
export class RequestBodyLimiter {
  /** Called with the error if the sender has stalled and its reservation was given to other requests. */
  onRevoked: ((refusal: unknown) => void) | undefined;
  readonly #engine: Engine;
  readonly #model: string | undefined;
  readonly #limit: number;
  #reservation: BodyReservation | undefined;
  #declared = 0;
  #sent = 0;
  #decompressed = 0;
  #isArriving = true;
  #isReleased = false;
  #check: (() => boolean) | undefined;

  /** Makes a meter that keeps its reservation until the response closes, for a call that holds its body that long. */
  static until(response: HttpResponse, service: ProtocolService): RequestBodyLimiter {
    const meter = new RequestBodyLimiter(service);
    response.on('close', () => meter.release());
    return meter;
  }

  constructor({ engine, settings }: ProtocolService, model?: string) {
    this.#engine = engine;
    this.#limit = settings.httpMaxInputSize;
    this.#model = model;
  }

  /** Records the body's `Content-Length`. */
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

  /** Records that the whole body has arrived, after which its reservation cannot be revoked. */
  endSending(): void {
    this.#isArriving = false;
    if (this.#reservation) this.#resize();
  }

  addDecompressed(bytes: number): void {
    this.#decompressed += bytes;
    if (this.#decompressed > this.#limit) throw tooLarge('the decompressed body', this.#limit);
    this.#resize();
  }

  release(): void {
    this.#isReleased = true;
    this.#reservation?.release();
    if (this.#check) stopChecking(this.#check);
  }

  #resize(): void {
    if (this.#isReleased) throw new NereidError('CANCELLED', 'the caller has left');
    this.#reservation ??= this.#engine.requests.reserveBody(this.#model);
    const reservation = this.#reservation;
    callNative(() => reservation.resize(this.#sent + this.#decompressed, this.#declared, this.#isArriving));
    if (this.#check) return;
    this.#check = () => this.#checkRevoked();
    keepChecking(this.#check);
  }

  /** Reports a revoked reservation. Returns whether to keep checking. */
  #checkRevoked(): boolean {
    if (!this.#reservation?.isRevoked()) return this.#isArriving;
    try {
      this.#resize();
    } catch (refusal) {
      this.onRevoked?.(refusal);
    }
    return false;
  }
}
