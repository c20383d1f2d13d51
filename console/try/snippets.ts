/** Prints a form's call as curl, TypeScript and Python. A key is never printed: the code reads it from the environment. */

import { shellWord } from '../../ts/base/shell.js';
import { API_ROOT, apiKey } from '../api.js';

export type Snippets = Record<'curl' | 'typescript' | 'python', string>;

const KEY = 'NEREID_API_KEY';
const PYTHON_WORDS: Record<string, string> = { true: 'True', false: 'False', null: 'None' };

/** Source text that `literal` prints as it is. */
export class Code {
  constructor(readonly text: string) {}
}

/** A value as source text. JSON's strings and numbers are valid in the other two languages. */
export function literal(value: unknown, language: 'json' | 'typescript' | 'python'): string {
  const print = (inner: unknown) => literal(inner, language);
  const isPython = language === 'python';
  if (value instanceof Code) return value.text;
  if (Array.isArray(value)) return `[${value.map(print).join(', ')}]`;
  if (typeof value !== 'object' || value === null) {
    const json = JSON.stringify(value);
    return (isPython && PYTHON_WORDS[json]) || json;
  }
  const members = Object.entries(value)
    .filter(([, inner]) => inner !== undefined)
    .map(
      ([key, inner]) => `${language === 'typescript' && /^[a-z_]\w*$/i.test(key) ? key : print(key)}: ${print(inner)}`,
    );
  return language === 'typescript' ? `{ ${members.join(', ')} }` : `{${members.join(', ')}}`;
}

/** `flags` are curl's further arguments, quoted for the shell. */
export function curl(path: string, ...flags: string[]): string {
  const key = apiKey.value ? [`-H "Authorization: Bearer $${KEY}"`] : [];
  return [`curl ${shellWord(API_ROOT + path)}`, ...key, ...flags].join(' \\\n  ');
}

export function curlJson(path: string, body: object): string {
  return curl(path, `-d ${shellWord(JSON.stringify(body))}`);
}

/** A program that runs `lines` with a `client`. A model that streams needs the WebSocket. */
export function typescript(lines: string[], { imports = [] as string[], usesSocket = false } = {}): string {
  const url = JSON.stringify(usesSocket ? API_ROOT.replace(/^http/, 'ws') : API_ROOT);
  const options = apiKey.value ? `, { apiKey: process.env.${KEY} }` : '';
  const client = `const client = createClient(${url}${options});`;
  return [...imports, 'import { createClient } from "nereid-server/client";', '', client, ...lines].join('\n');
}

/** A program that prints the events of a route for which the client has no method. */
export function typescriptFetch(path: string, body: object): string {
  return [
    `const response = await fetch(${JSON.stringify(API_ROOT + path)}, {`,
    '  method: "POST",',
    ...(apiKey.value ? [`  headers: { authorization: "Bearer " + process.env.${KEY} },`] : []),
    `  body: JSON.stringify(${literal(body, 'typescript')}),`,
    '});',
    'for await (const bytes of response.body ?? []) process.stdout.write(bytes);',
  ].join('\n');
}

/** `write` gets the expression for the key, if the server needs one. */
export function python(imports: string[], write: (key: string | undefined) => string[]): string {
  const key = apiKey.value ? `os.environ["${KEY}"]` : undefined;
  return [...(key ? ['import os'] : []), ...imports, '', ...write(key)].join('\n');
}

export function pythonHeaders(key: string | undefined): string[] {
  return key ? [`headers={"Authorization": "Bearer " + ${key}}`] : [];
}

/** A program that posts `parts` with `requests`, and prints the reply. */
export function pythonPost(path: string, parts: Record<string, unknown>, streams = false): string {
  const named = Object.entries(parts).map(([name, value]) => `${name}=${literal(value, 'python')}`);
  return python(['import requests'], (key) => [
    'response = requests.post(',
    ...[JSON.stringify(API_ROOT + path), ...pythonHeaders(key), ...named, ...(streams ? ['stream=True'] : [])].map(
      (it) => `    ${it},`,
    ),
    ')',
    streams ? 'for event in response.iter_lines():\n    print(event.decode())' : 'print(response.json())',
  ]);
}
