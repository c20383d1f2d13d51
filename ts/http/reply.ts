import type { ServerResponse } from 'node:http';
import { type ErrorCode, messageOf, NereidError } from '../errors.js';

const STATUS: Record<ErrorCode, number> = {
  INVALID_ARG: 400,
  CANCELLED: 400,
  NOT_FOUND: 404,
  INTERNAL: 500,
  UNSUPPORTED: 501,
  UNAVAILABLE: 503,
};

/** A refusal that only HTTP has a status for. */
export class HttpError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export function sendJson(response: ServerResponse, status: number, body: object | string): void {
  if (response.headersSent) return;
  const text = typeof body === 'string' ? body : JSON.stringify(body);
  const headers = { 'Content-Type': 'application/json', 'Content-Length': Buffer.byteLength(text) };
  response.writeHead(status, status === 503 ? { ...headers, 'Retry-After': 1 } : headers).end(text);
}

export function sendError(response: ServerResponse, error: unknown): void {
  const status =
    error instanceof HttpError ? error.status : STATUS[error instanceof NereidError ? error.code : 'INTERNAL'];
  sendJson(response, status, { error: messageOf(error) });
}
