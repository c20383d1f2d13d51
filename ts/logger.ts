import { type Diagnostic, renderDiagnostic } from './diagnostic.js';

/** `console` is one, as are pino's and winston's loggers. */
export interface Logger {
  debug(message: string): void;
  info(message: string): void;
  warn(message: string): void;
  error(message: string): void;
}

export const SILENT: Logger = { debug() {}, info() {}, warn() {}, error() {} };

export function logDiagnostics(logger: Logger, diagnostics: readonly Diagnostic[]): void {
  const levels = { error: 'error', warning: 'warn', notice: 'info' } as const;
  for (const diagnostic of diagnostics) logger[levels[diagnostic.severity]](renderDiagnostic(diagnostic));
}
