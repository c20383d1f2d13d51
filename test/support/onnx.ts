/** Writes small ONNX models, so that `npm test` needs no Python. */

import protobuf from 'protobufjs';

const Model = protobuf
  .parse(`syntax = "proto2";
    message Model { optional int64 ir_version = 1; optional Graph graph = 7; repeated Opset opsets = 8; }
    message Opset { optional int64 version = 2; }
    message Graph {
      repeated Node nodes = 1; optional string name = 2; repeated Tensor constants = 5;
      repeated Value inputs = 11; repeated Value outputs = 12;
    }
    message Node { repeated string inputs = 1; repeated string outputs = 2; optional string op = 4; repeated Attribute attributes = 5; }
    message Attribute { optional string name = 1; optional int64 i = 3; repeated int64 ints = 8; optional int32 type = 20; }
    message Tensor { repeated int64 dims = 1; optional int32 type = 2; optional string name = 8; optional bytes raw = 9; repeated Entry external = 13; optional int32 location = 14; }
    message Entry { optional string key = 1; optional string value = 2; }
    message Value { optional string name = 1; optional Type type = 2; }
    message Type { optional TensorType tensor = 1; }
    message TensorType { optional int32 element = 1; optional Shape shape = 2; }
    message Shape { repeated Dim dims = 1; }
    message Dim { optional int64 size = 1; optional string name = 2; }`)
  .root.lookupType('Model');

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
type Node = [output: string, op: string, inputs: string[], attributes?: Record<string, number | number[]>];

interface Graph {
  inputs: Record<string, Value>;
  outputs: Record<string, Value>;
  nodes: Node[];
  constants?: Record<string, [data: Float32Array | BigInt64Array, dims: number[]]>;
  irVersion?: number;
  opset?: number;
  /** Constants that are in other files. */
  external?: Record<string, Record<string, string>>;
}

export function onnx({
  inputs,
  outputs,
  nodes,
  constants = {},
  external = {},
  irVersion = 8,
  opset = 17,
}: Graph): Uint8Array {
  const value = ([name, [type, dims]]: [string, Value]) => {
    const shape = dims && { dims: dims.map((dim) => (typeof dim === 'string' ? { name: dim } : { size: dim })) };
    return { name, type: { tensor: { element: ELEMENT[type], shape } } };
  };
  const graph = {
    name: 'test',
    inputs: Object.entries(inputs).map(value),
    outputs: Object.entries(outputs).map(value),
    nodes: nodes.map(([output, op, sources, attributes = {}]) => ({
      op,
      inputs: sources,
      outputs: [output],
      attributes: Object.entries(attributes).map(([name, i]) =>
        Array.isArray(i) ? { name, ints: i, type: 7 } : { name, i, type: 2 },
      ),
    })),
    constants: Object.entries(constants).map(([name, [data, dims]]) => ({
      name,
      dims,
      type: data instanceof Float32Array ? ELEMENT.FP32 : ELEMENT.INT64,
      raw: new Uint8Array(data.buffer),
    })),
  };
  for (const [name, entries] of Object.entries(external)) {
    const pairs = Object.entries(entries).map(([key, text]) => ({ key, value: text }));
    graph.constants.push({ name, type: ELEMENT.FP32, location: 1, external: pairs });
  }
  return Model.encode({ irVersion, opsets: [{ version: opset }], graph }).finish();
}

/** y = x × factor */
export function scale(factor: number, dims: (number | string)[] = ['batch', 2]): Uint8Array {
  return onnx({
    inputs: { x: ['FP32', dims] },
    outputs: { y: ['FP32', dims] },
    nodes: [['y', 'Mul', ['x', 'factor']]],
    constants: { factor: [Float32Array.of(factor), []] },
  });
}

/** y = [10, 20, 30][x], which fails for any other index. */
export const LOOKUP = onnx({
  inputs: { x: ['INT64', ['batch', 1]] },
  outputs: { y: ['FP32', ['batch', 1]] },
  nodes: [['y', 'Gather', ['table', 'x']]],
  constants: { table: [Float32Array.of(10, 20, 30), [3]] },
});
