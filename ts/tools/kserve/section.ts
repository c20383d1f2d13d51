import { invalid } from '../../base/errors.js';
import { isRecord, type Rule, show } from '../../base/rules.js';
import type { Fields } from './service.js';

export const MAPPING: Rule = ['a mapping', isRecord];

/** A mapping in a manifest. It remembers which fields were taken, so that none can be lost in silence. */
export class Section {
  readonly #path: string;
  readonly #untaken: Map<string, unknown>;
  readonly #inner: Section[] = [];

  constructor(fields: Fields, path = '') {
    this.#path = path;
    // To Kubernetes, a null is a field that was left out.
    this.#untaken = new Map(Object.entries(fields).filter(([, value]) => value !== null));
  }

  pathOf(key: string): string {
    return this.#path ? `${this.#path}.${key}` : key;
  }

  has(key: string): boolean {
    return this.#untaken.has(key);
  }

  take<T = unknown>(key: string, rule?: Rule): T | undefined {
    const value = this.#untaken.get(key);
    this.#untaken.delete(key);
    if (value !== undefined && rule && !rule[1](value))
      throw invalid(`${this.pathOf(key)} takes ${rule[0]}, got ${show(value)}`);
    return value as T | undefined;
  }

  takeAll(): void {
    this.#untaken.clear();
  }

  section(key: string): Section | undefined {
    const fields = this.take<Fields>(key, MAPPING);
    const section = fields && new Section(fields, this.pathOf(key));
    if (section) this.#inner.push(section);
    return section;
  }

  missing(key: string): never {
    const found = [...this.#untaken.keys()];
    throw invalid(`${this.pathOf(key)} is missing${found.length > 0 ? `; beside it are ${found.join(', ')}` : ''}`);
  }

  /** The paths of the fields that nothing took, here and in the sections within. */
  leftovers(): string[] {
    const own = [...this.#untaken.keys()].map((key) => this.pathOf(key));
    return [...own, ...this.#inner.flatMap((section) => section.leftovers())];
  }
}
