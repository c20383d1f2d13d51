/** `nereid-server/client` in browsers, and wherever else `fetch` and `WebSocket` are. */

import { invalid } from '../base/errors.js';
import { KEY_PROTOCOL, PLAIN_PROTOCOL } from '../protocol/subprotocols.js';
import type { AnyModels, ModelsTypes } from '../protocol/types.js';
import { RemoteClient } from './client.js';
import type { PlatformNetworking, WebSocketLike } from './platform.js';
import type { Client, ClientOptions } from './types.js';

export * from './exports.js';

declare const WebSocket: new (url: string, protocols: string[]) => WebSocketLike;

const WEB: Omit<PlatformNetworking, 'connect'> = {
  async request(url, { onData, ...options }) {
    const response = await fetch(url, options);
    const header = (name: string) => response.headers.get(name) ?? undefined;
    const stream = onData && response.status === 200 ? response.body : null;
    await stream?.pipeTo(new WritableStream({ write: onData }));
    return {
      status: response.status,
      header,
      body: new Uint8Array(stream ? new ArrayBuffer(0) : await response.arrayBuffer()),
    };
  },
  // `fetch` does not say whether a failed request was sent.
  wasNotSent: () => false,
  close: async () => {},
};

function webPlatform({ apiKey, tls }: ClientOptions): PlatformNetworking {
  if (tls) throw invalid("'tls' works only under Node; a browser uses the certificates that are installed in it");
  const encoded = apiKey && btoa(apiKey).replaceAll('+', '-').replaceAll('/', '_').replaceAll('=', '');
  return { ...WEB, connect: (url) => new WebSocket(url, encoded ? [PLAIN_PROTOCOL, KEY_PROTOCOL + encoded] : []) };
}

/**
 * Creates a client.
 * With a `ws:` or `wss:` URL, inference goes over one WebSocket. `Models` is what `nereid types` writes.
 */
export function createClient<Models extends ModelsTypes = AnyModels>(
  url: string | URL,
  options: ClientOptions = {},
): Client<Models> {
  return new RemoteClient(url, options, webPlatform) as unknown as Client<Models>;
}
