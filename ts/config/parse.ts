/** Parses the text of a config.pbtxt into a `ModelConfig`. */

import type { DiagnosticCollector, Location } from '../base/diagnostic.js';
import { nearest, suggest } from '../base/suggest.js';
import type { FieldSchema } from './field-schema.js';
import { ConfigSyntaxError, type LocationFactory, tokenize } from './lexer.js';
import { readScalar } from './scalars.js';
import { MESSAGES } from './schema.generated.js';
import {
  at,
  type ConfigMessage,
  defaultMessage,
  defaultValue,
  type ModelConfig,
  mapValuesField,
  setPlace,
} from './schema.js';
import { type FieldNode, parseFields, type ValueNode } from './syntax.js';

export interface ConfigParseResult {
  config: ModelConfig;
  /**
   * Whether `config` has a value for all that was written, if only a guess. If not, more checks would give false
   * errors.
   */
  isWhole: boolean;
}

/** Parses a config, and returns undefined if the text has any error. */
export function parseConfig(
  text: string,
  file: string | LocationFactory,
  report: DiagnosticCollector,
  maxDepth?: number,
): ModelConfig | undefined {
  const errorsBefore = report.errors.length;
  const parsed = readConfig(text, file, report, maxDepth);
  return report.errors.length === errorsBefore ? parsed?.config : undefined;
}

/** Parses as much of a config as it can, reporting every mistake. It returns undefined only for a syntax error. */
export function readConfig(
  text: string,
  file: string | LocationFactory,
  report: DiagnosticCollector,
  maxDepth?: number,
): ConfigParseResult | undefined {
  const locate: LocationFactory =
    typeof file === 'string' ? (line, column, source) => ({ file, line, column, source }) : file;
  try {
    const fields = parseFields(tokenize(text, locate, report), maxDepth);
    const builder = new ConfigMessageBuilder(report);
    const config = builder.message('ModelConfig', fields, locate(1, 1, ''), 'the config');
    return { config: config as unknown as ModelConfig, isWhole: builder.isWhole };
  } catch (error) {
    if (!(error instanceof ConfigSyntaxError)) throw error;
    return report.error('syntax', error.at, error.message, error.fix);
  }
}

/** Other tools' names for fields, for suggestions that similar spelling would not find. */
const OTHER_NAMES = new Map(
  Object.entries({
    shape: 'dims',
    dtype: 'data_type',
    type: 'data_type',
    batch_size: 'max_batch_size',
    labels: 'label_filename',
  }),
);

/** Parsing stops at this many diagnostics, since each new one is compared with all before it. */
const MAX_DIAGNOSTICS = 1000;

/** Builds typed config messages from the syntax tree, following the schema. */
class ConfigMessageBuilder {
  isWhole = true;
  readonly #report: DiagnosticCollector;

  constructor(report: DiagnosticCollector) {
    this.#report = report;
  }

  message(type: string, nodes: FieldNode[], location: Location, label: string): ConfigMessage {
    return this.#fill(defaultMessage(type), MESSAGES[type] ?? [], nodes, location, label);
  }

