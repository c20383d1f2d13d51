/** `nereid-server/client` in browsers, and wherever else `fetch` and `WebSocket` are. */

import type { AnyModels, ModelsTypes } from '../types.js';
import { RemoteClient } from './client.js';
import type { Platform, Socket } from './platform.js';
import type { Client, ClientOptions } from './types.js';

export * from './exports.js';

declare const WebSocket: new (url: string) => Socket;

const WEB: Platform = {
  async request(url, options) {
    const response = await fetch(url, options);
    const header = (name: string) => response.headers.get(name) ?? undefined;
    return { status: response.status, header, body: new Uint8Array(await response.arrayBuffer()) };
  },
  // `fetch` does not say.
  wasNotSent: () => false,
  connect: (url) => new WebSocket(url),
  close: async () => {},
};

export function createClient<Models extends ModelsTypes = AnyModels>(
  url: string | URL,
  options: ClientOptions = {},
): Client<Models> {
  return new RemoteClient(url, options, WEB) as unknown as Client<Models>;
}
