import { invalid } from '../../base/errors.js';
import { isRecord, show, type ValidationRule } from '../../base/rules.js';
import type { YamlMapping } from './service.js';

export const MAPPING: ValidationRule = ['a mapping', isRecord];

/** A mapping in a manifest. It tracks which fields have been read, so that none is dropped silently. */
export class ManifestMappingReader {
  readonly #path: string;
  readonly #untaken: Map<string, unknown>;
  readonly #inner: ManifestMappingReader[] = [];

  constructor(fields: YamlMapping, path = '') {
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

  /** Returns a field's value, validated by `rule`, and marks the field as read. */
  take<T = unknown>(key: string, rule?: ValidationRule): T | undefined {
    const value = this.#untaken.get(key);
    this.#untaken.delete(key);
    if (value !== undefined && rule && !rule[1](value))
      throw invalid(`${this.pathOf(key)} takes ${rule[0]}, got ${show(value)}`);
    return value as T | undefined;
  }

  takeAll(): void {
    this.#untaken.clear();
  }

  section(key: string): ManifestMappingReader | undefined {
    const fields = this.take<YamlMapping>(key, MAPPING);
    const section = fields && new ManifestMappingReader(fields, this.pathOf(key));
    if (section) this.#inner.push(section);
    return section;
  }

  missing(key: string): never {
    const found = [...this.#untaken.keys()];
    throw invalid(`${this.pathOf(key)} is missing${found.length > 0 ? `; beside it are ${found.join(', ')}` : ''}`);
  }

  /** The paths of the fields that were never read, here and in nested sections. */
  unreadPaths(): string[] {
    const own = [...this.#untaken.keys()].map((key) => this.pathOf(key));
    return [...own, ...this.#inner.flatMap((section) => section.unreadPaths())];
  }
}
