import { type Diagnostic, renderDiagnostic } from './diagnostic.js';

/** Triton's codes, each with one HTTP and one gRPC status. Later releases may add to them. */
export type ErrorCode =
  'INVALID_ARG' | 'NOT_FOUND' | 'ALREADY_EXISTS' | 'UNAVAILABLE' | 'UNSUPPORTED' | 'CANCELLED' | 'INTERNAL' | 'UNKNOWN';

/** Every `ErrorCode`, for checking a code that came from outside. */
export const ERROR_CODES: readonly ErrorCode[] = [
  'INVALID_ARG',
  'NOT_FOUND',
  'ALREADY_EXISTS',
  'UNAVAILABLE',
  'UNSUPPORTED',
  'CANCELLED',
  'INTERNAL',
  'UNKNOWN',
];

/** Triton's opening words, by which its clients and ours know a request that never ran. */
export const QUEUE_FULL = 'Exceeds maximum queue size';

/** Triton's opening words for a load that could not read its model. */
export function failedToPoll(model: string): string {
  return `failed to load '${model}', failed to poll from model repository`;
}

/** Every error that Nereid raises. Branch on `code`: messages may change. */
export class NereidError extends Error {
  override name = 'NereidError';
  readonly code: ErrorCode;
  /** In the client, the HTTP status that the server or a proxy answered with. */
  declare readonly status?: number;
  /** The exact cause in kebab case, on the errors that Nereid's own code tells apart. Reasons may change. */
  declare readonly reason?: string;
  /** Advice on how to fix the error, where it is known apart from the problem. `message` ends with it. */
  declare readonly help?: string;

  constructor(
    code: ErrorCode,
    message: string,
    options?: { cause?: unknown; status?: number; reason?: string; help?: string },
  ) {
    super(options?.help ? `${message}; ${options.help}` : message, options);
    this.code = code;
    if (options?.status) this.status = options.status;
    if (options?.reason) this.reason = options.reason;
    if (options?.help) this.help = options.help;
  }
}

/** The caller's signal ended the request. `cause` is the signal's reason. */
export class AbortError extends NereidError {
  override name = 'AbortError';

  constructor(cause: unknown) {
    super('CANCELLED', 'the request was aborted', { cause });
  }
}

/** A mistake in one member of a request, for the protocols whose errors name it. */
export class BadParameter extends NereidError {
  readonly parameter: string;

  constructor(parameter: string, message: string) {
    super('INVALID_ARG', message);
    this.parameter = parameter;
  }
}

/** A repository or a model could not be loaded. */
export class LoadError extends NereidError {
  override name = 'LoadError';
  readonly diagnostics: readonly Diagnostic[];
  /** The names of those that failed. Empty if the repository itself is at fault. */
  readonly models: readonly string[];

  constructor(summary: string, diagnostics: readonly Diagnostic[], models: readonly string[] = []) {
    super('INVALID_ARG', [summary, ...diagnostics.map(renderDiagnostic)].join('\n'));
    this.diagnostics = diagnostics;
    this.models = models;
  }
}

export function invalid(message: string): NereidError {
  return new NereidError('INVALID_ARG', message);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function codeOf(error: unknown): ErrorCode {
  return error instanceof NereidError ? error.code : 'INTERNAL';
}

/** The `reason` of a `NereidError` that has one. Branch on this, never on a message. */
export function reasonOf(error: unknown): string | undefined {
  return error instanceof NereidError ? error.reason : undefined;
}

/** An error's message in two parts: what went wrong, and the `help` of a `NereidError` that has one. */
export function splitHelp(error: unknown): { message: string; help: string | undefined } {
  const message = messageOf(error);
  const help = error instanceof NereidError ? error.help : undefined;
  // The message may have been changed since the error was made.
  if (!help || !message.endsWith(`; ${help}`)) return { message, help: undefined };
  return { message: message.slice(0, -`; ${help}`.length), help };
}

export function closed(): NereidError {
  return new NereidError('UNAVAILABLE', 'the server is closed');
}
