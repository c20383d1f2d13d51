/** The library's requests and responses, to and from the addon's. */

import { inspect } from 'node:util';
import { isUint8Array } from 'node:util/types';
import { invalid } from '../errors.js';
import type {
  InputTensor as NativeInput,
  OutputRequest,
  OutputTensor,
  TensorRequest,
  TensorResponse,
} from '../native/addon.js';
import { BOOLEAN, checkOptions, integer, isRecord, NUMBER, type Rule, STRING } from '../rules.js';
import type { DataType, InferRequest, InferResponse, InputTensor, OutputOptions, Tensor } from '../types.js';

type NumericType = Exclude<DataType, 'BYTES'>;

/** An array that holds several types stands, by itself, for the first of them. */
const ARRAYS = {
  UINT8: Uint8Array,
  UINT16: Uint16Array,
  UINT32: Uint32Array,
  UINT64: BigUint64Array,
  INT8: Int8Array,
  INT16: Int16Array,
  INT32: Int32Array,
  INT64: BigInt64Array,
  FP32: Float32Array,
  FP64: Float64Array,
  BOOL: Uint8Array,
  FP16: Uint16Array,
  BF16: Uint16Array,
} satisfies Record<NumericType, unknown>;

/** By name, since an array may come from another realm, such as a test runner's. */
const TYPES_OF_ARRAY = new Map<string, string[]>([
  ['Uint8ClampedArray', ['UINT8']],
  ['Float16Array', ['FP16']],
]);
for (const [type, { name }] of Object.entries(ARRAYS))
  TYPES_OF_ARRAY.set(name, [...(TYPES_OF_ARRAY.get(name) ?? []), type]);

const [, isSize] = integer(0);

const REQUEST_RULES: Record<keyof InferRequest, Rule> = {
  inputs: ['tensors by name', isRecord],
  outputs: [
    'a list of names, or options by name',
    (value) => isRecord(value) || (Array.isArray(value) && value.every(STRING[1])),
  ],
  version: ['a version number', (value) => /^\d+$/.test(String(value))],
  id: STRING,
  priority: integer(0),
  queueTimeoutMs: NUMBER,
};

const INPUT_RULES: Record<keyof InputTensor, Rule> = {
  data: ['a typed array or an array', (value) => Array.isArray(value) || ArrayBuffer.isView(value)],
  shape: ['a list of sizes', (value) => Array.isArray(value) && value.every(isSize)],
  datatype: STRING,
};

const OUTPUT_RULES: Record<keyof OutputOptions, Rule> = { classification: integer(0, 2 ** 32 - 1), binary: BOOLEAN };

export function toNativeRequest(request: InferRequest): TensorRequest {
  checkOptions(request, REQUEST_RULES, 'the request');
  const { inputs = {}, outputs = [], priority = 0, queueTimeoutMs = 0 } = request;
  const asked: [string, OutputOptions][] = Array.isArray(outputs)
    ? outputs.map((name) => [name, {}])
    : Object.entries(outputs);
  return {
    inputs: Object.entries(inputs).map(toNativeInput),
    outputs: asked.map(toNativeOutput),
    priority,
    timeoutMicroseconds: Math.ceil(queueTimeoutMs * 1000),
  };
}

function toNativeInput([name, input]: [string, InputTensor]): NativeInput {
  if (!input?.data || !input.shape) throw invalid(`input '${name}' must be { data, shape }`);
  checkOptions(input, INPUT_RULES, `input '${name}'`);
  const { data, datatype } = input;
  const shape = input.shape as number[];
  if (ArrayBuffer.isView(data)) {
    const array = data[Symbol.toStringTag];
    const types = TYPES_OF_ARRAY.get(array) ?? [];
    const chosen = datatype ?? types[0];
    if (!chosen || !types.includes(chosen))
      throw invalid(`input '${name}' is a ${array}, which cannot hold ${datatype ?? 'a tensor'}`);
    return { name, datatype: chosen, shape, bytes: new Uint8Array(data.buffer, data.byteOffset, data.byteLength) };
  }
  const [first] = data;
  if (typeof first !== 'string' && !ArrayBuffer.isView(first)) {
    // The JSON reader checks each value's range, where a typed array's constructor would wrap it.
    return {
      name,
      datatype,
      shape,
      json: `[${Array.from<unknown, string>(data, (element, index) => toLiteral(element, name, index))}]`,
    };
  }
  if ((datatype ?? 'BYTES') !== 'BYTES')
    throw invalid(`input '${name}' holds strings, but its datatype is ${datatype}`);
  if (!data.every((element) => typeof element === 'string' || isUint8Array(element))) {
    throw invalid(`input '${name}' mixes strings with other values`);
  }
  return { name, datatype: 'BYTES', shape, strings: data as readonly (string | Uint8Array)[] };
}

function toLiteral(element: unknown, input: string, index: number): string {
  // `String` would round a large integer's digits.
  if (Number.isInteger(element) && !Number.isSafeInteger(element)) return String(BigInt(element as number));
  if (['number', 'bigint', 'boolean'].includes(typeof element)) return Object.is(element, -0) ? '-0' : String(element);
  const fix = Array.isArray(element) ? '; flatten the array' : '';
  throw invalid(
    `input '${input}': element ${index} is ${inspect(element, { depth: -1, maxStringLength: 40 })}, not a number${fix}`,
  );
}

function toNativeOutput([name, options]: [string, OutputOptions]): OutputRequest {
  checkOptions(options, OUTPUT_RULES, `output '${name}'`);
  return { name, classification: options.classification ?? 0, binary: options.binary ?? false };
}

export function fromNativeResponse(
  { modelVersion, outputs }: TensorResponse,
  modelName: string,
  id?: string,
): InferResponse {
  const response = {
    modelName,
    modelVersion,
    outputs: Object.fromEntries(outputs.map((output) => [output.name, toTensor(output)])),
  };
  return id === undefined ? response : { id, ...response };
}

function toTensor({ datatype, shape, data }: OutputTensor): Tensor {
  if (!Array.isArray(data)) return { datatype, shape, data: new ARRAYS[datatype as NumericType](data) } as Tensor;
  const elements =
    typeof data[0] === 'object' ? (data as ArrayBuffer[]).map((bytes) => new Uint8Array(bytes)) : (data as string[]);
  return { datatype: 'BYTES', shape, data: elements };
}
