import type { EncodedReply, LongReply } from './addon.js';
import { addon, addonFunction } from './loader.js';

/** The most bytes in one write. Node reports only a write's end, so a longer one would hide a slow reader's progress. */
export const FRAGMENT_BYTES = 1 << 20;

/** Gives a lent buffer back to Rust, and leaves it empty. No write may still be reading it. */
export const releaseBuffer = addonFunction('release');

/** Reads a reply in fragments. A long one stays in the engine, where it counts as unread until it is released. */
export class ReplyReader {
  #remainingBytes: number;
  /** The unread bytes that are in JavaScript's memory. They come before those of `#long`. */
  #own: Buffer | undefined;
  readonly #long: LongReply | undefined;
  #lent: ArrayBuffer[] = [];

  /** `prefix` is a few extra bytes that come before the reply. */
  constructor(reply: EncodedReply | Buffer, prefix?: Buffer) {
    const body = Buffer.isBuffer(reply) ? reply : reply.body;
    if (typeof body === 'string') this.#own = Buffer.from(body, 'latin1');
    else if (Buffer.isBuffer(body)) this.#own = body;
    else this.#long = body;
    if (prefix) this.#own = this.#own ? Buffer.concat([prefix, this.#own]) : prefix;
    this.#remainingBytes = (this.#own?.length ?? 0) + (this.#long?.byteLength() ?? 0);
  }

  get remainingBytes(): number {
    return this.#remainingBytes;
  }

  /** Reads the next fragment, without a copy. It is valid until the next read, or `release`. */
  borrow(): Buffer[] {
    this.#giveBack();
    const length = Math.min(FRAGMENT_BYTES, this.#remainingBytes);
    const own = this.#own?.subarray(0, length);
    this.#own = this.#own?.subarray(length);
    this.#lent = this.#long?.lend(length - (own?.length ?? 0)) ?? [];
    this.#remainingBytes -= length;
    const lent = this.#lent.map((buffer) => Buffer.from(buffer));
    return own?.length ? [own, ...lent] : lent;
  }

  /** Reads the next fragment into a new buffer, which the caller may keep. */
  copy(): Buffer {
    return Buffer.concat(this.borrow());
  }

  /** Reads all the rest into a new buffer. */
  copyAll(): Buffer {
    const bytes = Buffer.allocUnsafe(this.#remainingBytes);
    for (let at = 0; at < bytes.length; ) for (const chunk of this.borrow()) at += chunk.copy(bytes, at);
    return bytes;
  }

  /** Frees the reply's memory. Call it only when no write of borrowed bytes is in progress. */
  release(): void {
    this.#giveBack();
    this.#long?.discard();
    this.#own = undefined;
    this.#remainingBytes = 0;
  }

  #giveBack(): void {
    for (const buffer of this.#lent) releaseBuffer(buffer);
    this.#lent = [];
  }
}

/** Frees the result of a cancelled call. A long reply would otherwise count as unread until it was garbage collected. */
export function releaseUnwanted(value: unknown): void {
  const body = (value as Partial<EncodedReply> | undefined)?.body;
  if (body instanceof addon().LongReply) body.discard();
}
