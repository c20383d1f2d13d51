import { parseBoolean } from '../base/boolean.js';
import type { DiagnosticCollector } from '../base/diagnostic.js';
import { suggest } from '../base/suggest.js';
import { at, type ModelConfig } from './schema.js';

/**
 * A model's `parameters` as typed values. A getter returns undefined if the parameter is absent, or invalid and
 * reported.
 */
export class ParameterReader {
  readonly #config: ModelConfig;
  readonly #serverWide: Readonly<Record<string, string>>;
  readonly #report: DiagnosticCollector;
  readonly #known = new Set<string>();

  /** `serverWide` is the backend's `--backend-config`, which a model's own parameters override. */
  constructor(config: ModelConfig, serverWide: Readonly<Record<string, string>>, report: DiagnosticCollector) {
    this.#config = config;
    this.#serverWide = serverWide;
    this.#report = report;
  }

  text(key: string): string | undefined {
    this.#known.add(key);
    return this.#config.parameters.get(key)?.string_value ?? this.#serverWide[key];
  }

  read<T>(key: string, wanted: string, parse: (text: string) => T | undefined): T | undefined {
    const text = this.text(key);
    if (text === undefined) return undefined;
    const location = at(this.#config, 'parameters', key);
    return (
      parse(text.trim()) ??
      this.#report.error('invalid-parameter', location, `parameter '${key}' takes ${wanted}, got "${text}"`)
    );
  }

  boolean(key: string): boolean | undefined {
    return this.read(key, 'true or false', parseBoolean);
  }

  integer(key: string, max: number): number | undefined {
    return this.read(key, `an integer from 0 to ${max}`, (text) =>
      /^\d+$/.test(text) && Number(text) <= max ? Number(text) : undefined,
    );
  }

  /** Reads a list with commas, which is empty if the parameter is absent. */
  names(key: string): string[] {
    return (this.text(key) ?? '').split(',').flatMap((name) => name.trim() || []);
  }

  /** Reads a parameter whose value is an index into `options`, and returns that option. */
  numbered<T>(key: string, options: readonly T[]): T | undefined {
    return options[this.integer(key, options.length - 1) ?? -1];
  }

  /** Reports the parameters that no getter has read, so call it last. Only an unknown `nereid.*` key is an error. */
  reportUnread(): void {
    const { name, backend, parameters } = this.#config;
    const ours = [...this.#known].filter((key) => key.startsWith('nereid.'));
    for (const key of parameters.keys()) {
      if (this.#known.has(key)) continue;
      const location = at(this.#config, 'parameters', key);
      if (key.startsWith('nereid.'))
        this.#report.error('unknown-parameter', location, `unknown parameter '${key}'`, suggest(key, ours));
      else
        this.#report.notice(
          'ignored',
          location,
          `parameter '${key}' of model '${name}' means nothing to the ${backend} backend`,
        );
    }
    for (const key of Object.keys(this.#serverWide)) {
      if (!this.#known.has(key))
        this.#report.notice('ignored', undefined, `--backend-config ${key} means nothing to the ${backend} backend`);
    }
  }
}
