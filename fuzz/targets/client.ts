/** What the client reads from a server, which may be anything. */

import assert from 'node:assert/strict';
import { parseLossless } from '../../ts/base/json.js';
import { decodeResponse, parseReply, prepare } from '../../ts/client/codec.js';
import { packStrings, printNumbers, readNumbers, toArray, unpackStrings } from '../../ts/client/elements.js';
import { ARRAYS, type NonBytesDataType } from '../../ts/protocol/arrays.js';
import { checkRequest } from '../../ts/protocol/request.js';
import type { Tensor } from '../../ts/protocol/types.js';
import { type OpenTarget, type Refusal, refusalOf, tryReference } from '../target.js';

const TYPES = Object.keys(ARRAYS) as NonBytesDataType[];

const REQUEST = prepare('m', checkRequest({ inputs: {}, outputs: { raw: { binary: true } } }, {}), true);

function checkLossless(input: Buffer): Refusal {
  const json = input.toString();
  const ours = tryReference(() => parseLossless(json));
  const theirs = tryReference(() => JSON.parse(json));
  if (theirs !== undefined) assertSame(ours, theirs);
  return ours === undefined ? 'it is not JSON' : undefined;
}

/** Asserts equality, apart from integers that `theirs` has rounded. It does not recurse, since JSON may nest deeply. */
function assertSame(ours: unknown, theirs: unknown): void {
  const pending = [[ours, theirs]];
  for (const [left, right] of pending) {
    if (typeof right === 'object' && right !== null) {
      assert.deepEqual(Object.keys(left as object), Object.keys(right));
      for (const [key, value] of Object.entries(right)) pending.push([Reflect.get(left as object, key), value]);
    } else assert.equal(typeof right === 'number' && Math.abs(right) >= 2 ** 53 ? Number(left) : left, right);
  }
}

/** Checks a reply, which is JSON and then perhaps a zero byte and binary tensors. */
function checkReply(input: Buffer): Promise<Refusal> {
  const end = input.includes(0) ? input.indexOf(0) : input.length;
  return refusalOf(() => {
    const reply = parseReply(input.subarray(0, end), input.subarray(end + 1));
    for (const { datatype, shape, data } of Object.values<Tensor>(decodeResponse(reply, REQUEST).outputs)) {
      assert.ok(
        datatype === 'BYTES' ? Array.isArray(data) : TYPES.includes(datatype) && data instanceof ARRAYS[datatype],
      );
      assert.ok(shape.every((size) => Number.isInteger(size) && size >= 0));
      assert.equal(
        data.length,
        shape.reduce((product, size) => product * size, 1),
      );
    }
    const sizes = (reply.json.outputs ?? []).map(({ parameters }) => parameters?.binary_data_size ?? 0);
    assert.ok(sizes.every((size) => size >= 0) && sizes.reduce((sum, size) => sum + size, 0) <= reply.binary.length);
  });
}

/** Checks a tensor's numbers. The input's first byte chooses the data type of the rest. */
function checkNumbers(input: Buffer): Refusal {
  const datatype = TYPES[(input[0] ?? 0) % TYPES.length] as NonBytesDataType;
  const bytes = input.subarray(1, input.length - ((input.length - 1) % ARRAYS[datatype].BYTES_PER_ELEMENT));
  const json = printNumbers(datatype, bytes);
  const read = readNumbers(datatype, parseLossless(json) as number[]);
  assert.equal(printNumbers(datatype, new Uint8Array(read.buffer)), json);
  // Text does not tell one NaN from another, or one true from another.
  if (!/NaN|true/.test(json)) assert.deepEqual(read, toArray(datatype, bytes));
  return undefined;
}

function checkStrings(input: Buffer): Refusal {
  const elements = tryReference(() => unpackStrings(input));
  if (!elements) return 'it is cut off';
  assert.ok(input.equals(packStrings(elements)));
  return undefined;
}

const reply = (outputs: string) => `{"model_name":"m","model_version":"1","parameters":{"a":1},"outputs":[${outputs}]}`;
const binary = (name: string, datatype: string, size: number) =>
  `{"name":"${name}","datatype":"${datatype}","shape":[1],"parameters":{"binary_data_size":${size}}}`;

export const open: OpenTarget = () => ({
  parsers: {
    json: {
      seeds: ['{"a\\"NaN":[-9007199254740993,1.5e+3,"\\\\"],"b":{"c":null}}', '[NaN,-Infinity]'],
      tokens: ['\\"'],
      maxLength: 64 << 10,
      check: checkLossless,
    },
    reply: {
      seeds: [
        ...TYPES.map((type) => reply(`{"name":"y","datatype":"${type}","shape":[2,1],"data":[[0],[1]]}`)),
        reply('{"name":"y","datatype":"BYTES","shape":[],"data":["é"]}'),
        `${reply(`${binary('y', 'FP16', 2)},${binary('raw', 'BYTES', 5)}`)}\0ab\x01\0\0\0c`,
      ],
      check: checkReply,
    },
    numbers: {
      seeds: TYPES.map((_, index) => Buffer.of(index, 1, 0, 0, 0x80, 0xff, 0x7b, 0xf0, 0x7f)),
      check: checkNumbers,
    },
    strings: { seeds: ['\x01\0\0\0a\0\0\0\0\x02\0\0\0bc'], check: checkStrings },
  },
});
