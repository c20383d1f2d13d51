/** What the client needs of Node or a browser. */

import type { NereidError } from '../base/errors.js';

export type Bytes = Uint8Array<ArrayBuffer>;

export interface HttpRequest {
  method: 'GET' | 'POST';
  headers: Record<string, string>;
  body?: Bytes | undefined;
  signal: AbortSignal | undefined;
  /** Takes the body of a successful response as it arrives, in place of `HttpResponse.body`. It may throw. */
  onData?: ((bytes: Uint8Array) => void) | undefined;
}

export interface HttpResponse {
  status: number;
  header(name: string): string | undefined;
  body: Uint8Array;
}

/** The part of a WebSocket that `ws` and browsers have in common. */
export interface WebSocketLike {
  binaryType: string;
  onopen: (() => void) | null;
  onmessage: ((event: { data: string | ArrayBuffer }) => void) | null;
  onerror: ((event: { message?: string }) => void) | null;
  onclose: ((event: { code: number; reason: string }) => void) | null;
  send(data: string | Bytes): void;
  close(): void;
  /** The server's error, if it rejected the handshake and the platform exposes that. */
  handshakeError?: NereidError;
  /** Sets whether the socket keeps the Node process alive. */
  keepProcessAlive?(isRef: boolean): void;
}

/** The network calls that differ between Node and browsers. */
export interface PlatformNetworking {
  request(url: string, request: HttpRequest): Promise<HttpResponse>;
  /** Whether a request that failed with `error` is known not to have been sent. */
  wasNotSent(error: unknown): boolean;
  connect(url: string, headers: Record<string, string>): WebSocketLike;
  close(): Promise<void>;
}
