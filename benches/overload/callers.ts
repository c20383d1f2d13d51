/** Callers that may give up on a request, each as its protocol does. */

import { EventEmitter, once } from 'node:events';
import { ENCODINGS } from '../clients/encodings.js';
import { decodeGrpc, GrpcConnection, prepareGrpc } from '../clients/grpc.js';
import { HttpConnection, prepareHttp } from '../clients/http.js';
import type { Ports } from '../clients/remote.js';
import { SocketConnection } from '../clients/websocket.js';
import { cycle, type Request } from '../workload.js';

export interface Callers {
  /** Gives the output's values, or nothing if they did not come in time. */
  call(model: string, request: Request, timeoutMs: number): Promise<Float32Array | undefined>;
  close(): void;
}

/** The number of connections for a protocol that carries many requests on each. */
const CONNECTIONS = 4;
const DEADLINE_EXCEEDED = /^gRPC status 4:/;

/** HTTP callers. Each request in flight has its own connection, which is closed to cancel it. */
async function http({ http: port }: Ports): Promise<Callers> {
  const encoding = ENCODINGS['HTTP binary'];
  const idle: HttpConnection[] = [];
  return {
    call(model, request, timeoutMs) {
      const connection = idle.pop() ?? new HttpConnection(port);
      const reply = connection.send(prepareHttp(encoding, model, request), true).then(({ head, chunks }) => {
        idle.push(connection);
        return encoding.decode(head, Buffer.concat(chunks));
      });
      return within(timeoutMs, reply, () => connection.close());
    },
    close() {
      for (const connection of idle) connection.close();
    },
  };
}

/** gRPC callers. Each call has a deadline, at which its stream is also reset, as gRPC's own clients do. */
async function grpc({ grpc: port }: Ports): Promise<Callers> {
  const connections = Array.from({ length: CONNECTIONS }, () => new GrpcConnection(port));
  await Promise.all(connections.map((connection) => connection.open()));
  let sent = 0;
  return {
    call(model, request, deadlineMs) {
      const left = new AbortController();
      const reply = cycle(connections, sent++)
        .send(prepareGrpc(model, request), true, { deadlineMs, signal: left.signal })
        .then(
          (chunks) => decodeGrpc(Buffer.concat(chunks)),
          (error: Error) => (DEADLINE_EXCEEDED.test(error.message) ? undefined : Promise.reject(error)),
        );
      return within(deadlineMs, reply, () => left.abort('timeout'));
    },
    close() {
      for (const connection of connections) connection.close();
    },
  };
}

/** WebSocket callers, which cancel a request by sending a message. */
async function webSocket({ http: port }: Ports): Promise<Callers> {
  const replies = new EventEmitter().setMaxListeners(0);
  const connect = () =>
    new SocketConnection(
      port,
      (reply) => replies.emit(reply.id, reply),
      () => {},
    );
  const connections = Array.from({ length: CONNECTIONS }, connect);
  await Promise.all(connections.map((connection) => connection.open()));
  let sent = 0;
  return {
    call(model, request, timeoutMs) {
      const id = String(sent);
      const connection = cycle(connections, sent++);
      const reply = once(replies, id).then(([{ values, error }]) => values ?? Promise.reject(new Error(error)));
      connection.send(model, request, { id }, true);
      return within(timeoutMs, reply, () => connection.cancel(id));
    },
    close() {
      for (const connection of connections) connection.close();
    },
  };
}

function within<T>(timeoutMs: number, reply: Promise<T>, leave: () => void): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => {
      resolve(undefined);
      leave();
    }, timeoutMs);
    void reply.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

export const CALLERS = { HTTP: http, gRPC: grpc, WebSocket: webSocket };

export type Protocol = keyof typeof CALLERS;
