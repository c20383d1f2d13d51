/** `ModelInfer` as prepared bytes over `node:http2`. */

import { once } from 'node:events';
import { type ClientHttp2Session, connect, type IncomingHttpHeaders } from 'node:http2';
import { bytesOf, fromBytes, type Request, type Sample, toFloats } from '../workload.js';
import { field, findField, varint } from './protobuf.js';

/** Field numbers, from proto/grpc_service.proto. */
const REQUEST = { modelName: 1, inputs: 5, rawInputContents: 7 };
const RESPONSE = { outputs: 5, rawOutputContents: 6 };
const TENSOR = { name: 1, datatype: 2, shape: 3 };

const PREFIX_BYTES = 5;
/** So that flow control does not hold back large replies. */
const WINDOW_BYTES = 1 << 26;
const HEADERS = {
  ':method': 'POST',
  ':path': '/inference.GRPCInferenceService/ModelInfer',
  'content-type': 'application/grpc',
  te: 'trailers',
};

export function prepareGrpc(model: string, request: Request): Buffer {
  const describe = ([name, { datatype, shape }]: [string, Sample]) => [
    field(TENSOR.name, name),
    field(TENSOR.datatype, datatype),
    field(TENSOR.shape, ...shape.map(varint)),
  ];
  const framed = Buffer.concat([
    Buffer.alloc(PREFIX_BYTES),
    field(REQUEST.modelName, model),
    ...Object.entries(request).map((input) => field(REQUEST.inputs, ...describe(input))),
    ...Object.values(request).map((sample) => field(REQUEST.rawInputContents, bytesOf(sample))),
  ]);
  framed.writeUInt32BE(framed.length - PREFIX_BYTES, 1);
  return framed;
}

/** The values of the first output. */
export function decodeGrpc(framed: Buffer): Float32Array {
  const message = framed.subarray(PREFIX_BYTES);
  const datatype = String(findField(findField(message, RESPONSE.outputs), TENSOR.datatype)) as Sample['datatype'];
  return toFloats({ datatype, data: fromBytes(datatype, findField(message, RESPONSE.rawOutputContents)) });
}

/** Takes many calls at once. */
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

  /** Gives the reply's bytes if `keep`. */
  send(message: Buffer, keep: boolean): Promise<Buffer[]> {
    return new Promise((resolve, reject) => {
      const chunks: Buffer[] = [];
      // A refusal comes in the headers, with no trailers after them.
      const settle = ({ 'grpc-status': status, 'grpc-message': reason }: IncomingHttpHeaders) => {
        if (status === '0') isOk = true;
        else if (status !== undefined) reject(new Error(`gRPC status ${status}: ${reason}`));
      };
      let isOk = false;
      this.#session
        .request(HEADERS)
        .on('response', settle)
        .on('trailers', settle)
        .on('data', (chunk: Buffer) => keep && chunks.push(chunk))
        .on('error', reject)
        .on('close', () => (isOk ? resolve(chunks) : reject(new Error('a gRPC call ended with no status'))))
        .end(message);
    });
  }

  close(): void {
    this.#session.destroy();
  }
}
