/** Validates a caller's request and normalizes it, for the library and the client alike. */

import { invalid } from '../base/errors.js';
import {
  BOOLEAN,
  checkOptions,
  fields,
  given,
  integer,
  isRecord,
  NUMBER,
  recordOf,
  STRING,
  show,
  type ValidationRule,
} from '../base/rules.js';
import { TYPES_OF_ARRAY } from './arrays.js';
import { isBytes, plainShape, toElements } from './plain-input.js';
import type {
  AnyModel,
  CallOptions,
  InferRequest,
  InputTensor,
  LoadOptions,
  OutputChoice,
  OutputOptions,
  PlainInput,
  TensorMetadata,
} from './types.js';

/** A request as a caller writes it, for any model and with plain inputs allowed. */
export type CallerRequest = InferRequest<AnyModel, OutputChoice, PlainInput>;

/** An inference request that has been validated and normalized. */
export interface ValidatedInferRequest {
  id: string | undefined;
  version: string | undefined;
  traceparent: string | undefined;
  inputs: ValidatedInputTensor[];
  outputs: ValidatedRequestedOutput[];
  priority: number;
  timeoutMicroseconds: number;
  /** The protocol's other parameters, as JSON. */
  parameters: string | undefined;
}

/**
 * A validated input tensor.
 * Exactly one of `bytes`, `json` and `strings` is set, and it may still be the caller's memory.
 */
export interface ValidatedInputTensor {
  name: string;
  /** The data type. If it is undefined, the model's type for this input is used. */
  datatype: string | undefined;
  shape: number[];
  /** Set if the caller gave no shape. Until `withShapes`, `shape` is then the number of elements. */
  isPlain?: boolean;
  bytes?: Uint8Array;
  json?: string;
  strings?: readonly (string | Uint8Array)[];
}

export type ValidatedRequestedOutput = Required<OutputOptions> & { name: string };

const [, isSize] = integer(0);

const SEQUENCE_ID: ValidationRule = [
  'a string, or an integer of 1 or more',
  (id) => (typeof id === 'bigint' ? id > 0n : typeof id === 'string' ? id !== '' : integer(1)[1](id)),
];

const PARAMETER: ValidationRule = [
  '',
  (value) => ['string', 'boolean'].includes(typeof value) || Number.isFinite(value),
];

export const VERSION: ValidationRule = ['a version number', (value) => /^\d+$/.test(String(value))];

const REQUEST_RULES: Record<keyof InferRequest, ValidationRule> = {
  inputs: ['tensors by name', isRecord],
  outputs: [
    'a list of names, or options by name',
    (value) => isRecord(value) || (Array.isArray(value) && value.every(STRING[1])),
  ],
  version: VERSION,
  id: STRING,
  priority: integer(0),
  queueTimeoutMs: NUMBER,
  sequence: fields('the sequence', { id: SEQUENCE_ID, start: BOOLEAN, end: BOOLEAN }, ['id']),
  parameters: recordOf('strings, numbers and booleans by name', /./, PARAMETER),
};

const INPUT_RULES: Record<keyof InputTensor, ValidationRule> = {
  data: ['a typed array or an array', (value) => Array.isArray(value) || ArrayBuffer.isView(value)],
  shape: ['a list of sizes', (value) => Array.isArray(value) && value.every(isSize)],
  datatype: STRING,
};

const OUTPUT_RULES: Record<keyof OutputOptions, ValidationRule> = {
  classification: integer(0, 2 ** 32 - 1),
  binary: BOOLEAN,
};

export const CALL_RULES: Record<keyof CallOptions, ValidationRule> = {
  signal: ['an AbortSignal', (value) => value instanceof AbortSignal],
  traceparent: STRING,
};

const LOAD_RULES: Record<keyof LoadOptions, ValidationRule> = {
  config: ['an object, or its JSON', (value) => isRecord(value) || typeof value === 'string'],
  files: ['bytes by path', (value) => isRecord(value) && Object.values(value).every(isBytes)],
};

/** Validates the options of `load`, and returns them with the config as JSON text. */
export function checkLoad(options: LoadOptions): LoadOptions & { config?: string } {
  checkOptions(options, LOAD_RULES, 'the options of load');
  const { config, files } = options;
  const quoteBigints = (_: string, value: unknown) => (typeof value === 'bigint' ? String(value) : value);
  return { config: typeof config === 'object' ? JSON.stringify(config, quoteBigints) : config, files };
}

