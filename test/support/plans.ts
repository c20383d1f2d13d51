/** Files with the headers of real ones. A plan's body is for the stand-in for TensorRT. */

import { crc32 } from 'node:zlib';

const u32 = (value: number) => Buffer.from(Uint32Array.of(value).buffer);
const u64 = (value: number) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
const join = (...parts: (string | number[] | Uint8Array)[]) => Buffer.concat(parts.map((part) => Buffer.from(part)));
const dims = (sizes: number[]) => `${sizes.length} ${sizes.join(' ')}`;

/** Declares a tensor of a stand-in plan. Each profile is a minimum, an optimal and a maximum shape. */
export function tensor(
  kind: 'input' | 'output' | 'shape-input' | 'shape-output',
  name: string,
  shape: number[],
  ...profiles: number[][][]
) {
  return `${kind} ${name} ${dims(shape)} ${profiles.map((range) => `range ${range.map(dims).join(' ')}`).join(' ')}`;
}

/** A plan's tensors `x` and `y`, each of 1 to 8 rows of 2 values. */
export const X_TO_Y = `${tensor(
  'input',
  'x',
  [-1, 2],
  [
    [1, 2],
    [8, 2],
    [8, 2],
  ],
)} ${tensor('output', 'y', [-1, 2])}`;

export function plan(engine = `double ${X_TO_Y}`, { version = [10, 16, 0, 72], capability = [9, 0] } = {}): Buffer {
  const tag = (kind: number) => [kind, 0x80, 1, 0];
  const payload = join(
    version.flatMap((part) => [...tag(2), part]),
    Array(5).fill(tag(0x12)).flat(),
    ...capability.flatMap((part) => [tag(7), u32(part)]),
    `\nengine ${engine}`,
  );
  const archive = join('ptrt', u32(0), u64(239), u64(payload.length), payload);
  return join(
    'ftrt',
    u32(0),
    u64(1),
    u64(56 + archive.length),
    version,
    'rtrt',
    'NGNE',
    u32(0),
    u64(56),
    u64(archive.length),
    archive,
  );
}

export function withJsonPrefix(file: Uint8Array): Buffer {
  const json = '{"description": "YOLO", "stride": 32}';
  return join(u32(json.length), json, file);
}

/** A zip archive without compression, as PyTorch writes them. */
export function zip(entries: Record<string, string>): Buffer {
  let files = join();
  let directory = join();
  for (const [name, text] of Object.entries(entries)) {
    const fields = join(
      [20, 0],
      Array(8).fill(0),
      u32(crc32(text)),
      u32(text.length),
      u32(text.length),
      u32(name.length),
    );
    directory = join(directory, 'PK\x01\x02', [20, 0], fields, Array(10).fill(0), u32(files.length), name);
    files = join(files, 'PK\x03\x04', fields, name, text);
  }
  const count = Object.keys(entries).length;
  return join(
    files,
    directory,
    'PK\x05\x06',
    u32(0),
    [count, 0, count, 0],
    u32(directory.length),
    u32(files.length),
    [0, 0],
  );
}

export const TORCHSCRIPT = zip({ 'model/data.pkl': '', 'model/constants.pkl': '' });

export const TORCH_TENSORRT = zip({
  'model/data.pkl': 'c__torch__.torch.classes.tensorrt\nEngine\n',
  'model/constants.pkl': '',
});