  #fill(
    message: ConfigMessage,
    schema: FieldSchema[],
    nodes: FieldNode[],
    location: Location,
    label: string,
  ): ConfigMessage {
    setPlace(message, location);
    const seen = new Map<FieldSchema, Location>();
    const written = new Set(nodes.map(({ name }) => name.text));
    for (const node of nodes) {
      this.#checkDiagnosticLimit(node.name.at);
      const field = schema.find(({ name }) => name === node.name.text) ?? this.#guessField(node, schema, label);
      // If the guessed field is also written, using the guess would add a false error about a duplicate.
      if (!field || (field.name !== node.name.text && written.has(field.name))) this.isWhole = false;
      else if (field.key || field.repeated) this.#extend(message, field, node, !seen.has(field));
      else if (this.#isFirst(field, node, seen)) this.#set(message, field, node);
      if (field) seen.set(field, node.name.at);
    }
    return message;
  }

  #checkDiagnosticLimit(location: Location): void {
    if (this.#report.diagnostics.length >= MAX_DIAGNOSTICS)
      throw new ConfigSyntaxError(location, `the config was not read past its first ${MAX_DIAGNOSTICS} mistakes`);
  }

  #guessField({ name }: FieldNode, schema: FieldSchema[], label: string): FieldSchema | undefined {
    if (name.kind === 'placeholder') {
      const problem = `${label} still holds the placeholder ${name.text}`;
      return this.#report.error('unfilled-placeholder', name.at, problem, 'put fields in its place, or remove it');
    }
    const names = schema.map((field) => field.name);
    const likely = nearest(name.text, names) ?? OTHER_NAMES.get(name.text);
    const meant = schema.find((field) => field.name === likely);
    const rightParent = meant ? undefined : describeRightParent(name.text);
    const choices = names.length > 0 ? suggest(meant?.name ?? name.text, names) : `${label} takes no fields`;
    const fix = rightParent ? `it belongs ${rightParent}` : choices;
    this.#report.error('unknown-field', name.at, `unknown field \`${name.text}\` in ${label}`, fix);
    return meant;
  }

  #isFirst(field: FieldSchema, { name }: FieldNode, seen: Map<FieldSchema, Location>): boolean {
    for (const [earlier, { line }] of seen) {
      if (earlier !== field && !(field.oneof && earlier.oneof === field.oneof)) continue;
      const clash = earlier === field ? 'is already set' : `cannot be used with \`${earlier.name}\`, which is set`;
      this.#report.error(
        'duplicate-field',
        name.at,
        `\`${field.name}\` ${clash}${line ? ` at line ${line}` : ''}`,
        earlier === field ? `remove this \`${field.name}\`, or the other` : 'keep one of them',
      );
      return false;
    }
    return true;
  }

  #set(message: ConfigMessage, field: FieldSchema, { name, values: [node, second], isList }: FieldNode): void {
    if (isList || !node)
      this.#report.error('invalid-value', name.at, `\`${field.name}\` takes one value, not a list`, 'remove the `[ ]`');
    const value = node && !second ? this.#value(field, node) : undefined;
    if (!node || value === undefined) {
      this.isWhole = false;
      return;
    }
    message[field.name] = value;
    setPlace(message, node.kind === 'block' ? name.at : node.at, field.name);
  }

  #extend(message: ConfigMessage, field: FieldSchema, { name, values }: FieldNode, isFirst: boolean): void {
    if (isFirst) setPlace(message, name.at, field.name);
    for (const node of values) {
      this.#checkDiagnosticLimit(node.at);
      const collection = message[field.name] as unknown[] | Map<string | bigint, unknown>;
      if (Array.isArray(collection)) {
        const value = this.#value(field, node);
        if (value === undefined) this.isWhole = false;
        else setPlace(message, node.at, field.name, collection.push(value) - 1);
        continue;
      }
      const entry = this.#entry(field, node);
      this.isWhole &&= Boolean(entry);
      if (!entry) continue;
      collection.set(entry.key, entry.value);
      setPlace(message, at(entry, 'key') ?? node.at, field.name, entry.key);
      setPlace(message, at(entry, 'value') ?? node.at, mapValuesField(field.name), entry.key);
    }
  }

  #entry({ name, type, key = '' }: FieldSchema, node: ValueNode): { key: string | bigint; value: unknown } | undefined {
    if (node.kind !== 'block') {
      return this.#report.error('invalid-value', node.at, `\`${name}\` takes entries`, 'write `{ key: … value: … }`');
    }
    const part = (partName: string, partType: string) => ({
      name: partName,
      type: partType,
      repeated: false,
      optional: false,
    });
    const entry = { key: defaultValue(key) as string | bigint, value: defaultValue(type) };
    this.#fill(entry, [part('key', key), part('value', type)], node.fields, node.at, `an entry of \`${name}\``);
    return entry;
  }

  #value({ name, type }: FieldSchema, node: ValueNode): unknown {
    const fields = MESSAGES[type];
    if (node.kind === 'block') {
      if (fields) return this.message(type, node.fields, node.at, `\`${name}\``);
      return this.#report.error('invalid-value', node.at, `\`${name}\` takes a value of type ${type}, not a block`);
    }
    if (!fields || node.kind === 'placeholder') return readScalar(node, type, name, this.#report);
    const [only] = fields.length === 1 ? fields : [];
    const example = only ? `${only.name}: ${node.kind === 'string' ? JSON.stringify(node.text) : node.text}` : '…';
    return this.#report.error(
      'invalid-value',
      node.at,
      `\`${name}\` takes a block`,
      `write \`${name} { ${example} }\``,
    );
  }
}

/** Says where a field that was written in the wrong block belongs. Only the config's top two levels are searched. */
function describeRightParent(name: string): string | undefined {
  const top = MESSAGES.ModelConfig ?? [];
  if (top.some((field) => field.name === name)) return 'at the top level; check for a missing `}`';
  const parent = top.find(({ type }) => MESSAGES[type]?.some((field) => field.name === name));
  return parent && `inside \`${parent.name} { … }\``;
}
