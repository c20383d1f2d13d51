/** Finds the credentials for S3, trying the sources in the same order as AWS's own tools. */

import { homedir } from 'node:os';
import { join } from 'node:path';
import { readText } from '../../../base/files.js';
import type { StorageUrl } from '../url.js';
import {
  ANONYMOUS,
  type Credentials,
  type CredentialsAndEndpoint,
  credentialsError,
  isOn,
  type StringsByName,
  trimValues,
} from './access.js';

const KEYS = 'AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY';

/**
 * Chooses how to reach an S3 bucket. With an `entry` from the credential file, the variables for keys, tokens and
 * profiles are ignored, and its region overrides theirs.
 */
export async function awsAccess(
  url: StorageUrl,
  env: StringsByName,
  entry: StringsByName | undefined,
): Promise<CredentialsAndEndpoint> {
  const own = entry ?? {
    key_id: env.AWS_ACCESS_KEY_ID,
    secret_key: env.AWS_SECRET_ACCESS_KEY,
    session_token: env.AWS_SESSION_TOKEN,
    profile: env.AWS_PROFILE,
  };
  const name = own.profile ?? 'default';
  const profile = await readProfile(name, env);
  const identity =
    (isOn(env.AWS_SKIP_SIGNATURE) ? ANONYMOUS : undefined) ??
    fromKeys(own.key_id, own.secret_key, own.session_token, entry ? 'key_id and secret_key' : KEYS) ??
    (own.profile ? fromProfile(name, profile) : undefined) ??
    fromWebIdentity(env.AWS_WEB_IDENTITY_TOKEN_FILE, env.AWS_ROLE_ARN, env.AWS_ROLE_SESSION_NAME) ??
    fromProfile(name, profile ?? {}) ??
    fromContainer(env) ??
    (isOn(env.AWS_EC2_METADATA_DISABLED) ? ANONYMOUS : fromInstance(env));
  const endpoint = url.endpoint ?? env.AWS_ENDPOINT_URL_S3 ?? env.AWS_ENDPOINT_URL ?? profile?.endpoint_url;
  const region = entry?.region ?? env.AWS_REGION ?? env.AWS_DEFAULT_REGION ?? profile?.region;
  return {
    ...identity,
    settings: { ...identity.settings, endpoint, region, endpoint_url_sts: env.AWS_ENDPOINT_URL_STS },
    endpoint,
    fix: `set ${KEYS}, or AWS_PROFILE, to credentials with s3:ListBucket and s3:GetObject`,
  };
}

type OptionalString = string | undefined;

function fromKeys(
  id: OptionalString,
  secret: OptionalString,
  token: OptionalString,
  source: string,
): Credentials | undefined {
  if (!id && !secret) return undefined;
  if (!id || !secret) throw credentialsError(`only one of ${source} is set`, 'set both, or neither');
  return { settings: { access_key_id: id, secret_access_key: secret, session_token: token }, source };
}

function fromWebIdentity(file: OptionalString, role: OptionalString, session: OptionalString): Credentials | undefined {
  if (!file || !role) return undefined;
  const settings = { web_identity_token_file: file, role_arn: role, role_session_name: session };
  return { settings, source: `the role ${role}` };
}

function fromProfile(name: string, profile: StringsByName | undefined): Credentials | undefined {
  if (!profile)
    throw credentialsError(`there is no AWS profile '${name}'`, 'name one from ~/.aws/credentials or ~/.aws/config');
  const { aws_access_key_id: id, aws_secret_access_key: secret, aws_session_token: token, role_arn: role } = profile;
  const identity = role
    ? fromWebIdentity(profile.web_identity_token_file, role, profile.role_session_name)
    : fromKeys(id, secret, token, `the keys of AWS profile '${name}'`);
  const other = ['role_arn', 'sso_session', 'sso_start_url', 'credential_process'].find((key) => profile[key]);
  if (identity || !other) return identity;
  const fix = `run \`eval "$(aws configure export-credentials --profile ${name} --format env)"\` first`;
  throw credentialsError(`AWS profile '${name}' gets its keys through ${other}, which is not supported`, fix);
}

function fromContainer(env: StringsByName): Credentials | undefined {
  const relative = env.AWS_CONTAINER_CREDENTIALS_RELATIVE_URI;
  const full = env.AWS_CONTAINER_CREDENTIALS_FULL_URI;
  const file = env.AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE;
  if (!relative && !full) return undefined;
  if (!relative && !file) {
    const problem = 'AWS_CONTAINER_CREDENTIALS_FULL_URI is set without AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE';
    throw credentialsError(problem, 'put the token in a file, and name that');
  }
  const settings = {
    container_credentials_relative_uri: relative,
    container_credentials_full_uri: full,
    container_authorization_token_file: file,
  };
  return { settings, source: "the container's role" };
}

function fromInstance(env: StringsByName): Credentials {
  const settings = { metadata_endpoint: env.AWS_EC2_METADATA_SERVICE_ENDPOINT?.replace(/\/$/, '') };
  return { settings, source: "the instance's role", usesMetadataService: true };
}

async function readProfile(name: string, env: StringsByName): Promise<StringsByName | undefined> {
  const folder = join(env.HOME ?? homedir(), '.aws');
  const sections = await Promise.all([
    readSection(env.AWS_CONFIG_FILE ?? join(folder, 'config'), name === 'default' ? name : `profile ${name}`),
    readSection(env.AWS_SHARED_CREDENTIALS_FILE ?? join(folder, 'credentials'), name),
  ]);
  return sections.some(Boolean) ? Object.assign({}, ...sections) : undefined;
}

async function readSection(file: string, title: string): Promise<StringsByName | undefined> {
  const sections = (await readText(file).catch(() => '')).split(/^\s*\[/m).slice(1);
  const section = sections.find((text) => text.split(']')[0]?.trim() === title);
  if (section === undefined) return undefined;
  const lines = [...section.matchAll(/^[ \t]*(\w+)[ \t]*=(.*?)(?:[ \t][#;].*)?$/gm)];
  return trimValues(Object.fromEntries(lines.map(([, key = '', value]) => [key.toLowerCase(), value])));
}
