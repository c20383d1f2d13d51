/** The load's HTTP side. It writes prepared bytes to bare sockets, since a full client costs more than the server. */

import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { bytesOf, fromBytes, type Request, toNumbers, type Workload } from './workload.js';

export type Encoding = 'JSON' | 'binary';

interface Encoded {
  path: string;
  headers: Record<string, string>;
  body: Buffer;
}

function encode({ model }: Workload, request: Request, encoding: Encoding): Encoded {
  const path = `/v2/models/${model}/infer`;
  const inputs = Object.entries(request).map(([name, sample]) => ({
    name,
    datatype: sample.datatype,
    shape: sample.shape,
    ...(encoding === 'JSON'
      ? { data: toNumbers(sample) }
      : { parameters: { binary_data_size: sample.data.byteLength } }),
  }));
  if (encoding === 'JSON') return { path, headers: {}, body: Buffer.from(JSON.stringify({ inputs })) };
  const json = Buffer.from(JSON.stringify({ inputs, parameters: { binary_data_output: true } }));
  const body = Buffer.concat([json, ...Object.values(request).map(bytesOf)]);
  return { path, headers: { 'Inference-Header-Content-Length': String(json.length) }, body };
}

/** The values of the first output, through a full client. */
export async function ask(port: number, workload: Workload, request: Request, encoding: Encoding): Promise<number[]> {
  const { path, headers, body } = encode(workload, request, encoding);
  const response = await fetch(`http://127.0.0.1:${port}${path}`, { method: 'POST', headers, body });
  if (!response.ok) throw new Error(`status ${response.status}: ${await response.text()}`);
  const reply = Buffer.from(await response.arrayBuffer());
  const jsonLength = Number(response.headers.get('Inference-Header-Content-Length') ?? reply.length);
  const [{ datatype, data }] = JSON.parse(reply.toString('utf8', 0, jsonLength)).outputs;
  return data ?? toNumbers({ datatype, data: fromBytes(datatype, reply.subarray(jsonLength)) });
}

export function prepare(workload: Workload, request: Request, encoding: Encoding): Buffer {
  const { path, headers, body } = encode(workload, request, encoding);
  const lines = Object.entries({ Host: 'localhost', 'Content-Length': body.length, ...headers });
  const head = `POST ${path} HTTP/1.1\r\n${lines.map(([name, value]) => `${name}: ${value}\r\n`).join('')}\r\n`;
  return Buffer.concat([Buffer.from(head), body]);
}

/** Reads a reply's status and length, and skips the rest. */
export class Connection {
  readonly #socket: Socket;
  #head = '';
  #bodyLeft: number | undefined;
  #waiting: { resolve(): void; reject(error: Error): void } | undefined;

  private constructor(port: number) {
    const buffer = Buffer.allocUnsafe(1 << 18);
    const callback = (length: number) => {
      this.#read(buffer.subarray(0, length));
      return true;
    };
    this.#socket = connect({ port, host: '127.0.0.1', noDelay: true, onread: { buffer, callback } })
      .on('error', (error) => this.#waiting?.reject(error))
      .on('close', () => this.#waiting?.reject(new Error('the server closed the connection')));
  }

  static async open(port: number): Promise<Connection> {
    const connection = new Connection(port);
    await once(connection.#socket, 'connect');
    return connection;
  }

  send(message: Buffer): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#waiting = { resolve, reject };
      this.#socket.write(message);
    });
  }

  close(): void {
    this.#socket.destroy();
  }

  #read(chunk: Buffer): void {
    if (this.#bodyLeft === undefined) {
      const before = this.#head.length;
      this.#head += chunk.toString('latin1', 0, 1024);
      const end = this.#head.indexOf('\r\n\r\n');
      if (end === -1) return;
      const [, length] = /^HTTP\/1.1 200 .*?\ncontent-length: (\d+)/is.exec(this.#head) ?? [];
      if (length === undefined) this.#waiting?.reject(new Error(`unexpected reply: ${this.#head}`));
      this.#bodyLeft = Number(length) + end + 4 - before;
      this.#head = '';
    }
    this.#bodyLeft -= chunk.length;
    if (this.#bodyLeft > 0) return;
    this.#bodyLeft = undefined;
    this.#waiting?.resolve();
  }
}
