import { readFile } from 'node:fs/promises';
import { messageOf } from '../../../base/errors.js';
import { isRecord } from '../../../base/rules.js';
import { StorageError } from '../error.js';

/** Variables, or the fields of an entry in the credential file. */
export type Values = Readonly<Record<string, string | undefined>>;

/** Who to be. */
export interface Identity {
  /** The `object_store` crate's, by name. */
  settings: Values;
  /** For messages, as in "read with SOURCE". */
  source: string;
  /** Whether it must be asked of a metadata service, which may not be there. */
  isMachine?: boolean;
  /** Changes when a file that the settings name does. */
  revision?: string;
}

/** How to reach a bucket. */
export interface Access extends Identity {
  /** In place of the cloud's own. */
  endpoint: string | undefined;
  /** What to set if the store refuses. */
  fix: string;
}

export const ANONYMOUS: Identity = { settings: { skip_signature: 'true' }, source: 'no credentials' };

export function unusable(problem: string, fix: string): StorageError {
  return new StorageError('storage-credentials', problem, fix);
}

/** An empty value is none, and a secret made from a file often ends in a newline. */
export function tidy(values: Readonly<Record<string, unknown>>): Values {
  const entries = Object.entries(values).map(([name, value]) => [name, typeof value === 'string' && value.trim()]);
  return Object.fromEntries(entries.filter(([, value]) => value));
}

export function isOn(value: string | undefined): boolean {
  return /^(true|1)$/i.test(value ?? '');
}

/** `origin` is what named the file. */
export async function readNamedFile(file: string, origin: string): Promise<string> {
  // The mistake of giving the contents for the path must not print them.
  if (/[{\n]/.test(file)) throw unusable(`${origin} holds no path`, 'put the text in a file, and name that');
  return readFile(file, 'utf8').catch((error) => {
    throw unusable(`cannot read the file that ${origin} names: ${messageOf(error)}`, 'check the path');
  });
}

export async function readJson(file: string, origin: string): Promise<Record<string, unknown>> {
  const text = await readNamedFile(file, origin);
  try {
    const value: unknown = JSON.parse(text);
    if (isRecord(value)) return value;
  } catch {
    // The parser's message would quote the file.
  }
  throw unusable(`${file}, which ${origin} names, is not a JSON object`, 'check its commas and quotes');
}
