/** Chooses the source of S3's credentials, in the order of AWS's command line. AWS's SDK reads and fetches them. */

import type { StorageUrl } from '../url.js';
import {
  ANONYMOUS,
  type Credentials,
  type CredentialsAndEndpoint,
  credentialsError,
  isOn,
  type StringsByName,
} from './access.js';
import { fetchKeys } from './aws-sdk.js';

const KEYS = 'AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY';

/** The settings by which a profile names credentials, and not only a region or an endpoint. */
const CREDENTIAL_SETTING =
  /^(aws_access_key_id|aws_secret_access_key|role_arn|credential_process|login_session|sso_.*)$/i;

/** The sections of AWS's two shared files. A nested name is joined by dots, as in `services.NAME`. */
type SharedSections = Readonly<Record<string, StringsByName | undefined>>;

/**
 * Chooses how to reach an S3 bucket. With an `entry` from the credential file, the variables for keys, tokens and
 * profiles are ignored, and its region overrides theirs. `knownRegion` is the one that S3 has named for the bucket.
 */
export async function awsAccess(
  url: StorageUrl,
  env: StringsByName,
  entry: StringsByName | undefined,
  knownRegion: string | undefined,
): Promise<CredentialsAndEndpoint> {
  const own = entry ?? {
    key_id: env.AWS_ACCESS_KEY_ID,
    secret_key: env.AWS_SECRET_ACCESS_KEY,
    session_token: env.AWS_SESSION_TOKEN,
    profile: env.AWS_PROFILE ?? env.AWS_DEFAULT_PROFILE,
  };
  const name = own.profile ?? 'default';
  const { parseKnownFiles } = await import('@smithy/core/config');
  const sections: SharedSections = await parseKnownFiles({ ignoreCache: true });
  const profile = sections[name] ?? {};
  const ownRegion = entry?.region ?? env.AWS_REGION ?? env.AWS_DEFAULT_REGION ?? profile.region;
  const identity =
    (isOn(env.AWS_SKIP_SIGNATURE) ? ANONYMOUS : undefined) ??
    fromKeys(own, entry ? 'key_id and secret_key' : KEYS) ??
    (own.profile || !hasWebIdentity(env) ? fromProfile(own.profile, sections, ownRegion) : undefined) ??
    fromMachine(env, ownRegion);
  const region = knownRegion ?? ownRegion;
  const endpoint = url.endpoint ?? configuredEndpoint(env, profile, sections) ?? (await partitionEndpoint(region));
  return {
    ...identity,
    settings: { ...identity.settings, endpoint, region },
    endpoint,
    fix: `set ${KEYS}, or AWS_PROFILE, to credentials with s3:ListBucket and s3:GetObject`,
  };
}

function fromKeys({ key_id, secret_key, session_token }: StringsByName, source: string): Credentials | undefined {
  if (!key_id && !secret_key) return undefined;
  if (!key_id || !secret_key) throw credentialsError(`only one of ${source} is set`, 'set both, or neither');
  return { settings: { access_key_id: key_id, secret_access_key: secret_key, session_token }, source };
}

function hasWebIdentity(env: StringsByName): boolean {
  return Boolean(env.AWS_WEB_IDENTITY_TOKEN_FILE && env.AWS_ROLE_ARN);
}

function fromProfile(
  named: string | undefined,
  sections: SharedSections,
  region: string | undefined,
): Credentials | undefined {
  if (named && !sections[named])
    throw credentialsError(`there is no AWS profile '${named}'`, 'name one from ~/.aws/credentials or ~/.aws/config');
  const profile = named ?? 'default';
  if (!Object.keys(sections[profile] ?? {}).some((key) => CREDENTIAL_SETTING.test(key))) return undefined;
  const fix = `check it with \`aws sts get-caller-identity --profile ${profile}\``;
  return {
    settings: {},
    source: `AWS profile '${profile}'`,
    revision: JSON.stringify(sections),
    issuer: { fetch: (options) => fetchKeys(profile, region, options), fix },
  };
}

/** The role of the pod, task or instance that the server runs in. */
function fromMachine(env: StringsByName, region: string | undefined): Credentials {
  const role = (source: string, fix: string): Credentials => ({
    settings: {},
    source,
    issuer: { fetch: (options) => fetchKeys(undefined, region, options), fix },
  });
  if (hasWebIdentity(env))
    return role(`the role ${env.AWS_ROLE_ARN}`, "check AWS_WEB_IDENTITY_TOKEN_FILE, and the role's trust policy");
  if (env.AWS_CONTAINER_CREDENTIALS_RELATIVE_URI || env.AWS_CONTAINER_CREDENTIALS_FULL_URI)
    return role("the container's role", 'check the AWS_CONTAINER_ variables, and that the agent that they name is up');
  if (isOn(env.AWS_EC2_METADATA_DISABLED)) return ANONYMOUS;
  return { ...role("the instance's role", 'give the instance a role'), usesMetadataService: true };
}

function configuredEndpoint(env: StringsByName, profile: StringsByName, sections: SharedSections): string | undefined {
  if (isOn(env.AWS_IGNORE_CONFIGURED_ENDPOINT_URLS ?? profile.ignore_configured_endpoint_urls)) return undefined;
  const fromVariables = env.AWS_ENDPOINT_URL_S3 ?? env.AWS_ENDPOINT_URL;
  if (fromVariables || !profile.services) return fromVariables ?? profile.endpoint_url;
  const services = sections[`services.${profile.services}`];
  if (services) return services['s3.endpoint_url'] ?? profile.endpoint_url;
  throw credentialsError(
    `the AWS profile has \`services = ${profile.services}\`, and there is no such section`,
    `add [services ${profile.services}] to ~/.aws/config, or remove that line`,
  );
}

/** The endpoint of a region outside amazonaws.com, such as China's, which `object_store` does not know. */
async function partitionEndpoint(region: string | undefined): Promise<string | undefined> {
  if (!region) return undefined;
  const { dnsSuffix } = (await import('@aws-sdk/core/client')).partition(region);
  return dnsSuffix === 'amazonaws.com' ? undefined : `https://s3.${region}.${dnsSuffix}`;
}
