/** Chooses the endpoint and credentials for a URL. It reads variables and files, and asks no server. */

import { isRecord } from '../../../base/rules.js';
import type { StorageUrl } from '../url.js';
import { type CredentialsAndEndpoint, credentialsError, readJson, type StringsByName, trimValues } from './access.js';
import { awsAccess } from './aws.js';
import { azureAccess } from './azure.js';
import { googleAccess } from './google.js';

const FILE_VARIABLE = 'TRITON_CLOUD_CREDENTIAL_PATH';

/** `knownRegion` is the bucket's region, if S3 has named it. */
export async function findAccess(
  url: StorageUrl,
  variables: StringsByName,
  knownRegion?: string,
): Promise<CredentialsAndEndpoint> {
  const env = trimValues(variables);
  const file = env[FILE_VARIABLE];
  const { prefix, entry } = file ? await readEntry(file, url) : {};
  const finders = { s3: awsAccess, gs: googleAccess, as: azureAccess };
  const access = await finders[url.scheme](url, env, entry, knownRegion);
  const { endpoint } = access;
  if (endpoint && !(/^https?:\/\/[^@?\s]+$/.test(endpoint) && URL.canParse(endpoint)))
    throw credentialsError(`the endpoint that is set for ${url.text} is no plain URL`, 'write it as https://HOST:PORT');
  return { ...access, fix: file ? `check the entry "${prefix}" under "${url.scheme}" in ${file}` : access.fix };
}

/** Reads the entry of the credential file whose key is the longest prefix of the URL. */
async function readEntry(
  file: string,
  { scheme, text }: StorageUrl,
): Promise<{ prefix: string; entry: StringsByName }> {
  const section = (await readJson(file, FILE_VARIABLE))[scheme];
  const entries = isRecord(section) ? Object.entries(section) : [];
  const [match] = entries.filter(([prefix]) => `${text}/`.startsWith(prefix)).sort(([a], [b]) => b.length - a.length);
  if (!match)
    throw credentialsError(
      `${file} has no credentials for ${text}`,
      `under "${scheme}", add a prefix of that URL, or ""`,
    );
  const [prefix, value] = match;
  if (scheme === 'gs' && typeof value === 'string') return { prefix, entry: trimValues({ path: value }) };
  if (scheme !== 'gs' && isRecord(value)) return { prefix, entry: trimValues(value) };
  const form = scheme === 'gs' ? 'the path of a key file' : 'an object';
  throw credentialsError(`the entry "${prefix}" under "${scheme}" in ${file} has the wrong form`, `it must be ${form}`);
}
