/** The sources of AWS credentials that need a service or a program. Each is a stand-in on loopback, with MinIO's keys. */

import { createHash } from 'node:crypto';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { connect, type Server } from 'node:net';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { findAccess } from '../../ts/repository/storage/credentials/index.js';
import { parseUrl } from '../../ts/repository/storage/url.js';
import { scale } from '../support/onnx.js';
import { folder, model } from '../support/repository.js';
import { setFile, setVariables, useStore, without } from '../support/stores/index.js';
import { S3_KEYS } from '../support/stores/s3.js';
import { listen } from '../support/stores/store.js';
import { open, refusal, selfSigned } from './support.js';

const HOUR_MS = 3_600_000;
const ROLE = 'arn:aws:iam::123456789012:role/reader';
const KEYS = `aws_access_key_id = ${S3_KEYS.accessKeyId}\naws_secret_access_key = ${S3_KEYS.secretAccessKey}\n`;

const bucket = useStore('s3');

async function portOf(server: Server): Promise<number> {
  onTestFinished(() => void server.close());
  return listen(server);
}

/** A bucket with no credentials set, and a stand-in for the services that issue temporary keys. */
async function start(options?: { isPublic: boolean }) {
  const { url, store, proxy } = await bucket(model('m', scale(2)), options);
  setVariables({ ...without(store.credentials), HOME: folder() });
  const asked: { url: string; headers: IncomingMessage['headers']; form: Record<string, string> }[] = [];
  const tokens: string[] = [];
  const issue = async () => {
    const headers = { 'content-type': 'application/x-www-form-urlencoded' };
    // MinIO keeps the real time, whatever a test sets here.
    const datetime = new Date(vi.getRealSystemTime()).toISOString().replaceAll(/[:-]|\.\d+/g, '');
    const request = {
      method: 'POST',
      body: 'Action=AssumeRole&Version=2011-06-15',
      headers,
      aws: { service: 'sts', datetime },
    };
    const xml = await (await store.send('/', request)).text();
    const [id, secret, token] = ['AccessKeyId', 'SecretAccessKey', 'SessionToken'].map(
      (tag) => xml.split(new RegExp(`</?${tag}>`))[1],
    );
    tokens.push(token);
    return { xml, id, secret, token, expiry: new Date(Date.now() + HOUR_MS) };
  };
  const answer = async (request: IncomingMessage, response: ServerResponse) => {
    const form = Object.fromEntries(new URLSearchParams(await text(request)));
    asked.push({ url: request.url, headers: request.headers, form });
    response.setHeader('Connection', 'close');
    if (request.url === '/latest/api/token') return response.end('session');
    if (request.url.endsWith('/security-credentials/')) return response.end('reader');
    const { xml, id, secret, token, expiry } = await issue();
    if (form.Action) return response.end(xml.replaceAll(/AssumeRole(?=Res)/g, form.Action));
    const sso = { accessKeyId: id, secretAccessKey: secret, sessionToken: token, expiration: expiry.getTime() };
    const agent = { AccessKeyId: id, SecretAccessKey: secret, Token: token, Expiration: expiry };
    return response.end(JSON.stringify(request.url.startsWith('/federation') ? { roleCredentials: sso } : agent));
  };
  const issuer = `http://127.0.0.1:${await portOf(createServer(answer))}`;
  setVariables({ AWS_ENDPOINT_URL_STS: issuer, AWS_ENDPOINT_URL_SSO: issuer });
  const tokenInUse = () => proxy.seen.at(-1).request['x-amz-security-token'];
  const expectServedWith = async (source: string) => {
    const { factor, log } = await open(url);
    expect([await factor('m'), log()]).toEqual([2, expect.stringContaining(`reading ${url} with ${source}\n`)]);
    expect(tokenInUse()).toBe(tokens.at(-1));
  };
  return { url, proxy, issuer, answer, asked, tokens, tokenInUse, expectServedWith };
}

test('credential_process gives the keys of the profile that AWS_DEFAULT_PROFILE names', async () => {
  const { expectServedWith } = await start();
  const keys = { Version: 1, AccessKeyId: S3_KEYS.accessKeyId, SecretAccessKey: S3_KEYS.secretAccessKey };
  setFile('AWS_CONFIG_FILE', `[profile vault]\ncredential_process = echo '${JSON.stringify(keys)}'\n`);
  setVariables({ AWS_DEFAULT_PROFILE: 'vault' });
  await expectServedWith("AWS profile 'vault'");
});

test('a profile that fails is an error with its cause, and no other identity stands in', async () => {
  const { url, issuer, asked } = await start({ isPublic: true });
  setFile('AWS_CONFIG_FILE', '[default]\ncredential_process = expr 1 / 0\n');
  setVariables({ AWS_CONTAINER_CREDENTIALS_FULL_URI: issuer, LC_ALL: 'C' });
  expect(await refusal(url)).toMatchObject({
    code: 'storage-credentials',
    message: expect.stringMatching(/from AWS profile 'default': .*division by zero/),
  });
  expect(asked).toEqual([]);
});

