/** Input past the default limits, sent to a server whose memory is capped. */

import { once } from 'node:events';
import { connect } from 'node:http2';
import { text } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { request } from 'undici';
import type { Ports } from './clients/remote.js';
import { Command, nereidLaunch } from './command.js';
import { freePorts } from './ports.js';
import { Processes } from './processes.js';
import { writeModel, X_TO_Y } from './synthetic.js';

const MIB = 2 ** 20;

/** It caps what the server may write in. Its address space cannot be capped, since V8 reserves far more than it uses. */
export const MEMORY_CAP_BYTES = 2 ** 30;

export interface Refusal {
  name: string;
  /** What the refusal must say. */
  wanted: string;
  said: string;
  milliseconds: number;
  /** That of a sound request, sent next. */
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

function tensor(shape: number[], data: number[]): Send {
  return infer(JSON.stringify({ inputs: [{ name: 'x', datatype: 'FP32', shape, data }] }));
}

/** Begins a gRPC message of that length. */
function announce(length: number): Send {
  return async ({ grpc }) => {
    const session = connect(`http://127.0.0.1:${grpc}`);
    const path = '/inference.GRPCInferenceService/ModelInfer';
    const call = session.request({ ':method': 'POST', ':path': path, 'content-type': 'application/grpc' });
    const start = Buffer.alloc(6);
    start.writeUInt32BE(length, 1);
    call.on('error', () => {}).write(start);
    const [headers] = await once(call, 'response').finally(() => session.destroy());
    return { status: Number(headers['grpc-status']), said: decodeURIComponent(headers['grpc-message']) };
  };
}

function listCases(): [name: string, wanted: string, prepare: () => Send][] {
  const nested = () => '['.repeat(10 * MIB) + ']'.repeat(10 * MIB);
  const bomb = () => Buffer.concat(Array(256).fill(gzipSync(Buffer.alloc(16 * MIB))));
  const [raw, zipped] = [{ 'Inference-Header-Content-Length': '0' }, { 'Content-Encoding': 'gzip' }];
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
  ];
}

/** `repository` is an empty folder. */
export function tryRefusals(repository: string): Promise<Refusal[]> {
  return Processes.using(async (processes) => {
    await writeModel(repository, 'm', { config: `backend: "identity" ${X_TO_Y}` });
    const ports = await freePorts();
    const launch = nereidLaunch(repository, ports);
    const capping = ['sh', '-c', `ulimit -d ${MEMORY_CAP_BYTES / 1024}; exec "$@"`, 'sh'];
    // This is the default under a container's limit, which `ulimit` is not.
    const command = [...capping, ...launch.command, `--max-total-queue-byte-size=${MEMORY_CAP_BYTES / 4}`];
    await processes.own(new Command({ ...launch, command }, ports)).ready();
    const refusals: Refusal[] = [];
    for (const [name, wanted, prepare] of listCases()) {
      const [send, began] = [prepare(), performance.now()];
      const [{ said }, milliseconds] = [await send(ports), performance.now() - began];
      refusals.push({ name, wanted, said, milliseconds, nextStatus: (await tensor([1], [1])(ports)).status });
    }
    return refusals;
  });
}
