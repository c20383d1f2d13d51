import { addon, type EncodedReply } from './addon.js';

/** A reply's parts as buffers, and what to call once nothing reads them any more. */
export function borrow(parts: EncodedReply['parts']): [chunks: Buffer[], release: () => void] {
  const chunks = parts.map((part) => (typeof part === 'string' ? Buffer.from(part, 'latin1') : Buffer.from(part)));
  const release = () => {
    for (const part of parts) if (typeof part !== 'string') addon().release(part);
  };
  return [chunks, release];
}
