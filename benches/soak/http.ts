/** HTTP through `node:http`, which reads any status, encoding and framing, and shares no code with the server. */

import { Agent, type IncomingMessage, request } from 'node:http';

export interface RequestOptions {
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

interface HttpReply {
  head: string;
  body: Buffer;
}

/** An HTTP client that treats any status but 200 as an error. */
export class Http {
  readonly #port: number;
  readonly #agent = new Agent({ keepAlive: true });
  #isClosed = false;

  constructor(port: number) {
    this.#port = port;
  }

  get(path: string): Promise<HttpReply> {
    return this.#exchange('GET', path, '', {});
  }

  post(path: string, body: string | Uint8Array, options: RequestOptions = {}): Promise<HttpReply> {
    return this.#exchange('POST', path, body, options);
  }

  /** Closes the open connections. A later request opens a new one. */
  closeConnections(): void {
    this.#agent.destroy();
  }

  close(): void {
    this.#isClosed = true;
    this.closeConnections();
  }

  async #exchange(
    method: string,
    path: string,
    sent: string | Uint8Array,
    options: RequestOptions,
  ): Promise<HttpReply> {
    if (this.#isClosed) throw new Error('the client is closed');
    const target = { host: '127.0.0.1', port: this.#port, agent: this.#agent, method, path, ...options };
    const response = await new Promise<IncomingMessage>((resolve, reject) =>
      request(target, resolve).on('error', reject).end(sent),
    );
    const { statusCode, headers } = response;
    const body = Buffer.concat(await response.toArray());
    if (statusCode !== 200) throw new Error(`${statusCode} ${headers['nv-status'] ?? body}`);
    const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}`);
    return { head: lines.join('\n'), body };
  }
}
