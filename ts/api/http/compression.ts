import { createDecompression } from '../../native/codecs.js';
import type { Engine } from '../../native/engine.js';
import type { RequestBodyLimiter } from './body-meter.js';
import { HttpError } from './reply.js';

export type ContentCoding = 'gzip' | 'deflate';

export function requestCoding(header: string | undefined): ContentCoding | undefined {
  const name = header?.trim().toLowerCase();
  if (!name || name === 'identity') return undefined;
  if (name === 'gzip' || name === 'deflate') return name;
  throw new HttpError(415, `Content-Encoding '${name.slice(0, 40)}' is not supported; use gzip or deflate`);
}

/** The coding with the highest weight in `Accept-Encoding`, and the first of those that tie. */
export function replyCoding(header: string | undefined): ContentCoding | undefined {
  if (header === undefined) return undefined;
  let best: ContentCoding | undefined;
  let bestWeight = 0;
  for (const offer of header.toLowerCase().split(',')) {
    const [, name, quality = '1'] = /^\s*(gzip|deflate|identity)\s*(?:;\s*q=([\d.]+)\s*)?$/.exec(offer) ?? [];
    if (name && Number(quality) > bestWeight) {
      best = name === 'identity' ? undefined : (name as ContentCoding);
      bestWeight = Number(quality);
    }
  }
  return best;
}

export async function decompress(
  body: Buffer,
  coding: ContentCoding,
  meter: RequestBodyLimiter,
  engine: Engine,
): Promise<Buffer> {
  if (body.length === 0) return body;
  const decompression = createDecompression(body, coding);
  const steps: Buffer[] = [];
  try {
    while (!decompression.isDone()) {
      const step = Buffer.from(await engine.transport.decompress(decompression));
      meter.addDecompressed(step.length);
      steps.push(step);
    }
    return Buffer.concat(steps);
  } finally {
    decompression.discard();
  }
}

export async function compress(body: Buffer, coding: ContentCoding, engine: Engine): Promise<Buffer> {
  return Buffer.from(await engine.transport.compress(body, coding));
}