export function checkRequest(request: CallerRequest, options: CallOptions): ValidatedInferRequest {
  checkOptions(options, CALL_RULES, 'the options of a call');
  checkOptions(request, REQUEST_RULES, 'the request');
  const { inputs = {}, outputs = [], priority = 0, queueTimeoutMs = 0 } = request;
  const asked: [string, OutputOptions][] = Array.isArray(outputs)
    ? outputs.map((name) => [name, {}])
    : Object.entries(outputs as Record<string, OutputOptions>);
  return {
    id: request.id,
    version: request.version?.toString(),
    traceparent: options.traceparent,
    inputs: Object.entries(inputs).map(([name, input]) => checkInput(name, input)),
    outputs: asked.map(checkOutput),
    priority,
    timeoutMicroseconds: Math.ceil(queueTimeoutMs * 1000),
    parameters: printParameters(request),
  };
}

/** Gives each plain input the shape that the model's `inputs` declare for it. */
export function withShapes<Request extends ValidatedInferRequest>(
  request: Request,
  inputs: readonly TensorMetadata[],
): Request {
  const fit = (input: ValidatedInputTensor) =>
    input.isPlain ? { ...input, shape: plainShape(input.name, input.shape[0] as number, inputs) } : input;
  return { ...request, inputs: request.inputs.map(fit) };
}

function checkInput(name: string, input: InputTensor | PlainInput): ValidatedInputTensor {
  const strings = (input as InputTensor | undefined)?.data ? undefined : toElements(input);
  if (!strings) return checkTensor('input', name, input as InputTensor);
  if (strings.length === 0) throw invalid(`input '${name}' is an empty list; give one element or more`);
  return { name, datatype: 'BYTES', shape: [strings.length], isPlain: true, strings };
}

function printParameters({ parameters, sequence }: CallerRequest): string | undefined {
  if (!parameters && !sequence) return undefined;
  const all = {
    ...parameters,
    ...given({ sequence_id: sequence?.id, sequence_start: sequence?.start, sequence_end: sequence?.end }),
  };
  const print = (value: unknown) => (typeof value === 'bigint' ? String(value) : JSON.stringify(value));
  return `{${Object.entries(all).map(([key, value]) => `${print(key)}:${print(value)}`)}}`;
}

export function checkTensor(side: 'input' | 'output', name: string, input: InputTensor): ValidatedInputTensor {
  const subject = `${side} '${name}'`;
  if (!input?.data || !input.shape) throw invalid(`${subject} must be { data, shape }`);
  checkOptions(input, INPUT_RULES, subject);
  const { data, datatype } = input;
  const shape = input.shape as number[];
  if (ArrayBuffer.isView(data)) {
    const array = data[Symbol.toStringTag];
    const types = TYPES_OF_ARRAY.get(array) ?? [];
    const chosen = datatype ?? types[0];
    if (!chosen || !types.includes(chosen))
      throw invalid(`${subject} is a ${array}, which cannot hold ${datatype ?? 'a tensor'}`);
    return { name, datatype: chosen, shape, bytes: new Uint8Array(data.buffer, data.byteOffset, data.byteLength) };
  }
  const [first] = data;
  if (typeof first !== 'string' && !ArrayBuffer.isView(first)) {
    // The JSON reader checks each value's range, where a typed array's constructor would wrap it.
    return {
      name,
      datatype,
      shape,
      json: `[${Array.from<unknown, string>(data, (element, index) => toLiteral(element, subject, index))}]`,
    };
  }
  if ((datatype ?? 'BYTES') !== 'BYTES') throw invalid(`${subject} holds strings, but its datatype is ${datatype}`);
  if (!data.every((element) => typeof element === 'string' || isBytes(element))) {
    throw invalid(`${subject} mixes strings with other values`);
  }
  return { name, datatype: 'BYTES', shape, strings: data as readonly (string | Uint8Array)[] };
}

function toLiteral(element: unknown, subject: string, index: number): string {
  // `String` would round a large integer's digits.
  if (Number.isInteger(element) && !Number.isSafeInteger(element)) return String(BigInt(element as number));
  if (['number', 'bigint', 'boolean'].includes(typeof element)) return Object.is(element, -0) ? '-0' : String(element);
  const fix = Array.isArray(element) ? '; flatten the array' : '';
  throw invalid(`${subject}: element ${index} is ${show(element, 0)}, not a number${fix}`);
}

function checkOutput([name, options]: [string, OutputOptions]): ValidatedRequestedOutput {
  checkOptions(options, OUTPUT_RULES, `output '${name}'`);
  return { name, classification: options.classification ?? 0, binary: options.binary ?? false };
}
