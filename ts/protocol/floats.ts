/** Reads a response's tensor as numbers. FP16 and BF16 values arrive as their bits. */
export function toNumbers({ datatype, data }: { datatype: string; data: ArrayLike<unknown> }): number[] {
  if (datatype === 'BF16') return [...new Float32Array(Uint32Array.from(data, (bits) => Number(bits) << 16).buffer)];
  return Array.from(data, Number).map(datatype === 'FP16' ? fromHalf : Number);
}

function fromHalf(bits: number): number {
  const exponent = (bits >> 10) & 0x1f;
  const fraction = (bits & 0x3ff) / 0x400;
  return (bits >> 15 ? -1 : 1) * (exponent ? 1 + fraction : fraction) * 2 ** (Math.max(exponent, 1) - 15);
}
