/** Parses tokens of protobuf's text format into a syntax tree, with no knowledge of the schema. */

import type { Location } from '../base/diagnostic.js';
import { LIMIT_DEFAULTS } from '../options/limits.js';
import { ConfigSyntaxError, type Token } from './lexer.js';

export type ValueNode = Token | { kind: 'block'; fields: FieldNode[]; at: Location };

export interface FieldNode {
  name: Token;
  values: ValueNode[];
  isList: boolean;
}

export function parseFields(tokens: readonly Token[], maxDepth = LIMIT_DEFAULTS.maxNestingDepth): FieldNode[] {
  return new TextProtoParser(tokens, maxDepth).fields();
}

class TextProtoParser {
  readonly #tokens: readonly Token[];
  readonly #maxDepth: number;
  #next = 0;
  /** The brackets that are open, innermost last. */
  readonly #open: Token[] = [];

  constructor(tokens: readonly Token[], maxDepth: number) {
    this.#maxDepth = maxDepth;
    this.#tokens = tokens;
  }

  fields(closer?: string): FieldNode[] {
    const fields: FieldNode[] = [];
    while (closer ? !this.#eat(closer) : this.#peek().kind !== 'end') {
      const name = this.#peek();
      if (name.kind === 'placeholder') {
        fields.push({ name, isList: false, values: [] });
        this.#next++;
        continue;
      }
      if (name.kind !== 'word') throw this.#expected(closer ? `a field name or \`${closer}\`` : 'a field name');
      this.#next++;
      const hasColon = this.#eat(':');
      if (!hasColon && !this.#sees('{', '<', '[')) throw this.#expected(`\`:\` after \`${name.text}\``);
      const isList = this.#sees('[');
      fields.push({ name, isList, values: isList ? this.#inside(() => this.#list()) : [this.#value()] });
      if (!this.#eat(',')) this.#eat(';');
    }
    return fields;
  }

  #list(): ValueNode[] {
    const values: ValueNode[] = [];
    while (!this.#eat(']')) {
      values.push(this.#value());
      if (!this.#eat(',') && !this.#sees(']'))
        throw this.#expected('`,` or `]`', this.#sees('{') ? 'put `,` before this' : undefined);
    }
    return values;
  }

  #value(): ValueNode {
    const { at, text } = this.#peek();
    if (this.#sees('{', '<'))
      return { kind: 'block', at, fields: this.#inside(() => this.fields(text === '{' ? '}' : '>')) };
    const sign = this.#eat('-') ? '-' : '';
    const token = { ...this.#peek(), at };
    if (token.kind === 'mark' || token.kind === 'end' || (sign && token.kind !== 'word'))
      throw this.#expected('a value');
    this.#next++;
    // Adjacent strings are concatenated, as the text format specifies.
    for (; token.kind === 'string' && this.#peek().kind === 'string'; this.#next++) token.text += this.#peek().text;
    return { ...token, text: sign + token.text };
  }

  #inside<T>(parse: () => T): T {
    const bracket = this.#peek();
    if (this.#open.push(bracket) > this.#maxDepth) {
      const fix = 'close those before it, or raise --max-nesting-depth';
      throw new ConfigSyntaxError(bracket.at, `more than ${this.#maxDepth} brackets are open`, fix);
    }
    this.#next++;
    const result = parse();
    this.#open.pop();
    return result;
  }

  #peek(): Token {
    return this.#tokens[this.#next] as Token;
  }

  #sees(...marks: string[]): boolean {
    const { kind, text } = this.#peek();
    return kind === 'mark' && marks.includes(text);
  }

  #eat(mark: string): boolean {
    const found = this.#sees(mark);
    if (found) this.#next++;
    return found;
  }

  #expected(what: string, knownFix?: string): ConfigSyntaxError {
    const { kind, text, at } = this.#peek();
    const bracket = this.#open.at(-1);
    if (kind === 'end' && bracket) return new ConfigSyntaxError(bracket.at, `this \`${bracket.text}\` is never closed`);
    const found = { end: 'the end of the file', string: `the string "${text}"` }[kind as string] ?? `\`${text}\``;
    const looksLikeJson = this.#next === 0 && text === '{';
    const unclosed = bracket && `the \`${bracket.text}\` at line ${bracket.at.line} is still open here`;
    const fix = looksLikeJson
      ? 'a config is protobuf text, not JSON: write `field: value` with no outer braces'
      : (knownFix ?? unclosed);
    return new ConfigSyntaxError(at, `expected ${what}, got ${found}`, fix);
  }
}
