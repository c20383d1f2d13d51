/** `ModelInfer` and `ModelStreamInfer` as prepared bytes over `node:http2`. */

import { once } from 'node:events';
import { type ClientHttp2Session, connect, constants, type IncomingHttpHeaders } from 'node:http2';
import { unescape as percentDecode } from 'node:querystring';
import { bytesOf, fromBytes, type Request, type Sample, toFloats } from '../workload.js';
import type { Envelope, TaggedReply } from './encodings.js';
import { field, findField, findFields, integer, varint } from './protobuf.js';

/** Field numbers, from proto/grpc_service.proto. */
const REQUEST = { modelName: 1, id: 3, parameters: 4, inputs: 5, rawInputContents: 7 };
const RESPONSE = { id: 3, parameters: 4, outputs: 5, rawOutputContents: 6 };
const TENSOR = { name: 1, datatype: 2, shape: 3 };
const STREAM_RESPONSE = { errorMessage: 1, inferResponse: 2 };
const ENTRY = { key: 1, value: 2 };
const PARAMETER = { bool: 1, int64: 2 };

const PREFIX_BYTES = 5;
/** The HTTP/2 flow-control window, which is large so that it does not delay large replies. */
const WINDOW_BYTES = 1 << 26;
const SERVICE = '/inference.GRPCInferenceService';
const HEADERS = {
  ':method': 'POST',
  ':path': `${SERVICE}/ModelInfer`,
  'content-type': 'application/grpc',
  te: 'trailers',
};

export function prepareGrpc(model: string, request: Request, { id, parameters = {} }: Envelope = {}): Buffer {
  const describe = ([name, { datatype, shape }]: [string, Sample]) => [
    field(TENSOR.name, name),
    field(TENSOR.datatype, datatype),
    field(TENSOR.shape, ...shape.map(varint)),
  ];
  const framed = Buffer.concat([
    Buffer.alloc(PREFIX_BYTES),
    field(REQUEST.modelName, model),
    ...(id ? [field(REQUEST.id, id)] : []),
    ...Object.entries(parameters).map((entry) => field(REQUEST.parameters, parameter(...entry))),
    ...Object.entries(request).map((input) => field(REQUEST.inputs, ...describe(input))),
    ...Object.values(request).map((sample) => field(REQUEST.rawInputContents, bytesOf(sample))),
  ]);
  framed.writeUInt32BE(framed.length - PREFIX_BYTES, 1);
  return framed;
}

function parameter(key: string, value: number | boolean): Buffer {
  const choice = integer(typeof value === 'boolean' ? PARAMETER.bool : PARAMETER.int64, Number(value));
  return Buffer.concat([field(ENTRY.key, key), field(ENTRY.value, choice)]);
}

/** The values of the first output. */
export function decodeGrpc(framed: Buffer): Float32Array {
  if (framed.length !== PREFIX_BYTES + framed.readUInt32BE(1)) throw new Error('a gRPC reply is not one whole message');
  return firstOutput(framed.subarray(PREFIX_BYTES));
}

function decodeStreamed(message: Buffer): TaggedReply {
  const response = findField(message, STREAM_RESPONSE.inferResponse);
  const [error] = findFields(message, STREAM_RESPONSE.errorMessage).map(String);
  const more = parameter('triton_final_response', false);
  return {
    id: String(findField(response, RESPONSE.id)),
    values: findFields(response, RESPONSE.outputs).length > 0 ? firstOutput(response) : undefined,
    error,
    isFinal: !findFields(response, RESPONSE.parameters).some((entry) => entry.equals(more)),
  };
}

function firstOutput(message: Buffer): Float32Array {
  const datatype = String(findField(findField(message, RESPONSE.outputs), TENSOR.datatype)) as Sample['datatype'];
  return toFloats({ datatype, data: fromBytes(datatype, findField(message, RESPONSE.rawOutputContents)) });
}

/** A gRPC connection, which carries many calls at once. */
export class GrpcConnection {
  readonly #session: ClientHttp2Session;

  constructor(port: number) {
    const settings = { initialWindowSize: WINDOW_BYTES, maxFrameSize: 1 << 20 };
    // The session's errors reach its streams too.
    this.#session = connect(`http://127.0.0.1:${port}`, { settings, maxSessionMemory: 1024 }).on('error', () => {});
  }

  async open(): Promise<void> {
    await once(this.#session, 'connect');
    this.#session.setLocalWindowSize(WINDOW_BYTES);
  }

  /** Gives the reply's bytes if `keep`. The server is told of `deadlineMs`, and `signal` resets the call. */
  send(
    message: Buffer,
    keep: boolean,
    { deadlineMs, signal }: { deadlineMs?: number; signal?: AbortSignal } = {},
  ): Promise<Buffer[]> {
    return new Promise((resolve, reject) => {
      const chunks: Buffer[] = [];
      // A refusal comes in the headers, with no trailers after them.
      const settle = ({ 'grpc-status': status, 'grpc-message': reason }: IncomingHttpHeaders) => {
        if (status === '0') isOk = true;
        else if (status !== undefined) reject(new Error(`gRPC status ${status}: ${percentDecode(String(reason))}`));
      };
      let isOk = false;
      const stream = this.#session
        .request(deadlineMs ? { ...HEADERS, 'grpc-timeout': `${deadlineMs}m` } : HEADERS)
        .on('response', settle)
        .on('trailers', settle)
        .on('data', (chunk: Buffer) => keep && chunks.push(chunk))
        .on('error', reject)
        .on('close', () => (isOk ? resolve(chunks) : reject(new Error('a gRPC call ended with no status'))))
        .end(message);
      // Not the option of `request`, whose errors cost more than the call.
      signal?.addEventListener('abort', () => stream.close(constants.NGHTTP2_CANCEL));
    });
  }

  /** Opens a streaming call, and returns a function that writes a message to it. */
  stream(onReply: (reply: TaggedReply) => void, onClose: () => void): (message: Buffer) => void {
    let unread = Buffer.alloc(0);
    const read = (chunk: Buffer) => {
      unread = Buffer.concat([unread, chunk]);
      while (unread.length >= PREFIX_BYTES) {
        const end = PREFIX_BYTES + unread.readUInt32BE(1);
        if (unread.length < end) return;
        onReply(decodeStreamed(unread.subarray(PREFIX_BYTES, end)));
        unread = unread.subarray(end);
      }
    };
    const stream = this.#session
      .request({ ...HEADERS, ':path': `${SERVICE}/ModelStreamInfer` })
      .on('data', read)
      .on('error', () => {})
      .on('close', onClose);
    return (message) => stream.write(message);
  }

  close(): void {
    this.#session.destroy();
  }
}
