/** What the client needs of Node or a browser. */

import type { NereidError } from '../base/errors.js';

export type Bytes = Uint8Array<ArrayBuffer>;

export interface HttpRequest {
  method: 'GET' | 'POST';
  headers: Record<string, string>;
  body?: Bytes | undefined;
  signal: AbortSignal | undefined;
}

export interface HttpResponse {
  status: number;
  header(name: string): string | undefined;
  body: Uint8Array;
}

/** The part of a WebSocket that `ws` and browsers have in common. */
export interface Socket {
  binaryType: string;
  onopen: (() => void) | null;
  onmessage: ((event: { data: string | ArrayBuffer }) => void) | null;
  onerror: ((event: { message?: string }) => void) | null;
  onclose: ((event: { code: number; reason: string }) => void) | null;
  send(data: string | Bytes): void;
  close(): void;
  /** The server's answer, if it refused the handshake and the platform shows that. */
  refusal?: NereidError;
  /** Whether it keeps the process alive. */
  hold?(isHeld: boolean): void;
}

export interface Platform {
  request(url: string, request: HttpRequest): Promise<HttpResponse>;
  /** Whether a request that failed so is known not to have left. */
  wasNotSent(error: unknown): boolean;
  connect(url: string, headers: Record<string, string>): Socket;
  close(): Promise<void>;
}
