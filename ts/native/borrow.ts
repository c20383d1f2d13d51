import { addon, type EncodedReply } from './addon.js';

/** A reply's parts as buffers, and what to call once nothing reads them any more. */
export function borrow(parts: EncodedReply['parts']): [chunks: Buffer[], release: () => void] {
  const chunks = parts.map((part) => (typeof part === 'string' ? Buffer.from(part, 'latin1') : Buffer.from(part)));
  return [chunks, () => release(parts)];
}

/** For the value of a cancelled ticket. If it is a reply, it would count as unread until it was garbage collected. */
export function releaseUnwanted(value: unknown): void {
  release((value as Partial<EncodedReply> | undefined)?.parts ?? []);
}

function release(parts: EncodedReply['parts']): void {
  for (const part of parts) if (typeof part !== 'string') addon().release(part);
}
