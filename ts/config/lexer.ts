/**
 * Splits protobuf's text format into tokens. It also accepts the quotes, dashes and spaces of text pasted from the web.
 */

import type { DiagnosticCollector, Location } from '../base/diagnostic.js';
import { ODD_SPACE, plainSpaces, warnOfOddSpace } from './pasted.js';

export interface Token {
  kind: 'word' | 'string' | 'mark' | 'placeholder' | 'end';
  /** The token as written. For a string, its contents with the escapes resolved. */
  text: string;
  at: Location;
}

/** A syntax error in a config, with its location and a suggested fix. */
export class ConfigSyntaxError extends Error {
  readonly at: Location;
  readonly fix: string | undefined;

  constructor(at: Location, message: string, fix?: string) {
    super(message);
    this.at = at;
    this.fix = fix;
  }
}

/** Matches a template variable that was never filled in, such as `${size}` or `{{ size }}`. */
export const PLACEHOLDER = /\$\{[^{}]*\}|\{\{[^{}]*\}\}/;

const TOKEN = new RegExp(
  [
    String.raw`(?<blank>[\s\u200b]+)|#.*`,
    String.raw`(?<placeholder>[\w.]*(?:${PLACEHOLDER.source}|\$\w+)[\w.]*)`,
    String.raw`(?<word>[\w.](?:[\w.]|(?<=[\d.][eE])[-+])*)`,
    String.raw`(?<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')`,
    '(?<curly>["“”„″][^"“”″]*["“”″]|[\'‘’][^\'‘’′]*[\'‘’′])',
    String.raw`(?<mark>[-{}<>\[\]:,;])`,
    '(?<dash>[–−])',
  ].join('|'),
  'ys',
);

/** Makes a diagnostic's location from a position in the text. `source` is the text of that line. */
export type LocationFactory = (line: number, column: number, source: string) => Location;

export function tokenize(text: string, locate: LocationFactory, report: DiagnosticCollector): Token[] {
  const tokens: Token[] = [];
  const first: { curly?: Location; dash?: Location; space?: Location } = {};
  const lines = text.split('\n');
  for (const [index, line] of lines.entries()) {
    for (let offset = 0; offset < line.length; offset = TOKEN.lastIndex) {
      const at = locate(index + 1, offset + 1, line);
      const { blank, word, string, curly, placeholder, mark, dash } =
        tokenAt(line, offset, at) ?? unexpected(line.slice(offset), at);
      const quoted = string ?? curly;
      const space = blank?.search(/[^\0-\x7f]/) ?? quoted?.search(ODD_SPACE) ?? -1;
      if (space >= 0) first.space ??= locate(index + 1, offset + space + 1, line);
      if (curly) first.curly ??= at;
      if (dash) first.dash ??= at;
      if (quoted) tokens.push({ kind: 'string', text: resolveEscapes(plainSpaces(quoted.slice(1, -1)), at), at });
      else if (word) tokens.push({ kind: 'word', text: word, at });
      else if (mark || dash) tokens.push({ kind: 'mark', text: mark ?? '-', at });
      else if (placeholder) tokens.push({ kind: 'placeholder', text: placeholder, at });
    }
  }
  if (first.space) warnOfOddSpace(first.space, report);
  if (first.curly)
    report.warning(
      'curly-quotes',
      first.curly,
      'curly quotes were read as straight ones',
      'retype them as ", as Triton needs',
    );
  if (first.dash)
    report.warning('pasted-text', first.dash, 'dashes were read as minus signs', 'retype them as -, as Triton needs');
  const last = lines.at(-1) ?? '';
  tokens.push({ kind: 'end', text: '', at: locate(lines.length, last.length + 1, last) });
  return tokens;
}

function tokenAt(line: string, offset: number, at: Location): Record<string, string | undefined> | undefined {
  TOKEN.lastIndex = offset;
  try {
    return TOKEN.exec(line)?.groups;
  } catch {
    // The regular expression overflowed its stack, which happens only for a token of millions of characters.
    throw new ConfigSyntaxError({ ...at, source: undefined }, 'this value is too long', 'keep it in a file of its own');
  }
}

const FIXES = [
  ['/', 'comments start with `#`'],
  ['=', 'write `field: value`'],
  ['()', 'a list is written `[1, 2]`'],
  ['`', 'remove the Markdown fence around the config'],
  ['”’″', 'retype the quotes on this line as "'],
  ['&', 'this was copied from the source of a web page; write `&quot;` as "'],
  ['…', 'write out what this leaves out'],
] as const;

function unexpected(rest: string, at: Location): never {
  const [character = ''] = rest;
  if (/["'“‘]/.test(character))
    throw new ConfigSyntaxError(at, 'this string is not closed on its line', 'add the closing quote');
  const code = character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, '0');
  const fix = FIXES.find(([characters]) => characters.includes(character))?.[1];
  throw new ConfigSyntaxError(
    at,
    `unexpected character ${/[!-~]/.test(character) ? `\`${character}\`` : `U+${code}`}`,
    fix,
  );
}

const NAMED_ESCAPES: Record<string, number> = {
  a: 7,
  b: 8,
  t: 9,
  n: 10,
  v: 11,
  f: 12,
  r: 13,
  '"': 34,
  "'": 39,
  '?': 63,
  '\\': 92,
};
const STRING_PART =
  /([^\\]+)|((?:\\u[\da-fA-F]{4})+)|\\U(00(?:0[\da-fA-F]|10)[\da-fA-F]{4})|\\([0-7]{1,3})|\\[xX]([\da-fA-F]{1,2})|\\(.?)/g;

/** Octal and hex escapes are bytes of UTF-8, so the string is put together as bytes. */
function resolveEscapes(text: string, at: Location): string {
  const parts = [...text.matchAll(STRING_PART)].map(([whole, plain, units, point, octal, hex, letter = '']) => {
    if (plain) return Buffer.from(plain);
    if (units) return Buffer.from(JSON.parse(`"${units}"`));
    if (point) return Buffer.from(String.fromCodePoint(Number.parseInt(point, 16)));
    const byte = octal ? Number.parseInt(octal, 8) : hex ? Number.parseInt(hex, 16) : NAMED_ESCAPES[letter];
    if (byte !== undefined) return Buffer.of(byte);
    throw new ConfigSyntaxError(at, `unknown escape \`${whole}\` in a string`, 'write a backslash as `\\\\`');
  });
  return Buffer.concat(parts).toString();
}
