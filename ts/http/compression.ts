import { promisify } from 'node:util';
import zlib from 'node:zlib';
import { invalid, messageOf } from '../errors.js';
import { HttpError } from './reply.js';

export type Coding = 'gzip' | 'deflate';

/** Below this, compressing costs less than handing the work to another thread. */
const MAX_INLINE_BYTES = 8192;

const CODINGS = {
  gzip: { compress: promisify(zlib.gzip), compressNow: zlib.gzipSync, expand: promisify(zlib.gunzip) },
  deflate: { compress: promisify(zlib.deflate), compressNow: zlib.deflateSync, expand: promisify(zlib.inflate) },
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

export async function expand(body: Buffer, coding: Coding, limit: number): Promise<Buffer | 'too large'> {
  try {
    return await CODINGS[coding].expand(body, { maxOutputLength: Math.min(limit, 2 ** 32), chunkSize: 64 << 10 });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ERR_BUFFER_TOO_LARGE') return 'too large';
    throw invalid(`Content-Encoding is ${coding}, but the body does not decompress: ${messageOf(error)}`);
  }
}

/** At the fastest level: tensors shrink little further at the others, for several times the work. */
export async function compress(body: Buffer, coding: Coding): Promise<Buffer> {
  const level = zlib.constants.Z_BEST_SPEED;
  if (body.length <= MAX_INLINE_BYTES) return CODINGS[coding].compressNow(body, { level });
  return CODINGS[coding].compress(body, { level, chunkSize: 256 << 10 });
}
