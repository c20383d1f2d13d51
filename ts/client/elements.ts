/** Converts a tensor's elements between arrays and the two wire formats, binary and JSON. */

import { invalid } from '../base/errors.js';
import { ARRAYS, type NonBytesDataType } from '../protocol/arrays.js';
import type { TensorData } from '../protocol/types.js';
import type { Bytes } from './platform.js';

const LENGTH_BYTES = 4;

export const encoder = new TextEncoder();
const strictDecoder = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true });

export function concat(parts: readonly Uint8Array[]): Bytes {
  const whole = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}

/** Returns a 4-byte length prefix, and then the bytes. */
export function prefixed(bytes: Uint8Array): Uint8Array[] {
  return [new Uint8Array(Uint32Array.of(bytes.length).buffer), bytes];
}

/** Reads one length-prefixed item. Returns its bytes, and the bytes that follow it. */
export function unprefixed(bytes: Uint8Array): [Uint8Array, Uint8Array] {
  const end = LENGTH_BYTES + new DataView(bytes.buffer, bytes.byteOffset, bytes.length).getUint32(0, true);
  if (end > bytes.length) throw new RangeError('a length runs past the end');
  return [bytes.subarray(LENGTH_BYTES, end), bytes.subarray(end)];
}

export function packStrings(strings: readonly (string | Uint8Array)[]): Bytes {
  return concat(
    strings.flatMap((element) => prefixed(typeof element === 'string' ? encoder.encode(element) : element)),
  );
}

/** Splits a binary BYTES tensor into copies of its elements. */
export function unpackStrings(bytes: Uint8Array): Uint8Array[] {
  const elements: Uint8Array[] = [];
  for (let rest = bytes; rest.length > 0; ) {
    const [element, after] = unprefixed(rest);
    elements.push(new Uint8Array(element));
    rest = after;
  }
  return elements;
}

export function asText(elements: Uint8Array[], output: string): string[] {
  try {
    return elements.map((element) => strictDecoder.decode(element));
  } catch {
    throw invalid(`output '${output}' is not UTF-8 text; ask for it with { binary: true }`);
  }
}

/** Copies bytes into a typed array. A view would not do, since the bytes may be unaligned. */
export function toArray(datatype: NonBytesDataType, bytes: Uint8Array): TensorData[NonBytesDataType] {
  return new ARRAYS[datatype](new Uint8Array(bytes).buffer);
}

export function printNumbers(datatype: NonBytesDataType, bytes: Uint8Array): string {
  const decode = { BOOL: Boolean, FP16: fromHalf, BF16: (bits: number) => floatOf(bits << 16) }[datatype as string];
  const print = (element: number | bigint) => {
    const value = decode ? decode(element as number) : element;
    return Object.is(value, -0) ? '-0.0' : String(value);
  };
  return `[${Array.from<number | bigint, string>(toArray(datatype, bytes), print)}]`;
}

/** Converts JSON values to a typed array. Long integers, `NaN` and `Infinity` arrive as strings. */
export function readNumbers(
  datatype: NonBytesDataType,
  values: readonly (number | string | boolean)[],
): TensorData[NonBytesDataType] {
  if (datatype === 'INT64' || datatype === 'UINT64') return new ARRAYS[datatype](values.map(BigInt));
  const encode = { FP16: toHalf, BF16: (value: number) => bitsOf(value) >>> 16 }[datatype as string];
  return new ARRAYS[datatype](values.map((value) => (encode ? encode(Number(value)) : Number(value))));
}

function floatOf(bits: number): number {
  return new Float32Array(Uint32Array.of(bits).buffer)[0] as number;
}

function bitsOf(value: number): number {
  return new Uint32Array(Float32Array.of(value).buffer)[0] as number;
}

/** Corrects for the exponent biases, 127 and 15, once an FP16's bits are shifted into an FP32. */
const HALF_SCALE = 2 ** 112;

function fromHalf(bits: number): number {
  const sign = bits & 0x8000 ? -1 : 1;
  const rest = bits & 0x7fff;
  return sign * (rest > 0x7c00 ? Number.NaN : rest === 0x7c00 ? Infinity : floatOf(rest << 13) * HALF_SCALE);
}

/** The FP16 bits of a value that FP16 holds exactly. It does not round. */
function toHalf(value: number): number {
  if (Number.isNaN(value)) return 0x7e00;
  const size = Math.abs(Math.fround(value));
  return ((bitsOf(value) >>> 16) & 0x8000) | Math.min(bitsOf(size / HALF_SCALE) >>> 13, 0x7c00);
}

export function toBase64(bytes: Uint8Array): string {
  // A multiple of 3, so that the pieces need no padding.
  const piece = 3 << 12;
  let text = '';
  for (let at = 0; at < bytes.length; at += piece) text += btoa(String.fromCharCode(...bytes.subarray(at, at + piece)));
  return text;
}

export function fromBase64(text: string): Uint8Array {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}
