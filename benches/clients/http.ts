/** Writes prepared bytes to bare sockets, since a full HTTP client costs more than the server. */

import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import type { Request } from '../workload.js';
import type { Encoding } from './encodings.js';

export interface Reply {
  head: string;
  /** The reply's body. It is empty unless the caller asked to keep it. */
  chunks: Buffer[];
}

interface Exchange extends Reply {
  keep: boolean;
  bodyLeft?: number;
  resolve(reply: Reply): void;
  reject(error: Error): void;
}

/** The read buffer that all sockets share. Each socket is done with its bytes before the next one reads. */
const READ_BUFFER = Buffer.allocUnsafe(1 << 20);
const HEAD_STEP = 1024;

export function prepareHttp(encoding: Encoding, model: string, request: Request): Buffer {
  const { path, headers, body } = encoding.encode(model, request);
  const length = body.reduce((sum, part) => sum + part.length, 0);
  const lines = Object.entries({ Host: '127.0.0.1', 'Content-Length': length, ...headers });
  const head = `POST ${path} HTTP/1.1\r\n${lines.map(([name, value]) => `${name}: ${value}\r\n`).join('')}\r\n`;
  return Buffer.concat([Buffer.from(head), ...body]);
}

/** An HTTP/1.1 connection that carries one request at a time. It reconnects after a reply that closes it. */
export class HttpConnection {
  readonly #port: number;
  #socket: Socket | undefined;
  #exchange: Exchange | undefined;

  constructor(port: number) {
    this.#port = port;
  }

  async open(): Promise<void> {
    await once(this.#connect(), 'connect');
  }

  send(message: Buffer, keep: boolean): Promise<Reply> {
    return new Promise((resolve, reject) => {
      this.#exchange = { head: '', chunks: [], keep, resolve, reject };
      (this.#socket ?? this.#connect()).write(message);
    });
  }

  close(): void {
    this.#socket?.destroy();
    this.#socket = undefined;
  }

  #connect(): Socket {
    const callback = (length: number) => {
      if (this.#exchange) this.#read(this.#exchange, READ_BUFFER.subarray(0, length));
      return true;
    };
    const socket = connect({
      port: this.#port,
      host: '127.0.0.1',
      noDelay: true,
      onread: { buffer: READ_BUFFER, callback },
    });
    const lost = (problem: string) => this.#socket === socket && this.#fail(problem);
    this.#socket = socket
      .on('error', ({ message }) => lost(message))
      .on('close', () => lost('the server closed the connection'));
    return socket;
  }

  #fail(problem: string): void {
    this.close();
    this.#exchange?.reject(new Error(problem));
  }

  #read(exchange: Exchange, chunk: Buffer): void {
    let body = chunk;
    while (exchange.bodyLeft === undefined) {
      if (body.length === 0) return;
      const text = exchange.head + body.toString('latin1', 0, HEAD_STEP);
      const end = text.indexOf('\r\n\r\n');
      body = body.subarray(end === -1 ? HEAD_STEP : end + 4 - exchange.head.length);
      exchange.head = end === -1 ? text : text.slice(0, end);
      if (end === -1) continue;
      const length = /^HTTP\/1.1 200 .*?\ncontent-length: (\d+)/is.exec(exchange.head)?.[1];
      if (length === undefined) {
        this.#fail(`unexpected reply: ${text}`);
        return;
      }
      exchange.bodyLeft = Number(length);
    }
    if (exchange.keep) exchange.chunks.push(Buffer.from(body));
    exchange.bodyLeft -= body.length;
    if (exchange.bodyLeft > 0) return;
    if (/\nconnection: close/i.test(exchange.head)) this.close();
    exchange.resolve(exchange);
  }
}
