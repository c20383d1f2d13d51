import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { NereidError } from '../../base/errors.js';

type StorageErrorCode =
  `storage-${'url' | 'credentials' | 'denied' | 'missing' | 'key' | 'corrupt' | 'unavailable' | 'cache'}`;

/** A failure to read from an object store. Its message contains no credentials. */
export class StorageError extends NereidError {
  readonly diagnosticCode: StorageErrorCode;
  readonly #fix: string;

  constructor(code: StorageErrorCode, message: string, fix: string) {
    super('UNAVAILABLE', message);
    this.diagnosticCode = code;
    this.#fix = fix;
  }

  addTo(report: DiagnosticCollector): undefined {
    report.error(this.diagnosticCode, undefined, this.message, this.#fix);
  }
}

/** Makes a `catch` handler that adds a `StorageError` to the report, and rethrows any other error. */
export function reportTo(report: DiagnosticCollector): (error: unknown) => undefined {
  return (error) => {
    if (error instanceof StorageError) return error.addTo(report);
    throw error;
  };
}
