import { messageOf } from '../../../base/errors.js';
import { readText } from '../../../base/files.js';
import { isRecord } from '../../../base/rules.js';
import { StorageError } from '../error.js';

/** Strings by name: environment variables, a store's settings, or an entry of the credential file. */
export type StringsByName = Readonly<Record<string, string | undefined>>;

/** The credentials that requests to the store are signed with. */
export interface Credentials {
  /** The configuration for the `object_store` crate, under that crate's key names. */
  settings: StringsByName;
  /** Where the credentials come from, worded to follow "with" in a message. */
  source: string;
  /** Whether the credentials must be fetched from a cloud's metadata service, which may not exist on this machine. */
  usesMetadataService?: boolean;
  /** A value that changes along with the files that the credentials come from, so that the bucket is opened again. */
  revision?: string;
  /** Set if the keys are not in `settings` yet. `fix` is shown if they cannot be had. */
  issuer?: { fetch(options: KeyRequestOptions): Promise<IssuedKeys>; fix: string };
}

export interface KeyRequestOptions {
  /** The CA certificates to trust, in PEM. */
  roots: string;
  metadataTimeoutMs: number | undefined;
  signal: AbortSignal;
}

export interface IssuedKeys {
  settings: StringsByName;
  /** In milliseconds since the epoch. Undefined for keys that last. */
  expiresAt: number | undefined;
}

/** The credentials and the endpoint for one bucket. */
export interface CredentialsAndEndpoint extends Credentials {
  /** A custom endpoint, which replaces the cloud provider's default. */
  endpoint: string | undefined;
  /** The fix to show if the store denies access. */
  fix: string;
}

export const ANONYMOUS: Credentials = { settings: { skip_signature: 'true' }, source: 'no credentials' };

export function credentialsError(problem: string, fix: string): StorageError {
  return new StorageError('storage-credentials', problem, fix);
}

/** Keeps the non-empty strings, trimmed, since a secret that was made from a file often ends in a newline. */
export function trimValues(values: Readonly<Record<string, unknown>>): StringsByName {
  const entries = Object.entries(values).map(([name, value]) => [name, typeof value === 'string' && value.trim()]);
  return Object.fromEntries(entries.filter(([, value]) => value));
}

export function isOn(value: string | undefined): boolean {
  return /^(true|1)$/i.test(value ?? '');
}

/** Reads a file of credentials or certificates. `origin` is the variable or setting that named it, for messages. */
export async function readNamedFile(file: string, origin: string): Promise<string> {
  // If the secret itself was given in place of a path, the error must not print it.
  if (/[{\n]/.test(file)) throw credentialsError(`${origin} holds no path`, 'put the text in a file, and name that');
  return readText(file).catch((error) => {
    throw credentialsError(`cannot read the file that ${origin} names: ${messageOf(error)}`, 'check the path');
  });
}

export async function readJson(file: string, origin: string): Promise<Record<string, unknown>> {
  const text = await readNamedFile(file, origin);
  try {
    const value: unknown = JSON.parse(text);
    if (isRecord(value)) return value;
  } catch {
    // The parser's message is dropped, since it would quote the file's secrets.
  }
  throw credentialsError(`${file}, which ${origin} names, is not a JSON object`, 'check its commas and quotes');
}
