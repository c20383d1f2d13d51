import type { Report } from '../../base/diagnostic.js';
import { NereidError } from '../../base/errors.js';

type StorageCode =
  `storage-${'url' | 'credentials' | 'denied' | 'missing' | 'key' | 'corrupt' | 'unavailable' | 'cache'}`;

/** Why a store could not be read. It holds no secret. */
export class StorageError extends NereidError {
  readonly #code: StorageCode;
  readonly #fix: string;

  constructor(code: StorageCode, message: string, fix: string) {
    super('UNAVAILABLE', message);
    this.#code = code;
    this.#fix = fix;
  }

  addTo(report: Report): undefined {
    report.error(this.#code, undefined, this.message, this.#fix);
  }
}

/** For a `catch`: a store's fault goes in the report, and anything else is thrown on. */
export function reportTo(report: Report): (error: unknown) => undefined {
  return (error) => {
    if (error instanceof StorageError) return error.addTo(report);
    throw error;
  };
}
