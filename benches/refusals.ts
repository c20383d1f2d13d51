/** Input past the default limits, sent to a server whose memory is capped. */

import { once } from 'node:events';
import { connect } from 'node:http2';
import { text } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { request } from 'undici';
import { field, integer } from './clients/protobuf.js';
import type { Ports } from './clients/remote.js';
import { Command, nereidLaunch } from './command.js';
import { onnx } from './onnx.js';
import { freePorts } from './ports.js';
import { Processes } from './processes.js';
import { writeModel, X_TO_Y } from './synthetic.js';

const MIB = 2 ** 20;

/**
 * The cap on the server's writable memory. Its address space cannot be capped, since V8 reserves far more than it uses.
 */
export const MEMORY_CAP_BYTES = 2 ** 30;

/** One attention layer over `x`, whose scores take the square of its length. */
export const ATTENTION = onnx({
  inputs: { x: ['FP32', [1, 'length']] },
  outputs: { y: ['FP32', [1, 'length']] },
  nodes: [
    ['column', 'Transpose', ['x']],
    ['scores', 'MatMul', ['column', 'x']],
    ['weights', 'Softmax', ['scores']],
    ['y', 'MatMul', ['x', 'weights']],
  ],
});

/** y = 0, 1, … x − 1 */
const COUNT_UP = onnx({
  inputs: { x: ['FP32', [1]] },
  outputs: { y: ['FP32', ['length']] },
  nodes: [
    ['end', 'Squeeze', ['x']],
    ['y', 'Range', ['zero', 'end', 'one']],
  ],
  constants: { zero: [Float32Array.of(0), []], one: [Float32Array.of(1), []] },
});

export interface Refusal {
  name: string;
  /** What the refusal must say. */
  wanted: string;
  said: string;
  milliseconds: number;
  /** The status of a valid request that was sent after the refusal. */
  nextStatus: number;
}

type Send = (ports: Ports) => Promise<{ status: number; said: string }>;

function post(path: string, body: string | Buffer, headers: Record<string, string> = {}): Send {
  const bytes = Buffer.from(body);
  return async ({ http }) => {
    const response = await request(`http://127.0.0.1:${http}${path}`, { method: 'POST', body: bytes, headers });
    return { status: response.statusCode, said: await text(response.body) };
  };
}

function infer(body: string | Buffer, headers?: Record<string, string>): Send {
  return post('/v2/models/m/infer', body, headers);
}

function tensor(shape: number[], data: number[], model = 'm', outputs: object[] = []): Send {
  const inputs = [{ name: 'x', datatype: 'FP32', shape, data }];
  return post(`/v2/models/${model}/infer`, JSON.stringify({ inputs, outputs }));
}

/** Sends a gRPC message's prefix, and `bytes` of it. */
function grpcMessage(bytes: Buffer, length: number, isCompressed: boolean): Send {
  return async ({ grpc }) => {
    const session = connect(`http://127.0.0.1:${grpc}`);
    const path = '/inference.GRPCInferenceService/ModelInfer';
    const call = session.request({
      ':method': 'POST',
      ':path': path,
      'content-type': 'application/grpc',
      'grpc-encoding': 'gzip',
    });
    const prefix = Buffer.of(Number(isCompressed), 0, 0, 0, 0);
    prefix.writeUInt32BE(length, 1);
    call.on('error', () => {}).write(Buffer.concat([prefix, bytes]));
    const [headers] = await once(call, 'response').finally(() => session.destroy());
    return { status: Number(headers['grpc-status']), said: decodeURIComponent(headers['grpc-message']) };
  };
}

function announce(length: number): Send {
  return grpcMessage(Buffer.alloc(1), length, false);
}

function zippedMessage(message: Buffer): Send {
  const bytes = gzipSync(message);
  return grpcMessage(bytes, bytes.length, true);
}

/** An input of that shape, with 32 million zeros as typed contents. */
function typedZeros(length: number): Send {
  return zippedMessage(field(5, integer(3, length), field(5, field(3, Buffer.alloc(32 * MIB)))));
}

