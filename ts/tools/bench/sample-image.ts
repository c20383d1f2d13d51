/** An image file for a model that takes one. */

// biome-ignore lint/style/noRestrictedImports: `bench` calls it on the main thread only.
import { crc32, deflateSync } from 'node:zlib';

const WIDTH = 640;
const HEIGHT = 480;
const SIGNATURE = Buffer.from('\x89PNG\r\n\x1a\n', 'latin1');

export const SAMPLE_IMAGE_TITLE = `a PNG of ${WIDTH}x${HEIGHT}`;

/** A colour gradient, as a PNG. */
export function sampleImage(): Buffer {
  // 8 bits for each of red, green and blue.
  const header = Buffer.from([0, 0, 0, 0, 0, 0, 0, 0, 8, 2, 0, 0, 0]);
  header.writeUInt32BE(WIDTH);
  header.writeUInt32BE(HEIGHT, 4);
  // Each row names the filter "Sub", so its pixels after the first are steps from their left neighbour.
  const row = (_: unknown, y: number) =>
    Buffer.concat([Buffer.of(1, 0, y >> 1, 0), Buffer.alloc(3 * (WIDTH - 1), Buffer.of(1, 0, 2))]);
  const pixels = deflateSync(Buffer.concat(Array.from({ length: HEIGHT }, row)));
  return Buffer.concat([SIGNATURE, chunk('IHDR', header), chunk('IDAT', pixels), chunk('IEND', Buffer.alloc(0))]);
}

function chunk(type: string, data: Buffer): Buffer {
  const bytes = Buffer.concat([Buffer.alloc(4), Buffer.from(type), data, Buffer.alloc(4)]);
  bytes.writeUInt32BE(data.length);
  bytes.writeUInt32BE(crc32(bytes.subarray(4, -4)), bytes.length - 4);
  return bytes;
}
