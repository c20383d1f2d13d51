import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { findAccess } from '../../ts/repository/storage/credentials/index.js';
import { parseUrl } from '../../ts/repository/storage/url.js';

describe.each([
  ['UTF-8 with a byte order mark', 'utf8'],
  ['UTF-16', 'utf16le'],
] as const)('saved on Windows as %s', (_, encoding) => {
  function save(json: object): { HOME: string; file: string } {
    const HOME = mkdtempSync(join(tmpdir(), 'nereid-test-'));
    onTestFinished(() => rmSync(HOME, { recursive: true }));
    const file = join(HOME, 'credentials.json');
    writeFileSync(file, `\ufeff${JSON.stringify(json, undefined, 2).replaceAll('\n', '\r\n')}`, encoding);
    return { HOME, file };
  }

  test("Triton's credential file is read", async () => {
    const { HOME, file } = save({ s3: { '': { key_id: 'id', secret_key: 'secret' } } });
    const { settings } = await findAccess(parseUrl('s3://bucket'), { HOME, TRITON_CLOUD_CREDENTIAL_PATH: file });
    expect(settings).toMatchObject({ access_key_id: 'id', secret_access_key: 'secret' });
  });

  test("Google's key file is refused, with the cause", async () => {
    const { HOME, file } = save({ type: 'authorized_user', client_id: 'a', client_secret: 'b', refresh_token: 'c' });
    const access = findAccess(parseUrl('gs://bucket'), { HOME, GOOGLE_APPLICATION_CREDENTIALS: file });
    await expect(access).rejects.toThrow(`${file} has a byte order mark`);
  });
});