function listCases(): [name: string, wanted: string, prepare: () => Send][] {
  const nested = () => '['.repeat(10 * MIB) + ']'.repeat(10 * MIB);
  const bomb = () => Buffer.concat(Array(256).fill(gzipSync(Buffer.alloc(16 * MIB))));
  const raw = { 'Inference-Header-Content-Length': '0' };
  const zipped = { 'Content-Encoding': 'gzip' };
  const classes = [{ name: 'y', parameters: { classification: 3e7 } }];
  return [
    ['65 MiB of binary data', '--http-max-input-size', () => infer(Buffer.alloc(65 * MIB), raw)],
    ['gzip that inflates to 4 GiB', '--http-max-input-size', () => infer(bomb(), zipped)],
    ['a shape of 2⁴⁰ elements', '--http-max-input-size', () => tensor([2 ** 40], [1])],
    ['a shape that overflows 64 bits', 'too many elements', () => tensor([2 ** 40, 2 ** 40], [1])],
    ['an empty tensor of 2⁵⁰ rows', '--max-tensor-elements', () => tensor([2 ** 50, 0], [])],
    ['10 million brackets, in an inference', '--max-nesting-depth', () => infer(`{"a":${nested()}}`)],
    ['the same, in a control call', '--max-nesting-depth', () => post('/v2/repository/index', nested())],
    ['5 million outputs', '--max-request-fields', () => infer(`{"outputs":[${'{"name":""},'.repeat(5 * MIB)}`)],
    [
      '20 million values, for embeddings',
      '--max-request-fields',
      () => post('/v1/embeddings', `[${'{},'.repeat(20 * MIB)}`),
    ],
    ['a header of 1 MiB', '--http-max-header-size', () => infer('', { a: 'a'.repeat(MIB) })],
    ['a gRPC message of 4 GiB', '--grpc-max-input-size', () => announce(2 ** 32 - 1)],
    ['a gRPC message of 2 GiB', '--max-total-queue-byte-size', () => announce(2 ** 31 - 1)],
    [
      '16 million empty inputs, in 32 KB of gRPC',
      '--max-request-fields',
      () => zippedMessage(Buffer.alloc(32 * MIB, field(5))),
    ],
    ['32 million typed values, in the same', '--max-total-queue-byte-size', () => typedZeros(32 * MIB)],
    ['the same, for a shape of 1', 'shape does not match', () => typedZeros(1)],
    ['a run that counts to 2 billion', '--max-total-run-byte-size', () => tensor([1], [2e9], 'count_up')],
    [
      'attention at length 40,000',
      '--max-total-run-byte-size',
      () => tensor([1, 40_000], Array(40_000).fill(1), 'attention'),
    ],
    ['an output of 160 MB', '--max-total-response-byte-size', () => tensor([1], [4e7], 'count_up')],
    ['30 million classes', 'the limit is 1000000', () => tensor([1], [3e7], 'count_up', classes)],
  ];
}

/** Sends each oversized input to a server, and returns the refusals. `repository` is an empty folder. */
export function tryRefusals(repository: string): Promise<Refusal[]> {
  return Processes.using(async (processes) => {
    await writeModel(repository, 'm', { config: `backend: "identity" ${X_TO_Y}` });
    for (const [name, file] of Object.entries({ attention: ATTENTION, count_up: COUNT_UP }))
      await writeModel(repository, name, { config: 'backend: "onnxruntime"', files: { 'model.onnx': file } });
    const ports = await freePorts();
    const launch = nereidLaunch(repository, ports);
    const capping = ['sh', '-c', `ulimit -d ${MEMORY_CAP_BYTES / 1024}; exec "$@"`, 'sh'];
    // These are the defaults under a container's limit, which `ulimit` is not.
    const bounds = Object.entries({ queue: 4, run: 4, response: 8 }).map(
      ([name, parts]) => `--max-total-${name}-byte-size=${MEMORY_CAP_BYTES / parts}`,
    );
    const command = [...capping, ...launch.command, ...bounds];
    await processes.own(new Command({ ...launch, command }, ports)).ready();
    const refusals: Refusal[] = [];
    for (const [name, wanted, prepare] of listCases()) {
      const send = prepare();
      const began = performance.now();
      const { said } = await send(ports);
      const milliseconds = performance.now() - began;
      refusals.push({ name, wanted, said, milliseconds, nextStatus: (await tensor([1], [1])(ports)).status });
    }
    return refusals;
  });
}
