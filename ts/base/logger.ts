import { type Diagnostic, renderDiagnostic } from './diagnostic.js';
import { printable } from './printable.js';

/** Receives the server's log messages. `console` fits this interface, as do pino's and winston's loggers. */
export interface Logger {
  debug(message: string): void;
  info(message: string): void;
  warn(message: string): void;
  error(message: string): void;
}

export const SILENT: Logger = { debug() {}, info() {}, warn() {}, error() {} };

export const LOG_FORMATS = ['default', 'ISO8601', 'json'] as const;

/** Which levels are logged, and how. The logging extension changes these while the server runs. */
export interface LogSettings {
  /** Above 0, `debug` is on. */
  verbose: number;
  info: boolean;
  warning: boolean;
  error: boolean;
  /** The format of a line. It and `file` apply only to the command's own log. */
  format: (typeof LOG_FORMATS)[number];
  file: string;
}

export const LOG_DEFAULTS: LogSettings = {
  verbose: 0,
  info: true,
  warning: true,
  error: true,
  format: 'default',
  file: '',
};

/** A logger whose levels clients can switch while the server runs. */
export class LevelFilteredLogger implements Logger {
  readonly settings: LogSettings;
  readonly #sink: Logger;

  constructor(sink: Logger, settings: LogSettings) {
    this.#sink = sink;
    this.settings = settings;
  }

  debug(message: string): void {
    if (this.settings.verbose > 0) this.#sink.debug(printable(message));
  }

  info(message: string): void {
    if (this.settings.info) this.#sink.info(printable(message));
  }

  warn(message: string): void {
    if (this.settings.warning) this.#sink.warn(printable(message));
  }

  error(message: string): void {
    if (this.settings.error) this.#sink.error(printable(message));
  }
}

export function logDiagnostics(logger: Logger, diagnostics: readonly Diagnostic[]): void {
  const levels = { error: 'error', warning: 'warn', notice: 'info' } as const;
  for (const diagnostic of diagnostics) logger[levels[diagnostic.severity]](renderDiagnostic(diagnostic));
}