test("source_profile's keys assume the role", async () => {
  const { asked, expectServedWith } = await start();
  setFile('AWS_CONFIG_FILE', `[profile ml]\nrole_arn = ${ROLE}\nsource_profile = me\nregion = eu-west-3\n`);
  setFile('AWS_SHARED_CREDENTIALS_FILE', `[me]\n${KEYS}`);
  setVariables({ AWS_PROFILE: 'ml' });
  await expectServedWith("AWS profile 'ml'");
  expect(asked).toMatchObject([{ form: { Action: 'AssumeRole', RoleArn: ROLE } }]);
  expect(asked[0].headers.authorization).toMatch(/Credential=nereid-test\/\d+\/eu-west-3\/sts\//);
});

test('an SSO profile uses the token of `aws sso login`, and asks for that login without one', async () => {
  const { url, asked, expectServedWith } = await start();
  const profile = '[default]\nsso_session = work\nsso_account_id = 123456789012\nsso_role_name = reader\n';
  const session = '[sso-session work]\nsso_region = eu-west-1\nsso_start_url = https://sso.invalid/start\n';
  setFile('AWS_CONFIG_FILE', profile + session);
  expect((await refusal(url)).message).toContain('aws sso login');
  const file = `.aws/sso/cache/${createHash('sha1').update('work').digest('hex')}.json`;
  const login = { accessToken: 'logged-in', expiresAt: new Date(Date.now() + HOUR_MS) };
  setVariables({ HOME: folder({ [file]: JSON.stringify(login) }) });
  await expectServedWith("AWS profile 'default'");
  expect(asked).toMatchObject([
    { url: expect.stringContaining('role_name=reader'), headers: { 'x-amz-sso_bearer_token': 'logged-in' } },
  ]);
});

test('a web identity comes before the default profile, and reaches STS by HTTPS_PROXY and AWS_CA_BUNDLE', async () => {
  const { url, answer, asked, expectServedWith } = await start();
  const { key, cert, certFile } = await selfSigned();
  const port = await portOf(createTlsServer({ key, cert }, answer));
  const proxy = createServer().on('connect', (_, client) => {
    const sts = connect(port, '127.0.0.1');
    for (const socket of [client, sts]) socket.on('error', () => {});
    client.write('HTTP/1.1 200 OK\r\n\r\n');
    client.pipe(sts).pipe(client);
  });
  const proxyPort = await portOf(proxy);
  setFile('AWS_SHARED_CREDENTIALS_FILE', `[default]\n${KEYS}`);
  setFile('AWS_WEB_IDENTITY_TOKEN_FILE', 'pod');
  // The proxy's own port has no TLS, so only the tunnel leads to STS.
  const address = `127.0.0.1:${proxyPort}`;
  setVariables({ AWS_ROLE_ARN: ROLE, AWS_ENDPOINT_URL_STS: `https://${address}`, HTTPS_PROXY: `http://${address}` });
  expect((await refusal(url)).message).toMatch(/self.signed certificate/);
  setVariables({ AWS_CA_BUNDLE: certFile });
  await expectServedWith(`the role ${ROLE}`);
  expect(asked).toMatchObject([{ form: { RoleArn: ROLE, WebIdentityToken: 'pod' } }]);
});

test("an instance's role is used, and without one a public bucket is read anonymously", async () => {
  const { url, issuer, expectServedWith } = await start({ isPublic: true });
  setVariables({ AWS_EC2_METADATA_SERVICE_ENDPOINT: issuer, AWS_EC2_METADATA_DISABLED: undefined });
  await expectServedWith("the instance's role");
  const silent = createServer(() => {});
  setVariables({ AWS_EC2_METADATA_SERVICE_ENDPOINT: `http://127.0.0.1:${await portOf(silent)}` });
  expect((await open(url)).log()).toContain('with no credentials, as no metadata service gave any');
});

test("a pod's keys are kept, renewed before they expire, and replaced if they expire during a call", async () => {
  const { url, proxy, issuer, asked, tokens, tokenInUse } = await start();
  setFile('AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE', 'pod');
  setVariables({ AWS_CONTAINER_CREDENTIALS_FULL_URI: issuer });
  const { server } = await open(url);
  await server.index();
  expect(asked).toMatchObject([{ headers: { authorization: 'pod' } }]);

  onTestFinished(() => void vi.useRealTimers());
  vi.setSystemTime(Date.now() + 0.9 * HOUR_MS);
  await server.index();
  expect([tokens.length, tokenInUse()]).toEqual([2, tokens[1]]);

  proxy.onResponse = (exchange) => {
    if (exchange.request['x-amz-security-token'] !== tokens[1]) return;
    vi.setSystemTime(Date.now() + HOUR_MS);
    Object.assign(exchange, { status: 400, body: Buffer.from('<Code>ExpiredToken</Code>') });
  };
  await server.index();
  expect([tokens.length, tokenInUse()]).toEqual([3, tokens[2]]);
});

test("the endpoint may come from a profile's services, a variable, or the region's partition", async () => {
  await start();
  // Nothing is sent, since a wrong choice would be AWS's own address.
  const endpoint = async (region?: string) => (await findAccess(parseUrl('s3://b'), process.env, region)).endpoint;
  const profile = '[default]\nendpoint_url = http://127.0.0.1:1\nservices = own\nregion = cn-north-1\n';
  setFile('AWS_CONFIG_FILE', `${profile}[services own]\ns3 =\n  endpoint_url = http://127.0.0.1:2\n`);
  expect(await endpoint()).toBe(process.env.AWS_ENDPOINT_URL);
  setVariables({ AWS_ENDPOINT_URL: undefined });
  expect(await endpoint()).toBe('http://127.0.0.1:2');
  setFile('AWS_CONFIG_FILE', profile);
  await expect(endpoint()).rejects.toThrow('`services = own`, and there is no such section');
  setVariables({ AWS_IGNORE_CONFIGURED_ENDPOINT_URLS: 'true' });
  expect(await endpoint()).toBe('https://s3.cn-north-1.amazonaws.com.cn');
  expect(await endpoint('cn-northwest-1')).toBe('https://s3.cn-northwest-1.amazonaws.com.cn');
  expect(await endpoint('eu-west-3')).toBeUndefined();
});
