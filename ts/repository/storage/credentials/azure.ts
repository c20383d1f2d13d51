/** Azure's credentials. As in Triton, a managed identity is used only on request. */

import type { StorageUrl } from '../url.js';
import {
  ANONYMOUS,
  type Credentials,
  type CredentialsAndEndpoint,
  credentialsError,
  type StringsByName,
  trimValues,
} from './access.js';

const AUTH_TYPES = ['key', 'managed_identity', 'default'];

/**
 * Chooses how to reach an Azure container. `entry`, from the credential file, replaces the variables that it has fields
 * for.
 */
export function azureAccess(
  url: StorageUrl,
  env: StringsByName,
  entry: StringsByName | undefined,
): CredentialsAndEndpoint {
  const pairs = (env.AZURE_STORAGE_CONNECTION_STRING ?? '').split(';').map((pair) => pair.trim().split(/=(.*)/s));
  const connection = trimValues(Object.fromEntries(pairs));
  const own = entry ?? {
    account_str: env.AZURE_STORAGE_ACCOUNT ?? connection.AccountName,
    account_key: env.AZURE_STORAGE_KEY ?? connection.AccountKey,
    sas_token: env.AZURE_STORAGE_SAS_TOKEN ?? connection.SharedAccessSignature,
    auth_type: env.AZURE_STORAGE_AUTH_TYPE,
    client_id: env.AZURE_STORAGE_CLIENT_ID,
  };
  const account = own.account_str ?? url.account;
  const suffixed = connection.EndpointSuffix && `https://${account}.blob.${connection.EndpointSuffix}`;
  const endpoint = env.AZURE_STORAGE_ENDPOINT ?? connection.BlobEndpoint ?? suffixed;
  const identity = identify(own, env, `account '${account}'`);
  return {
    ...identity,
    settings: { ...identity.settings, account_name: account, endpoint },
    endpoint,
    fix: 'set AZURE_STORAGE_ACCOUNT and AZURE_STORAGE_KEY, or AZURE_STORAGE_AUTH_TYPE=managed_identity with the role Storage Blob Data Reader',
  };
}

function identify(own: StringsByName, env: StringsByName, account: string): Credentials {
  const { auth_type: type = 'key', account_key: key, sas_token: token } = own;
  if (!AUTH_TYPES.includes(type))
    throw credentialsError(`'${type}' is no way to authenticate with Azure`, `write one of ${AUTH_TYPES.join(', ')}`);
  if (type === 'key' && key) {
    if (Buffer.from(key, 'base64').toString('base64') !== key)
      throw credentialsError(`the key of Azure ${account} is not base64`, 'copy it again, with its final `=` signs');
    return { settings: { access_key: key }, source: `the key of ${account}` };
  }
  if (type === 'key' && token) return { settings: { sas_token: token }, source: `a SAS token for ${account}` };

  const client_id = own.client_id ?? env.AZURE_CLIENT_ID;
  const { AZURE_TENANT_ID: tenant_id, AZURE_AUTHORITY_HOST: authority_host } = env;
  const { AZURE_CLIENT_SECRET: client_secret, AZURE_FEDERATED_TOKEN_FILE: federated_token_file } = env;
  if (type !== 'managed_identity' && client_id && tenant_id && (client_secret || federated_token_file)) {
    const settings = { client_id, tenant_id, authority_host, client_secret, federated_token_file };
    return { settings, source: `the application ${client_id}` };
  }
  if (type === 'key') return ANONYMOUS;
  return { settings: { client_id, msi_endpoint: env.IDENTITY_ENDPOINT }, source: 'the managed identity' };
}
