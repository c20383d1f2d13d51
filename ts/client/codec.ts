/** Inference requests and responses of the v2 protocol, with its binary extension. */

import { messageOf, NereidError } from '../base/errors.js';
import { parseLossless } from '../base/json.js';
import { integer } from '../base/rules.js';
import { ARRAYS, type NonBytesDataType } from '../protocol/arrays.js';
import type { ValidatedInferRequest, ValidatedInputTensor } from '../protocol/request.js';
import type { DataType, InferResponse, Tensor } from '../protocol/types.js';
import { asText, encoder, packStrings, printNumbers, readNumbers, toArray, unpackStrings } from './elements.js';

const [, isSize] = integer(0);

/** A validated request whose tensors have been copied, so that the caller may reuse its arrays. */
export interface CopiedInferRequest extends ValidatedInferRequest {
  model: string;
  isBinary: boolean;
}

/** What a server sent: its JSON, and the binary tensors after it. */
export interface JsonAndBinaryReply {
  json: InferReplyJson;
  binary: Uint8Array;
}

/** The JSON part of an inference response, or of an error on a WebSocket. */
export interface InferReplyJson {
  id?: string;
  model_name: string;
  model_version: string;
  outputs?: {
    name: string;
    datatype: DataType;
    shape: number[];
    data?: unknown[];
    parameters?: { binary_data_size?: number };
  }[];
  parameters?: InferResponse['parameters'];
  /** Set if the request did not run, and may be sent again. This and the members below come only on a WebSocket. */
  retryable?: boolean;
  final?: boolean;
  error?: string;
  code?: NereidError['code'];
}

export function prepare(model: string, request: ValidatedInferRequest, isBinary: boolean): CopiedInferRequest {
  const detach = ({
    name,
    datatype,
    shape,
    isPlain,
    bytes,
    json,
    strings,
  }: ValidatedInputTensor): ValidatedInputTensor => {
    const input = { name, datatype, shape: [...shape], isPlain };
    if (bytes && !isBinary) return { ...input, json: printNumbers(datatype as NonBytesDataType, bytes) };
    if (strings?.every((element) => typeof element === 'string') && !isBinary)
      return { ...input, json: JSON.stringify(strings) };
    return { ...input, json, bytes: strings ? packStrings(strings) : bytes?.slice() };
  };
  return { ...request, inputs: request.inputs.map(detach), model, isBinary };
}

/** Encodes a request as JSON and binary tensors. The members of `more` are added to the JSON. */
export function encodeRequest(request: CopiedInferRequest, more: object): { json: string; tensors: Uint8Array[] } {
  const { inputs, outputs, isBinary, priority, timeoutMicroseconds } = request;
  const printInput = ({ name, datatype, shape, bytes, json }: ValidatedInputTensor) => {
    const described = JSON.stringify({
      name,
      datatype,
      shape,
      parameters: bytes && { binary_data_size: bytes.length },
    });
    return json === undefined ? described : `${described.slice(0, -1)},"data":${json}}`;
  };
  const rest = {
    ...more,
    outputs: outputs.map(({ name, classification, binary }) => ({
      name,
      parameters: { binary_data: isBinary || binary, classification: classification || undefined },
    })),
  };
  const ours = {
    binary_data_output: isBinary,
    priority: priority || undefined,
    timeout: timeoutMicroseconds || undefined,
  };
  // The parameters are joined as text, so that a sequence id keeps all its 64 bits.
  const parameters = [request.parameters ?? '', JSON.stringify(ours)].map((text) => text.slice(1, -1)).filter(Boolean);
  const json = `${JSON.stringify(rest).slice(0, -1)},"parameters":{${parameters}},"inputs":[${inputs.map(printInput)}]}`;
  return { json, tensors: inputs.flatMap(({ bytes }) => bytes ?? []) };
}

export function parseReply(json: string | Uint8Array, binary: Uint8Array = new Uint8Array()): JsonAndBinaryReply {
  return decodeOrThrow(() => ({
    json: parseLossless(typeof json === 'string' ? json : new TextDecoder().decode(json)) as InferReplyJson,
    binary,
  }));
}

export function decodeResponse({ json, binary }: JsonAndBinaryReply, request: CopiedInferRequest): InferResponse {
  let at = 0;
  const decode = ({ name, datatype, shape, data = [], parameters }: NonNullable<InferReplyJson['outputs']>[number]) => {
    const size = parameters?.binary_data_size;
    if (datatype !== 'BYTES' && !Object.keys(ARRAYS).includes(datatype))
      throw new Error(`output '${name}' has an unknown datatype`);
    if (!shape.every(isSize)) throw new Error(`output '${name}' has a shape that is not one of sizes`);
    if (size !== undefined && !(isSize(size) && at + size <= binary.length))
      throw new Error(`output '${name}' is cut off`);
    const bytes = size === undefined ? undefined : binary.subarray(at, at + size);
    at += size ?? 0;
    const flat = bytes ? [] : data.flat(Infinity);
    let elements: Tensor['data'];
    if (datatype !== 'BYTES') elements = bytes ? toArray(datatype, bytes) : readNumbers(datatype, flat as number[]);
    else {
      const strings = bytes ? unpackStrings(bytes) : flat.map((text) => encoder.encode(text as string));
      elements = request.outputs.some((output) => output.name === name && output.binary)
        ? strings
        : asText(strings, name);
    }
    if (elements.length !== shape.reduce((product, dim) => product * dim, 1))
      throw new Error(`output '${name}' does not fill its shape`);
    return [name, { datatype, shape, data: elements }];
  };
  const outputs = decodeOrThrow(() => Object.fromEntries((json.outputs ?? []).map(decode)));
  const response = {
    modelName: json.model_name,
    modelVersion: json.model_version,
    outputs,
    ...(json.parameters && { parameters: json.parameters }),
  };
  return request.id === undefined ? response : { id: request.id, ...response };
}

/** Runs `read`, which decodes a reply, and reports whatever it throws as a malformed reply. */
export function decodeOrThrow<T>(read: () => T): T {
  try {
    return read();
  } catch (cause) {
    if (cause instanceof NereidError) throw cause;
    throw new NereidError('INTERNAL', `the reply is not one of the v2 protocol: ${messageOf(cause)}`, { cause });
  }
}
