import { createHmac } from 'node:crypto';
import { daemon, encodeKey, expectOk, install, type Store } from './store.js';

export const ACCOUNT = 'nereid';
const KEY = Buffer.from('right-azure-secret');

/** An account's shared access signature. */
export function sasToken(key = KEY): string {
  const fields = {
    sp: 'rwdlc',
    ss: 'b',
    srt: 'co',
    st: '',
    se: '2999-01-01T00:00:00Z',
    sip: '',
    spr: '',
    sv: '2019-12-12',
  };
  const sig = createHmac('sha256', key)
    .update([ACCOUNT, ...Object.values(fields), ''].join('\n'))
    .digest('base64');
  return String(new URLSearchParams(Object.entries({ ...fields, sig }).filter(([, value]) => value)));
}

/** Starts Azurite, the emulator of Azure Blob Storage. */
export async function startAzure(): Promise<Store> {
  const flags =
    '--blobHost 127.0.0.1 --blobPort 0 --inMemoryPersistence --disableTelemetry --skipApiVersionCheck --silent';
  const command = [process.execPath, await install('azurite'), ...flags.split(' ')];
  const key = KEY.toString('base64');
  const { match, stop } = await daemon(command, { AZURITE_ACCOUNTS: `${ACCOUNT}:${key}` }, /listens on \S+:(\d+)\s/);
  const send = (path: string, query: string, init: RequestInit) =>
    expectOk(fetch(`http://127.0.0.1:${match[1]}/${ACCOUNT}/${encodeKey(path)}?${query}${sasToken()}`, init));
  return {
    port: Number(match[1]),
    stop,
    url: (bucket) => `as://${ACCOUNT}/${bucket}`,
    credentials: { AZURE_STORAGE_ACCOUNT: ACCOUNT, AZURE_STORAGE_KEY: key },
    wrongCredentials: { AZURE_STORAGE_ACCOUNT: ACCOUNT, AZURE_STORAGE_KEY: btoa('wrong-azure-secret') },
    create: (bucket, isPublic) =>
      send(bucket, 'restype=container&', {
        method: 'PUT',
        headers: isPublic ? { 'x-ms-blob-public-access': 'container' } : {},
      }),
    put: (bucket, name, body) =>
      send(`${bucket}/${name}`, '', { method: 'PUT', body, headers: { 'x-ms-blob-type': 'BlockBlob' } }),
    remove: (bucket, name) => send(`${bucket}/${name}`, '', { method: 'DELETE' }),
  };
}
