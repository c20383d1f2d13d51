import type { EncodedReply, ReplyTail } from './addon.js';
import { addonFunction } from './loader.js';

/** Gives a lent buffer back to Rust, and leaves it empty. No write may still be reading it. */
export const releaseBuffer = addonFunction('release');

/** Reads a reply in fragments. A long one stays in the engine, where it counts as unread until it is released. */
export class ReplyReader {
  #remainingBytes: number;
  /** The unread chunks of the current fragment. */
  #chunks: Buffer[];
  #lent: ArrayBuffer[] = [];
  readonly #tail: ReplyTail | undefined;

  /** `prefix` is extra bytes that come before the reply. */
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

  /** Reads up to `maxBytes`, without a copy. They are valid until the next read, or `release`. */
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

  /** Reads up to `maxBytes` into a new buffer, which the caller may keep. */
  copy(maxBytes = Infinity): Buffer {
    const bytes = Buffer.allocUnsafe(Math.min(maxBytes, this.#remainingBytes));
    for (let at = 0; at < bytes.length; )
      for (const chunk of this.borrow(bytes.length - at)) at += chunk.copy(bytes, at);
    return bytes;
  }

  /** Frees the reply's memory. Call it only when no write of borrowed bytes is in progress. */
  release(): void {
    this.#chunks = this.#hold([]);
    this.#tail?.discard();
    this.#remainingBytes = 0;
  }

  /** Gives the previous fragment back to Rust, and holds `fragment` in its place. */
  #hold(fragment: ArrayBuffer[]): Buffer[] {
    for (const buffer of this.#lent) releaseBuffer(buffer);
    this.#lent = fragment;
    return fragment.map((buffer) => Buffer.from(buffer));
  }
}

/** Frees the result of a cancelled call. A long reply would otherwise count as unread until it was garbage collected. */
export function releaseUnwanted(value: unknown): void {
  if (Array.isArray((value as Partial<EncodedReply> | undefined)?.head))
    new ReplyReader(value as EncodedReply).release();
}
