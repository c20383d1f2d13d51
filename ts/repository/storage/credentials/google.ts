/** Google's application default credentials. */

import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { decodeText, kindOf } from '../../../base/files.js';
import type { StorageUrl } from '../url.js';
import {
  ANONYMOUS,
  type Credentials,
  type CredentialsAndEndpoint,
  credentialsError,
  isOn,
  readJson,
  type StringsByName,
  trimValues,
} from './access.js';

const FIELDS: Record<string, string[]> = {
  service_account: ['private_key', 'private_key_id', 'client_email'],
  authorized_user: ['client_id', 'client_secret', 'refresh_token'],
};

/** Chooses how to reach a Google bucket. `entry`, from the credential file, replaces GOOGLE_APPLICATION_CREDENTIALS. */
export async function googleAccess(
  _: StorageUrl,
  env: StringsByName,
  entry: StringsByName | undefined,
): Promise<CredentialsAndEndpoint> {
  const host = env.CLOUD_STORAGE_EMULATOR_ENDPOINT ?? env.STORAGE_EMULATOR_HOST;
  const endpoint = host && (host.includes('://') ? host : `http://${host}`).replace(/\/$/, '');
  const identity = await identify(env, entry, Boolean(endpoint));
  return {
    ...identity,
    settings: { ...identity.settings, base_url: endpoint },
    endpoint,
    fix: 'set GOOGLE_APPLICATION_CREDENTIALS to the key file of an account with the role Storage Object Viewer',
  };
}

async function identify(
  env: StringsByName,
  entry: StringsByName | undefined,
  isEmulated: boolean,
): Promise<Credentials> {
  if (isOn(env.GOOGLE_SKIP_SIGNATURE)) return ANONYMOUS;
  const named = entry ? entry.path : env.GOOGLE_APPLICATION_CREDENTIALS;
  if (named) return fromFile(named, entry ? 'the credential file' : 'GOOGLE_APPLICATION_CREDENTIALS');
  const folder = env.CLOUDSDK_CONFIG ?? join(env.HOME ?? homedir(), '.config/gcloud');
  const usual = join(folder, 'application_default_credentials.json');
  if ((await kindOf(usual).catch(() => 'missing')) === 'file') return fromFile(usual, 'gcloud');
  if (isEmulated || isOn(env.NO_GCE_CHECK) || env.METADATA_SERVER_DETECTION === 'none') return ANONYMOUS;
  return { settings: {}, source: "the instance's service account", usesMetadataService: true };
}

async function fromFile(file: string, origin: string): Promise<Credentials> {
  const key = trimValues(await readJson(file, origin));
  // The `object_store` crate reads the file again by its path, and takes only plain UTF-8.
  if (decodeText(await readFile(file)).hasByteOrderMark)
    throw credentialsError(`${file} has a byte order mark`, 'save it as UTF-8, with no byte order mark');
  const fix = 'use the JSON key of a service account, or run `gcloud auth application-default login`';
  const { type = 'unknown' } = key;
  if (!Object.hasOwn(FIELDS, type))
    throw credentialsError(`${file} holds credentials of type '${type}', which is not supported`, fix);
  const absent = FIELDS[type]?.find((field) => !key[field]);
  if (absent) throw credentialsError(`${file} has no '${absent}'`, fix);
  const source = type === 'service_account' ? `the key of ${key.client_email}` : `the login in ${file}`;
  return { settings: { application_credentials: file }, source, revision: JSON.stringify(key) };
}
