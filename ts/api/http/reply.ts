import { codeOf, type ErrorCode, messageOf } from '../../base/errors.js';
import type { HttpResponse } from './messages.js';

const STATUS: Record<ErrorCode, number> = {
  INVALID_ARG: 400,
  ALREADY_EXISTS: 400,
  CANCELLED: 400,
  NOT_FOUND: 404,
  INTERNAL: 500,
  UNKNOWN: 500,
  UNSUPPORTED: 501,
  UNAVAILABLE: 503,
};

/** The headers that go with certain statuses. */
export const STATUS_HEADERS: Record<number, Record<string, string>> = {
  401: { 'WWW-Authenticate': 'Bearer' },
  503: { 'Retry-After': '1' },
};

/** An error with an HTTP status that no `ErrorCode` maps to, such as 413. */
export class HttpError extends Error {
  readonly status: number;
  /** Extra members for the JSON body of the error response. */
  readonly details: object;

  constructor(status: number, message: string, details = {}) {
    super(message);
    this.status = status;
    this.details = details;
  }
}

export function tooLarge(what: string, limit: number): HttpError {
  return new HttpError(
    413,
    `${what} exceeds the maximum allowed input size of ${limit} bytes; raise it with --http-max-input-size`,
  );
}

/** Sends `body` as JSON. A string is taken to be JSON already. */
export function sendJson(response: HttpResponse, status: number, body: NonNullable<unknown>): void {
  if (response.headersSent) return;
  const text = typeof body === 'string' ? body : JSON.stringify(body);
  const headers = { 'Content-Type': 'application/json', 'Content-Length': Buffer.byteLength(text) };
  response.writeHead(status, { ...headers, ...STATUS_HEADERS[status] }).end(text);
}

/** Makes the body of an error response, for a protocol that has its own format. */
export type ErrorDescriber = (error: unknown, status: number) => object;

export function errorReply(error: unknown, describe?: ErrorDescriber): { status: number; body: object } {
  const { status, details } = error instanceof HttpError ? error : { status: STATUS[codeOf(error)], details: {} };
  return { status, body: describe?.(error, status) ?? { ...details, error: messageOf(error) } };
}

export function sendError(response: HttpResponse, error: unknown, describe?: ErrorDescriber): void {
  const { status, body } = errorReply(error, describe);
  sendJson(response, status, body);
}
