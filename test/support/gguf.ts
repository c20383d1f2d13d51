const u32 = (value: number) => Buffer.from(Uint32Array.of(value).buffer);
const u64 = (value: number) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
const text = (value: string) => Buffer.concat([u64(Buffer.byteLength(value)), Buffer.from(value)]);

type Value = string | number;
const typeOf = (value: Value) => u32(typeof value === 'string' ? 8 : 4);
const bytesOf = (value: Value) => (typeof value === 'string' ? text(value) : u32(value));

/** A GGUF file with this metadata and one tensor of 64 by 2 Q8_0 weights. It holds no model that would run. */
export function gguf(metadata: Record<string, Value | Value[]>): Buffer {
  const entries = Object.entries(metadata).map(([key, value]) =>
    Array.isArray(value)
      ? [text(key), u32(9), typeOf(value[0]), u64(value.length), ...value.map(bytesOf)]
      : [text(key), typeOf(value), bytesOf(value)],
  );
  const tensor = [text('weight'), u32(2), u64(64), u64(2), u32(8), u64(0)];
  const header = Buffer.concat([
    Buffer.from('GGUF'),
    u32(3),
    u64(1),
    u64(entries.length),
    ...entries.flat(),
    ...tensor,
  ]);
  return Buffer.concat([header, Buffer.alloc((-header.length & 31) + 4 * 34)]);
}
