import { createExpansion } from '../../native/codecs.js';
import type { Engine } from '../../native/engine.js';
import type { BodyMeter } from './body-meter.js';
import { HttpError } from './reply.js';

export type Coding = 'gzip' | 'deflate';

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

export async function expand(body: Buffer, coding: Coding, meter: BodyMeter, engine: Engine): Promise<Buffer> {
  if (body.length === 0) return body;
  const [expansion, steps] = [createExpansion(body, coding), [] as Buffer[]];
  try {
    while (!expansion.isOver()) {
      const step = Buffer.from(await engine.transport.expand(expansion));
      meter.addInflated(step.length);
      steps.push(step);
    }
    return Buffer.concat(steps);
  } finally {
    expansion.discard();
  }
}

export async function compress(body: Buffer, coding: Coding, engine: Engine): Promise<Buffer> {
  return Buffer.from(await engine.transport.compress(body, coding));
}
