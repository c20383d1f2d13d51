/** Turns of load on a server that listens on this machine. */

import type { Figures } from '../report.js';
import { type CpuClock, type Sender, takeTurn } from '../turn.js';
import { cycle, type Request, type Workload } from '../workload.js';
import { ENCODINGS, type Encoding } from './encodings.js';
import { decodeGrpc, GrpcConnection, prepareGrpc } from './grpc.js';
import { HttpConnection, prepareHttp } from './http.js';

export type WireFormat = keyof typeof ENCODINGS | 'gRPC';

export interface Ports {
  http: number;
  grpc: number;
  metrics?: number;
}

interface ConnectionSenders {
  connection: HttpConnection | GrpcConnection;
  senders: Sender[];
}

const CALLERS_PER_GRPC_CONNECTION = 16;

/** Returns a function that runs one timed turn of load. Each turn opens new connections before timing starts. */
export function remoteTurns(
  ports: Ports,
  wire: WireFormat,
  workload: Workload,
  cpuClock: CpuClock,
): (seconds: number) => Promise<Figures> {
  const makeGroups =
    wire === 'gRPC' ? grpcGroups(ports.grpc, workload) : httpGroups(ports.http, ENCODINGS[wire], workload);
  return async (seconds) => {
    const groups = makeGroups();
    const senders = groups.flatMap((group) => group.senders);
    try {
      // HTTP's open one by one, since a thousand at once would overflow the backlog.
      if (wire === 'gRPC') await Promise.all(groups.map(({ connection }) => connection.open()));
      else for (const { connection } of groups) await connection.open();
      return await takeTurn(senders, workload, seconds, cpuClock);
    } finally {
      for (const { connection } of groups) connection.close();
    }
  };
}

/** Encodes enough messages to cover a whole cycle of both the workload's models and its requests. */
function prepareAll({ models, requests }: Workload, prepare: (model: string, request: Request) => Buffer): Buffer[] {
  let length = requests.length;
  while (length % models.length !== 0) length += requests.length;
  return Array.from({ length }, (_, index) => prepare(cycle(models, index), cycle(requests, index)));
}

function httpGroups(port: number, encoding: Encoding, workload: Workload): () => ConnectionSenders[] {
  const messages = prepareAll(workload, (model, request) => prepareHttp(encoding, model, request));
  const group = (): ConnectionSenders => {
    const connection = new HttpConnection(port);
    const send: Sender = async (index, keep) => {
      const { head, chunks } = await connection.send(cycle(messages, index), keep);
      return keep ? () => encoding.decode(head, Buffer.concat(chunks), workload.output) : undefined;
    };
    return { connection, senders: [send] };
  };
  return () => Array.from({ length: workload.callers }, group);
}

function grpcGroups(port: number, workload: Workload): () => ConnectionSenders[] {
  const messages = prepareAll(workload, prepareGrpc);
  const group = (_: unknown, number: number): ConnectionSenders => {
    const connection = new GrpcConnection(port);
    const send: Sender = async (index, keep) => {
      const chunks = await connection.send(cycle(messages, index), keep);
      return keep ? () => decodeGrpc(Buffer.concat(chunks)) : undefined;
    };
    const callers = Math.min(CALLERS_PER_GRPC_CONNECTION, workload.callers - number * CALLERS_PER_GRPC_CONNECTION);
    return { connection, senders: Array(callers).fill(send) };
  };
  return () => Array.from({ length: Math.ceil(workload.callers / CALLERS_PER_GRPC_CONNECTION) }, group);
}
