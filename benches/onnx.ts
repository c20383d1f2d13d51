/** Writes small ONNX models, with no Python. The numbers are those of the fields in onnx.proto. */

import { field, integer } from './clients/protobuf.js';

export const ELEMENT = {
  FP32: 1,
  UINT8: 2,
  INT8: 3,
  UINT16: 4,
  INT16: 5,
  INT32: 6,
  INT64: 7,
  BYTES: 8,
  BOOL: 9,
  FP16: 10,
  FP64: 11,
  UINT32: 12,
  UINT64: 13,
  BF16: 16,
};

type Value = [type: keyof typeof ELEMENT, dims?: (number | string)[]];
export type Node = [
  output: string | string[],
  op: string,
  inputs: string[],
  attributes?: Record<string, number | number[]>,
];

interface Graph {
  inputs: Record<string, Value>;
  outputs: Record<string, Value>;
  nodes: Node[];
  constants?: Record<string, [data: Float32Array | BigInt64Array, dims: number[]]>;
  irVersion?: number;
  opset?: number;
  /** Constants that are in other files. A `length` of more than one float makes a vector. */
  external?: Record<string, Record<string, string>>;
}

const INT_ATTRIBUTE = 2;
const INTS_ATTRIBUTE = 7;
const EXTERNAL_LOCATION = 1;

export function onnx({
  inputs,
  outputs,
  nodes,
  constants = {},
  external = {},
  irVersion = 8,
  opset = 17,
}: Graph): Uint8Array {
  const graph = [
    ...nodes.map((node) => field(1, ...describeNode(node))),
    field(2, 'test'),
    ...Object.entries(constants).map(([name, [data, dims]]) => {
      const type = data instanceof Float32Array ? ELEMENT.FP32 : ELEMENT.INT64;
      const sizes = dims.map((size) => integer(1, size));
      return field(5, ...sizes, integer(2, type), field(8, name), field(9, new Uint8Array(data.buffer)));
    }),
    ...Object.entries(external).map(([name, entries]) => {
      const place = Object.entries(entries).map(([key, text]) => field(13, field(1, key), field(2, text)));
      const sizes = Number(entries.length) > 4 ? [integer(1, Number(entries.length) / 4)] : [];
      return field(5, ...sizes, integer(2, ELEMENT.FP32), field(8, name), ...place, integer(14, EXTERNAL_LOCATION));
    }),
    ...Object.entries(inputs).map((value) => field(11, ...describeValue(...value))),
    ...Object.entries(outputs).map((value) => field(12, ...describeValue(...value))),
  ];
  return Buffer.concat([integer(1, irVersion), field(7, ...graph), field(8, integer(2, opset))]);
}

function describeNode([output, op, sources, attributes = {}]: Node): Buffer[] {
  const describeAttribute = ([name, value]: [string, number | number[]]) =>
    Array.isArray(value)
      ? field(5, field(1, name), ...value.map((each) => integer(8, each)), integer(20, INTS_ATTRIBUTE))
      : field(5, field(1, name), integer(3, value), integer(20, INT_ATTRIBUTE));
  const inputs = sources.map((source) => field(1, source));
  return [
    ...inputs,
    ...[output].flat().map((name) => field(2, name)),
    field(4, op),
    ...Object.entries(attributes).map(describeAttribute),
  ];
}

function describeValue(name: string, [type, dims]: Value): Buffer[] {
  const describeDim = (dim: number | string) => field(1, typeof dim === 'string' ? field(2, dim) : integer(1, dim));
  const shape = dims ? [field(2, ...dims.map(describeDim))] : [];
  return [field(1, name), field(2, field(1, integer(1, ELEMENT[type]), ...shape))];
}
