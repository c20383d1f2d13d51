/** The forms of URLs, and where credentials come from. */

import { readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { createServer as createTlsServer } from 'node:tls';
import { describe, expect, onTestFinished, test } from 'vitest';
import { scale } from '../support/onnx.js';
import { folder, model, write } from '../support/repository.js';
import { ACCOUNT, sasToken } from '../support/stores/azure.js';
import { setFile, setVariables, useStore, without } from '../support/stores/index.js';
import { S3_KEYS } from '../support/stores/s3.js';
import { listen } from '../support/stores/store.js';
import { open, refusal, selfSigned } from './support.js';

const DOUBLE = model('m', scale(2));

async function expectServed(url: string) {
  expect(await (await open(url)).factor('m')).toBe(2);
}

describe('S3', () => {
  const bucket = useStore('s3');
  const { accessKeyId: id, secretAccessKey: secret } = S3_KEYS;

  test("a URL may have the store's host and port, which then come before any variable", async () => {
    const { name, store, proxy } = await bucket(DOUBLE);
    await expectServed(`s3://127.0.0.1:${store.port}/${name}/models`);
    await expectServed(`s3://http://127.0.0.1:${store.port}/${name}//models/`);
    expect(proxy.seen).toEqual([]);
  });

  test('an https store is read only if its certificate is trusted', async () => {
    const { name, store } = await bucket(DOUBLE);
    const { key, cert, certFile } = await selfSigned();
    const front = createTlsServer({ key, cert }, (socket) => {
      socket
        .on('error', () => {})
        .pipe(connect(store.port, '127.0.0.1').on('error', () => {}))
        .pipe(socket);
    });
    onTestFinished(() => void front.close());
    const url = `s3://https://127.0.0.1:${await listen(front)}/${name}/models`;
    expect((await refusal(url)).message).toContain('invalid peer certificate');
    setVariables({ AWS_CA_BUNDLE: certFile });
    await expectServed(url);
  });

  test.each([
    ['s3://', 'is no URL of a model repository'],
    ['s3://https://127.0.0.1/bucket', 'is no URL of a model repository'],
    ['gs://bucket/a/../b', 'is no URL of a model repository'],
    ['as://account', 'is no URL of a model repository'],
    ['s3://user:hunter2@127.0.0.1:1/bucket', 'has a password or a query in it'],
    ['as://account/container?sig=hunter2', 'has a password or a query in it'],
    ['ftp://user:hunter2@127.0.0.1/models', 'cannot be read from a ftp:// URL'],
  ])('%s is refused', async (url, problem) => {
    await bucket({});
    const { code, message, log } = await refusal(url);
    expect([code, message]).toEqual(['storage-url', expect.stringContaining(problem)]);
    expect(log).not.toContain('hunter2');
  });

  test('a profile gives the keys and the region, and is read again when it changes', async () => {
    const { url, store, proxy } = await bucket(DOUBLE);
    const profiles = (key: string) =>
      `[default]\naws_access_key_id=no\naws_secret_access_key=no\n\n[ml]\naws_access_key_id = ${id}\naws_secret_access_key = ${key}\n`;
    const file = setFile('AWS_SHARED_CREDENTIALS_FILE', profiles(secret));
    setFile('AWS_CONFIG_FILE', '[profile ml]\nregion = eu-west-3 # Paris\n');
    setVariables({ ...without(store.credentials), AWS_PROFILE: 'ml' });
    const { server, factor } = await open(url);
    expect(proxy.seen[0].request.authorization).toContain('/eu-west-3/s3/');
    write(join(file, '..'), { file: profiles('expired') });
    await expect(server.load('m')).rejects.toThrow("with AWS profile 'ml'");
    expect(await factor('m')).toBe(2);
    write(join(file, '..'), { file: profiles(secret) });
    expect(await server.load('m')).toMatchObject({ state: 'READY' });

    setVariables({ AWS_PROFILE: 'absent' });
    expect((await refusal(url)).message).toBe("there is no AWS profile 'absent'");
  });

  test('a bucket in another region is followed there', async () => {
    const { url, proxy } = await bucket(DOUBLE);
    proxy.onResponse = (exchange) =>
      exchange.request.authorization.includes('/ap-south-1/') ||
      Object.assign(exchange, { status: 301, headers: { 'x-amz-bucket-region': 'ap-south-1' } });
    await expectServed(url);
    expect(proxy.seen.filter(({ status }) => status === 301)).toHaveLength(1);
  });

  test('a session token that the store echoes is not logged', async () => {
    const { url, proxy } = await bucket(DOUBLE);
    setVariables({ AWS_SESSION_TOKEN: 'hunter2' });
    proxy.onResponse = (exchange) =>
      Object.assign(exchange, {
        body: Buffer.from('<Code>InvalidToken</Code><Message>hunter2 is bad</Message><Token-0>hunter2</Token-0>'),
      });
    const { message, log } = await refusal(url);
    expect(message).toContain('InvalidToken: [secret] is bad');
    expect(log).not.toContain('hunter2');
  });

  test('a store whose ETags only look like MD5s is read once they are not checked', async () => {
    const { url, proxy } = await bucket(DOUBLE);
    proxy.onResponse = ({ headers }) => Object.assign(headers, { etag: `"${'0'.repeat(32)}"` });
    expect((await refusal(url)).fix).toContain('AWS_RESPONSE_CHECKSUM_VALIDATION=when_required');
    setVariables({ AWS_RESPONSE_CHECKSUM_VALIDATION: 'when_required' });
    await expectServed(url);
  });

  test("in Triton's credential file the longest prefix wins, and the variables do not count", async () => {
    const { url, store } = await bucket(DOUBLE);
    const [right, wrong] = [secret, 'wrong'].map((secret_key) => ({ key_id: id, secret_key, region: '', profile: '' }));
    setFile('TRITON_CLOUD_CREDENTIAL_PATH', { s3: { '': wrong, [`${url}/other`]: right } });
    expect(await refusal(url)).toMatchObject({
      code: 'storage-denied',
      fix: expect.stringContaining('the entry "" under "s3"'),
    });
    setVariables(store.wrongCredentials);
    setFile('TRITON_CLOUD_CREDENTIAL_PATH', { s3: { '': wrong, [url]: right, 's3://b': wrong } });
    await expectServed(url);
    setFile('TRITON_CLOUD_CREDENTIAL_PATH', { gs: {} });
    expect((await refusal(url)).message).toContain(`has no credentials for ${url}`);
    setFile('TRITON_CLOUD_CREDENTIAL_PATH', '{"s3": {"": {"secret_key": hunter2}}}');
    const { message, log } = await refusal(url);
    expect(message).toContain('is not a JSON object');
    expect(log).not.toContain('hunter2');
  });
});

describe('Google', () => {
  const bucket = useStore('gs');

  test("the key may come from Triton's credential file, or from gcloud's folder", async () => {
    const { url, store } = await bucket(DOUBLE);
    const key = store.credentials.GOOGLE_APPLICATION_CREDENTIALS;
    setVariables({
      ...without(store.credentials),
      CLOUDSDK_CONFIG: folder({ 'application_default_credentials.json': readFileSync(key) }),
    });
    await expectServed(url);
    setVariables(store.wrongCredentials);
    setFile('TRITON_CLOUD_CREDENTIAL_PATH', { gs: { '': key } });
    await expectServed(url);
  });

  test('a key that cannot be used is named, and not shown', async () => {
    const { url } = await bucket(DOUBLE);
    const key = {
      type: 'service_account',
      private_key: 'hunter2',
      private_key_id: '1',
      client_email: 'a@example.invalid',
    };
    const expectRefused = async (problem: string) => {
      const { code, message, log } = await refusal(url);
      expect([code, message]).toEqual(['storage-credentials', expect.stringContaining(problem)]);
      expect(log).not.toContain('hunter2');
    };
    setFile('GOOGLE_APPLICATION_CREDENTIALS', key);
    await expectRefused('with the key of a@example.invalid');
    setFile('GOOGLE_APPLICATION_CREDENTIALS', { ...key, type: 'external_account' });
    await expectRefused("of type 'external_account'");
    setVariables({ GOOGLE_APPLICATION_CREDENTIALS: JSON.stringify(key) });
    await expectRefused('GOOGLE_APPLICATION_CREDENTIALS holds no path');
  });
});

describe('Azure', () => {
  const bucket = useStore('as');

  test("the key may come from a connection string, or from Triton's credential file", async () => {
    const { url, store } = await bucket(DOUBLE);
    const key = store.credentials.AZURE_STORAGE_KEY;
    setVariables({
      ...without(store.credentials),
      AZURE_STORAGE_CONNECTION_STRING: `AccountName=${ACCOUNT};AccountKey=${key};`,
    });
    await expectServed(url.replace(ACCOUNT, `${ACCOUNT}.blob.core.windows.net`));
    setVariables(store.wrongCredentials);
    setFile('TRITON_CLOUD_CREDENTIAL_PATH', { as: { [url]: { account_str: ACCOUNT, account_key: key } } });
    await expectServed(url);
  });

  test('a SAS token works, and its signature is in no message', async () => {
    const { url, store, proxy } = await bucket(DOUBLE);
    setVariables({ ...without(store.credentials), AZURE_STORAGE_SAS_TOKEN: `?${sasToken()}` });
    await expectServed(url);
    setVariables({ AZURE_STORAGE_SAS_TOKEN: sasToken(Buffer.from('wrong')) });
    const denied = await refusal(url);
    proxy.goDown();
    const unreachable = await refusal(url);
    expect([denied.code, unreachable.code]).toEqual(['storage-denied', 'storage-unavailable']);
    expect(denied.log + unreachable.log).not.toContain('sig=');
  });
});
