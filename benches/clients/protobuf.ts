/** The little of Protocol Buffers that an inference and an ONNX file need. A bundle has no library for it. */

const VARINT = 0;
const DELIMITED = 2;

export function varint(value: number): Buffer {
  const bytes: number[] = [];
  let rest = BigInt.asUintN(64, BigInt(value));
  for (; rest >= 128n; rest /= 128n) bytes.push(Number(rest % 128n) + 128);
  return Buffer.from([...bytes, Number(rest)]);
}

export function integer(number: number, value: number): Buffer {
  return Buffer.concat([varint(number * 8 + VARINT), varint(value)]);
}

/** Encodes a length-delimited field (a string, bytes, a message or a packed list) from its parts. */
export function field(number: number, ...parts: (string | Uint8Array)[]): Buffer {
  const content = Buffer.concat(parts.map((part) => (typeof part === 'string' ? Buffer.from(part) : part)));
  return Buffer.concat([varint(number * 8 + DELIMITED), varint(content.length), content]);
}

/** The content of the first length-delimited field of that number. */
export function findField(message: Buffer, number: number): Buffer {
  const [first] = findFields(message, number);
  if (!first) throw new Error(`a reply has no field ${number}`);
  return first;
}

export function findFields(message: Buffer, number: number): Buffer[] {
  const found: Buffer[] = [];
  let at = 0;
  const readVarint = (): number => {
    const byte = message.readUInt8(at++);
    return byte < 128 ? byte : byte - 128 + 128 * readVarint();
  };
  while (at < message.length) {
    const tag = readVarint();
    const value = readVarint();
    if (tag % 8 === VARINT) continue;
    if (tag % 8 !== DELIMITED) throw new Error(`a reply has a field of wire type ${tag % 8}`);
    if (tag >> 3 === number) found.push(message.subarray(at, at + value));
    at += value;
  }
  return found;
}
