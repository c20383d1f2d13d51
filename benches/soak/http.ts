/** HTTP through `node:http`, which reads any status, encoding and framing, and shares no code with the server. */

import { Agent, type IncomingMessage, request } from 'node:http';

export interface Sending {
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

interface Received {
  head: string;
  body: Buffer;
}

/** Any status but 200 is an error. */
export class Http {
  readonly #port: number;
  readonly #agent = new Agent({ keepAlive: true });
  #isClosed = false;

  constructor(port: number) {
    this.#port = port;
  }

  get(path: string): Promise<Received> {
    return this.#exchange('GET', path, '', {});
  }

  post(path: string, body: string | Uint8Array, sending: Sending = {}): Promise<Received> {
    return this.#exchange('POST', path, body, sending);
  }

  /** Cuts the connections that there are. A later request makes a new one. */
  hangUp(): void {
    this.#agent.destroy();
  }

  close(): void {
    this.#isClosed = true;
    this.hangUp();
  }

  async #exchange(method: string, path: string, sent: string | Uint8Array, sending: Sending): Promise<Received> {
    if (this.#isClosed) throw new Error('the client is closed');
    const options = { host: '127.0.0.1', port: this.#port, agent: this.#agent, method, path, ...sending };
    const response = await new Promise<IncomingMessage>((resolve, reject) =>
      request(options, resolve).on('error', reject).end(sent),
    );
    const { statusCode, headers } = response;
    const body = Buffer.concat(await response.toArray());
    if (statusCode !== 200) throw new Error(`${statusCode} ${headers['nv-status'] ?? body}`);
    const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}`);
    return { head: lines.join('\n'), body };
  }
}
