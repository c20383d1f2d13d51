import { promisify } from 'node:util';
import zlib from 'node:zlib';
import { invalid, messageOf } from '../errors.js';
import type { BodyMeter } from './body-meter.js';
import { HttpError } from './reply.js';

export type Coding = 'gzip' | 'deflate';

/** Below this, compressing costs less than handing the work to another thread. */
const MAX_INLINE_BYTES = 8192;

const CODINGS = {
  gzip: { compress: promisify(zlib.gzip), compressNow: zlib.gzipSync, expander: zlib.createGunzip },
  deflate: { compress: promisify(zlib.deflate), compressNow: zlib.deflateSync, expander: zlib.createInflate },
};

export function requestCoding(header: string | undefined): Coding | undefined {
  const name = header?.trim().toLowerCase();
  if (!name || name === 'identity') return undefined;
  if (name === 'gzip' || name === 'deflate') return name;
  throw new HttpError(415, `Content-Encoding '${name.slice(0, 40)}' is not supported; use gzip or deflate`);
}

/** The coding with the highest weight in `Accept-Encoding`, and the first of those that tie. */
export function replyCoding(header: string | undefined): Coding | undefined {
  if (header === undefined) return undefined;
  let best: Coding | undefined;
  let bestWeight = 0;
  for (const offer of header.toLowerCase().split(',')) {
    const [, name, quality = '1'] = /^\s*(gzip|deflate|identity)\s*(?:;\s*q=([\d.]+)\s*)?$/.exec(offer) ?? [];
    if (name && Number(quality) > bestWeight)
      [best, bestWeight] = [name === 'identity' ? undefined : (name as Coding), Number(quality)];
  }
  return best;
}

export async function expand(body: Buffer, coding: Coding, meter: BodyMeter): Promise<Buffer> {
  const chunks: Buffer[] = [];
  try {
    for await (const chunk of CODINGS[coding].expander({ chunkSize: 64 << 10 }).end(body)) {
      meter.addInflated(chunk.length);
      chunks.push(chunk);
    }
  } catch (error) {
    if (!(error as NodeJS.ErrnoException).code?.startsWith('Z_')) throw error;
    throw invalid(`Content-Encoding is ${coding}, but the body does not decompress: ${messageOf(error)}`);
  }
  return Buffer.concat(chunks);
}

/** At the fastest level: tensors shrink little further at the others, for several times the work. */
export async function compress(body: Buffer, coding: Coding): Promise<Buffer> {
  const level = zlib.constants.Z_BEST_SPEED;
  if (body.length <= MAX_INLINE_BYTES) return CODINGS[coding].compressNow(body, { level });
  return CODINGS[coding].compress(body, { level, chunkSize: 256 << 10 });
}
