import type { EncodedReply, ReplyTail } from './addon.js';
import { addonFunction } from './loader.js';

/** Gives a lent buffer back to Rust, and leaves it empty. No write may still be reading it. */
export const releaseBuffer = addonFunction('release');

/** Reads a reply in fragments. A long one stays in the engine, where it counts as unread until it is released. */
export class ReplyReader {
  #remainingBytes: number;
  /** What is left of the current fragment. */
  #chunks: Buffer[];
  #lent: ArrayBuffer[] = [];
  readonly #tail: ReplyTail | undefined;

  /** `prefix` is read before the reply. */
  constructor(reply: EncodedReply | Buffer, prefix?: Buffer) {
    if (Buffer.isBuffer(reply)) {
      this.#chunks = [reply];
    } else {
      this.#chunks = typeof reply.head === 'string' ? [Buffer.from(reply.head, 'latin1')] : this.#hold(reply.head);
      this.#tail = reply.tail;
    }
    if (prefix) this.#chunks.unshift(prefix);
    this.#remainingBytes = this.#chunks.reduce((sum, chunk) => sum + chunk.length, this.#tail?.byteLength() ?? 0);
  }

  get remainingBytes(): number {
    return this.#remainingBytes;
  }

  /** Up to `maxBytes` of the next bytes, without a copy. They are valid until the next read, or `release`. */
  borrow(maxBytes: number): Buffer[] {
    if (this.#chunks.length === 0 && this.#tail) this.#chunks = this.#hold(this.#tail.lendFragment());
    const taken: Buffer[] = [];
    for (let wanted = maxBytes; wanted > 0 && this.#chunks.length > 0; ) {
      let chunk = this.#chunks.shift() as Buffer;
      if (chunk.length > wanted) {
        this.#chunks.unshift(chunk.subarray(wanted));
        chunk = chunk.subarray(0, wanted);
      }
      taken.push(chunk);
      wanted -= chunk.length;
      this.#remainingBytes -= chunk.length;
    }
    return taken;
  }

  /** The next bytes, in a buffer that the caller keeps. */
  copy(maxBytes = Infinity): Buffer {
    const bytes = Buffer.allocUnsafe(Math.min(maxBytes, this.#remainingBytes));
    for (let at = 0; at < bytes.length; )
      for (const chunk of this.borrow(bytes.length - at)) at += chunk.copy(bytes, at);
    return bytes;
  }

  /** Call it once no write reads borrowed bytes any more. */
  release(): void {
    this.#chunks = this.#hold([]);
    this.#tail?.discard();
    this.#remainingBytes = 0;
  }

  /** Ends the loan of the last fragment, and takes that of the next. */
  #hold(fragment: ArrayBuffer[]): Buffer[] {
    for (const buffer of this.#lent) releaseBuffer(buffer);
    this.#lent = fragment;
    return fragment.map((buffer) => Buffer.from(buffer));
  }
}

/** For the value of a cancelled ticket. If it is a reply, it would count as unread until it was garbage collected. */
export function releaseUnwanted(value: unknown): void {
  if (Array.isArray((value as Partial<EncodedReply> | undefined)?.head))
    new ReplyReader(value as EncodedReply).release();
}
