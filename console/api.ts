/** Calls the server that the console came from, with the viewer's key. */

import { NereidError } from '../ts/base/errors.js';
import { toError } from '../ts/client/http.js';
import { Store } from './store.js';

const KEY_ITEM = 'nereid-key';

/** The API's root, which a proxy or an app may have put under a prefix. It has no final slash. */
export const API_ROOT = new URL('..', location.href).href.slice(0, -1);

/** The viewer's key, or an empty string. It lasts as long as the tab. */
export const apiKey = new Store(sessionStorage.getItem(KEY_ITEM) ?? '');
apiKey.subscribe((key) => sessionStorage.setItem(KEY_ITEM, key));

export interface CallOptions {
  /** Sent as JSON, unless it is a form. With a body, the call is a POST. */
  body?: object | string | undefined;
  signal?: AbortSignal;
}

/** Resolves to a successful response, whose body has not been read. */
export async function send(path: string, { body, signal }: CallOptions = {}): Promise<Response> {
  const isForm = body instanceof FormData;
  const response = await fetch(API_ROOT + path, {
    method: body ? 'POST' : 'GET',
    // `Authorization` is left to any login in front of the server.
    headers: {
      ...(apiKey.value && { 'x-api-key': apiKey.value }),
      ...(body && !isForm && { 'content-type': 'application/json' }),
    },
    body: isForm || typeof body === 'string' ? body : body && JSON.stringify(body),
    cache: 'no-store',
    signal,
  }).catch((cause) => {
    throw new NereidError('UNAVAILABLE', 'the server is not answering', { cause });
  });
  if (response.ok) return response;
  throw toError({ status: response.status, body: new Uint8Array(await response.arrayBuffer()) });
}

export async function call<Reply>(path: string, options?: CallOptions): Promise<Reply> {
  return JSON.parse((await (await send(path, options)).text()) || '{}');
}

export function controlModel(name: string, action: 'load' | 'unload' | 'traffic', body: object = {}): Promise<unknown> {
  return call(`/v2/repository/models/${encodeURIComponent(name)}/${action}`, { body });
}
