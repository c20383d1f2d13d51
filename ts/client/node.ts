/** `nereid-server/client` under Node. */

import type { Socket as NetSocket } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { Agent, request } from 'undici';
import { WebSocket } from 'ws';
import { given } from '../base/rules.js';
import type { AnyModels, ModelsTypes } from '../protocol/types.js';
import { RemoteClient } from './client.js';
import { toError } from './http.js';
import type { PlatformNetworking, WebSocketLike } from './platform.js';
import type { Client, ClientOptions } from './types.js';

export * from './exports.js';

const CONNECT_TIMEOUT_MS = 10_000;
const CONNECT_ERRORS = ['ECONNREFUSED', 'ENOTFOUND', 'EAI_AGAIN', 'UND_ERR_CONNECT_TIMEOUT'];

/**
 * Creates a client.
 * With a `ws:` or `wss:` URL, inference goes over one WebSocket. `Models` is what `nereid types` writes.
 */
export function createClient<Models extends ModelsTypes = AnyModels>(
  url: string | URL,
  options: ClientOptions = {},
): Client<Models> {
  return new RemoteClient(url, options, nodePlatform) as unknown as Client<Models>;
}

function nodePlatform(options: ClientOptions): PlatformNetworking {
  const tls = Object.fromEntries(Object.entries(given(options.tls)).map(([name, pem]) => [name, Buffer.from(pem)]));
  // A load may take any time, so limits are left to the caller's signal.
  const dispatcher = new Agent({ headersTimeout: 0, bodyTimeout: 0, connect: { ...tls, timeout: CONNECT_TIMEOUT_MS } });
  return {
    async request(url, { onData, ...options }) {
      const { statusCode, headers, body } = await request(url, { ...options, dispatcher });
      const isStreamed = onData && statusCode === 200;
      if (isStreamed) for await (const bytes of body) onData(bytes);
      const header = (name: string) => headers[name]?.toString();
      return { status: statusCode, header, body: isStreamed ? new Uint8Array() : await body.bytes() };
    },
    wasNotSent: (error) => CONNECT_ERRORS.includes((error as NodeJS.ErrnoException).code ?? ''),
    connect(url, headers) {
      const options = {
        ...tls,
        headers,
        handshakeTimeout: CONNECT_TIMEOUT_MS,
        maxPayload: 0,
        perMessageDeflate: false,
      };
      const webSocket = new WebSocket(url, options);
      let socket: NetSocket | undefined;
      webSocket.once('upgrade', (response) => {
        socket = response.socket;
      });
      webSocket.once('unexpected-response', async (_, response) => {
        const body = await buffer(response).catch(() => new Uint8Array());
        Object.assign(webSocket, { handshakeError: toError({ status: response.statusCode ?? 0, body }) }).terminate();
      });
      const keepProcessAlive = (isRef: boolean) => void (isRef ? socket?.ref() : socket?.unref());
      return Object.assign(webSocket, { keepProcessAlive }) as unknown as WebSocketLike;
    },
    close: () => dispatcher.close(),
  };
}
