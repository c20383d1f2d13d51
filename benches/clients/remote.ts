/** Turns of load on a server that listens on this machine. */

import type { Figures } from '../report.js';
import { type CpuClock, type Sender, takeTurn } from '../turn.js';
import { cycle, type Request, type Workload } from '../workload.js';
import { ENCODINGS, type Encoding } from './encodings.js';
import { decodeGrpc, GrpcConnection, prepareGrpc } from './grpc.js';
import { HttpConnection, prepareHttp } from './http.js';

export type Wire = keyof typeof ENCODINGS | 'gRPC';

export interface Ports {
  http: number;
  grpc: number;
}

interface Line {
  connection: HttpConnection | GrpcConnection;
  senders: Sender[];
}

const CALLERS_PER_GRPC_CONNECTION = 16;

/** Each turn has new connections, which open before its clock starts. */
export function remoteTurns(
  ports: Ports,
  wire: Wire,
  workload: Workload,
  cpuClock: CpuClock,
): (seconds: number) => Promise<Figures> {
  const makeLines =
    wire === 'gRPC' ? grpcLines(ports.grpc, workload) : httpLines(ports.http, ENCODINGS[wire], workload);
  return async (seconds) => {
    const lines = makeLines();
    const senders = lines.flatMap((line) => line.senders);
    try {
      // HTTP's open one by one, since a thousand at once would overflow the backlog.
      if (wire === 'gRPC') await Promise.all(lines.map(({ connection }) => connection.open()));
      else for (const { connection } of lines) await connection.open();
      return await takeTurn(senders, workload, seconds, cpuClock);
    } finally {
      for (const { connection } of lines) connection.close();
    }
  };
}

/** Enough messages for the models and the requests to come round together. */
function prepareAll({ models, requests }: Workload, prepare: (model: string, request: Request) => Buffer): Buffer[] {
  let length = requests.length;
  while (length % models.length !== 0) length += requests.length;
  return Array.from({ length }, (_, index) => prepare(cycle(models, index), cycle(requests, index)));
}

function httpLines(port: number, encoding: Encoding, workload: Workload): () => Line[] {
  const messages = prepareAll(workload, (model, request) => prepareHttp(encoding, model, request));
  const line = (): Line => {
    const connection = new HttpConnection(port);
    const send: Sender = async (index, keep) => {
      const { head, chunks } = await connection.send(cycle(messages, index), keep);
      return keep ? () => encoding.decode(head, Buffer.concat(chunks)) : undefined;
    };
    return { connection, senders: [send] };
  };
  return () => Array.from({ length: workload.callers }, line);
}

function grpcLines(port: number, workload: Workload): () => Line[] {
  const messages = prepareAll(workload, prepareGrpc);
  const line = (_: unknown, number: number): Line => {
    const connection = new GrpcConnection(port);
    const send: Sender = async (index, keep) => {
      const chunks = await connection.send(cycle(messages, index), keep);
      return keep ? () => decodeGrpc(Buffer.concat(chunks)) : undefined;
    };
    const callers = Math.min(CALLERS_PER_GRPC_CONNECTION, workload.callers - number * CALLERS_PER_GRPC_CONNECTION);
    return { connection, senders: Array(callers).fill(send) };
  };
  return () => Array.from({ length: Math.ceil(workload.callers / CALLERS_PER_GRPC_CONNECTION) }, line);
}
