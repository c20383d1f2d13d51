/** Gets keys from AWS's SDK. It is imported on demand, so that other servers do not pay for it. */

import { devNull } from 'node:os';
import type { Dispatcher } from 'undici';
import { SILENT } from '../../../base/logger.js';
import { createProxyRouter } from '../../../base/proxy.js';
import type { IssuedKeys, KeyRequestOptions } from './access.js';

const SERVICE_TIMEOUT_MS = 20_000;

/** The SDK's description of a request to STS or SSO. */
interface SdkRequest {
  protocol: string;
  hostname: string;
  port?: number;
  path: string;
  query?: Dispatcher.RequestOptions['query'];
  method: string;
  headers: Record<string, string>;
  body?: string | Uint8Array;
}

/** Fetches the keys of `profile`, or with none, those of the machine's role. */
export async function fetchKeys(
  profile: string | undefined,
  region: string | undefined,
  { roots, metadataTimeoutMs, signal }: KeyRequestOptions,
): Promise<IssuedKeys> {
  const router = createProxyRouter(await import('undici'), roots);
  // The SDK's own handler knows neither the proxy's variables nor AWS_CA_BUNDLE.
  const requestHandler = { handle: (request: SdkRequest) => send(router.dispatcher, request, signal) };
  const init = {
    clientConfig: { requestHandler },
    parentClientConfig: { region: region ?? 'us-east-1' },
    logger: SILENT,
    ignoreCache: true,
  };
  // The default chain is not asked for a profile, since it would go on to another identity if that one fails.
  const provider = profile
    ? (await import('@aws-sdk/credential-provider-ini')).fromIni({ ...init, profile })
    : (await import('@aws-sdk/credential-provider-node')).defaultProvider({
        ...init,
        // An empty profile skips the variables' keys, which a credential file's entry overrides.
        profile: 'default',
        filepath: devNull,
        configFilepath: devNull,
        // It waits once for each version of the metadata protocol.
        ...(metadataTimeoutMs && { timeout: metadataTimeoutMs / 2 }),
      });
  const { accessKeyId, secretAccessKey, sessionToken, expiration } = await provider().finally(router.close);
  return {
    settings: { access_key_id: accessKeyId, secret_access_key: secretAccessKey, session_token: sessionToken },
    expiresAt: expiration?.getTime(),
  };
}

async function send(dispatcher: Dispatcher, request: SdkRequest, signal: AbortSignal) {
  const { protocol, hostname, port, path, query = {}, method, headers, body = null } = request;
  const response = await dispatcher.request({
    origin: `${protocol}//${hostname}${port ? `:${port}` : ''}`,
    path,
    query,
    method,
    headers,
    body,
    signal,
    headersTimeout: SERVICE_TIMEOUT_MS,
    bodyTimeout: SERVICE_TIMEOUT_MS,
  });
  return { response };
}
