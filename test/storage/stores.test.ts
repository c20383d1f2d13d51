/** What every store must do. */

import { createHash, randomBytes } from 'node:crypto';
import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { scale } from '../support/onnx.js';
import { echo, model, row } from '../support/repository.js';
import { readFolder, setVariables, useStore, without } from '../support/stores/index.js';
import { cachedFiles, copies, open, PATIENTLY, refusal } from './support.js';

const DOUBLE = model('m', scale(2));
const WEIGHTS = 'm/1/weights.bin';
const sha256 = (bytes: Buffer) => createHash('sha256').update(bytes).digest('hex');

describe.each([
  { scheme: 's3', denial: 'SignatureDoesNotMatch', absence: 'NoSuchBucket', checksum: 'MD5' },
  { scheme: 'gs', denial: 'AuthenticationRequired', absence: 'NoSuchBucket', checksum: 'CRC32C' },
  { scheme: 'as', denial: 'AuthorizationFailure', absence: 'ContainerNotFound', checksum: 'MD5' },
] as const)('$scheme', ({ scheme, denial, absence, checksum }) => {
  const bucket = useStore(scheme);

  test('a model of more than 1,000 objects arrives whole', async () => {
    const extras = Object.fromEntries(
      Array.from({ length: 1050 }, (_, n) => [`1/extra/${n}.txt`, Buffer.from(`${n}`)]),
    );
    const files = { ...extras, '1/model.onnx': Buffer.from(scale(2)) };
    const { url, cache } = await bucket(
      Object.fromEntries(Object.entries(files).map(([path, bytes]) => [`m/${path}`, bytes])),
    );
    expect(await (await open(url)).factor('m')).toBe(2);
    expect(readFolder(copies(cache)[0])).toEqual(files);
  });

  test('a download that is cut in the middle goes on from there', async () => {
    const weights = randomBytes(17 << 20);
    const { url, cache, proxy } = await bucket({ ...DOUBLE, [WEIGHTS]: weights });
    proxy.onResponse = (exchange) => {
      if (exchange.body.length > 2 << 20) exchange.cutAt = 2 << 20;
    };
    expect(await (await open(url)).factor('m')).toBe(2);
    expect(sha256(readFileSync(join(copies(cache)[0], '1/weights.bin')))).toBe(sha256(weights));
    const starts = proxy.seen.flatMap(({ path, request }) =>
      path.endsWith(WEIGHTS) ? [Number(/\d+/.exec(request.range)) / 2 ** 20] : [],
    );
    expect(starts.sort((a, b) => a - b)).toEqual([0, 2, 4, 6, 8, 10, 12, 14, 16]);
  });

  test('a download that never gets further names its object, and leaves nothing that passes for it', async () => {
    const weights = randomBytes(100_000);
    const { url, cache, proxy } = await bucket({ ...DOUBLE, [WEIGHTS]: weights });
    proxy.onResponse = (exchange) => {
      if (exchange.path.endsWith(WEIGHTS)) exchange.cutAt = exchange.request.range ? 0 : 50_000;
    };
    expect(await refusal(url)).toMatchObject({
      code: 'storage-unavailable',
      message: expect.stringContaining(`cannot download ${url}/${WEIGHTS}: end of file before message length reached`),
    });
    proxy.onResponse = () => {};
    await open(url);
    expect(sha256(readFileSync(join(copies(cache)[0], '1/weights.bin')))).toBe(sha256(weights));
    expect(cachedFiles(cache)).toHaveLength(2);
  });

  test('a byte that changes on the way is noticed, and its object gets one more try', async () => {
    const { url, proxy } = await bucket({ ...DOUBLE, [WEIGHTS]: randomBytes(1000) });
    proxy.onResponse = ({ path, body }) => {
      if (path.endsWith(WEIGHTS)) body[500] ^= 1;
    };
    const message = `cannot download ${url}/${WEIGHTS}: what arrived does not have the ${checksum} that the store gives`;
    expect(await refusal(url)).toMatchObject({ code: 'storage-corrupt', message });
    expect(proxy.takeDownloads().filter((path) => path.endsWith(WEIGHTS))).toHaveLength(2);
  });

  test('an object that is replaced after it was listed is listed again', async () => {
    const { url, proxy, upload } = await bucket(DOUBLE);
    const statuses: number[] = [];
    // Every listing is out of date by the time it arrives, until a download has been refused.
    let factor = 2;
    proxy.onResponse = ({ isListing, status }) => {
      if (!isListing) statuses.push(status);
      return statuses.length === 0 && upload(model('m', scale(++factor)));
    };
    expect(await (await open(url)).factor('m')).toBe(factor);
    expect(statuses).toEqual([412, 200]);
  });

  test('wrong credentials are named, and not shown', async () => {
    const { url, store } = await bucket(DOUBLE);
    setVariables(store.wrongCredentials);
    const { code, message, fix, log } = await refusal(url);
    expect(code).toBe('storage-denied');
    expect(message).toMatch(new RegExp(`^cannot list ${url} with .+ answered 40[13] \\w+: ${denial}`));
    expect(fix).toContain(Object.keys(store.credentials).at(-1));
    for (const secret of ['wrong-s3-secret', btoa('wrong-azure-secret'), 'PRIVATE KEY', 'eyJ'])
      expect(log).not.toContain(secret);
  });

  test('a missing bucket, and a path with nothing under it, are told apart', async () => {
    const { url, store } = await bucket(DOUBLE);
    expect(await refusal(`${store.url('absent')}/models`)).toMatchObject({
      code: 'storage-missing',
      message: expect.stringMatching(new RegExp(`there is no (bucket|container) 'absent' .+ ${absence}`)),
    });
    expect(await refusal(`${url}x`)).toMatchObject({
      code: 'storage-missing',
      message: `the bucket has nothing under ${url}x/`,
    });
  });

  test('a public bucket needs no credentials, and a private one asks for them', async () => {
    const closed = await bucket(DOUBLE);
    const { url, store, proxy } = await bucket(DOUBLE, { isPublic: true });
    setVariables(without(store.credentials));
    const { factor, log } = await open(url);
    expect(await factor('m')).toBe(2);
    expect(log()).toContain(`reading ${url} with no credentials\n`);
    expect(proxy.seen.filter(({ request }) => request.authorization)).toEqual([]);
    expect(await refusal(closed.url)).toMatchObject({
      code: 'storage-denied',
      message: expect.stringContaining('with no credentials'),
    });
  });

  test("odd names, empty files and folders' markers are copied as they are", async () => {
    const odd = 'e/1/a b+c%20#é?.txt';
    const { url, cache } = await bucket({
      ...echo('e'),
      ...echo('bare'),
      'e/': '',
      [odd]: 'odd',
      'e/1/__init__.py': '',
    });
    const { server } = await open(url);
    expect([
      ...(await server.infer('bare', { inputs: { x: { data: row(7).inputs.x.data, shape: [1] } } })).outputs.y.data,
    ]).toEqual([7]);
    const copy = copies(cache).find((path) => path.endsWith('/e'));
    expect(readFileSync(join(copy, '..', odd), 'utf8')).toBe('odd');
    expect(statSync(join(copy, '1/__init__.py')).isFile()).toBe(true);
  });

  test.each(['../../../../../../escaped', '/escaped'])(
    'the key m/%s fails its own model, and is written nowhere',
    async (key) => {
      const { url, cache, proxy } = await bucket({ ...DOUBLE, 'm/STAND-IN': 'x', ...model('other', scale(3)) });
      // MinIO refuses to store such a key, and a client's URL would lose its dots.
      proxy.onResponse = (exchange) => {
        if (exchange.isListing) exchange.body = Buffer.from(String(exchange.body).replace('STAND-IN', key));
      };
      const { server, factor } = await open(url, { exitOnError: false });
      expect(await factor('other')).toBe(3);
      const message = expect.stringContaining(`the key "models/m/${key}" cannot be a file's path`);
      expect(server.models[0].diagnostics).toMatchObject([{ code: 'storage-key', message, file: `${url}/m` }]);
      expect(Object.keys(readFolder(cache)).filter((path) => path.includes('escaped'))).toEqual([]);
      expect(proxy.takeDownloads()).toEqual([expect.stringMatching(/other\/1\/model.onnx$/)]);
    },
  );

  test('a restart downloads only what has changed', async () => {
    const { url, proxy, upload, cache } = await bucket({ ...DOUBLE, [WEIGHTS]: 'weights' });
    await (await open(url)).server.close();
    expect([proxy.takeDownloads().length, copies(cache)]).toEqual([2, []]);
    await (await open(url)).server.close();
    expect(proxy.takeDownloads()).toEqual([]);
    await upload(model('m', scale(5)));
    expect(await (await open(url)).factor('m')).toBe(5);
    expect(proxy.takeDownloads()).toEqual([expect.stringMatching(/model.onnx$/)]);
  });

  test('polling follows the bucket through an outage, and keeps no old files', async () => {
    const { url, proxy, upload, remove, cache } = await bucket({
      ...DOUBLE,
      [WEIGHTS]: 'weights',
      ...model('old', scale(9)),
    });
    const { server, factor, log } = await open(url, { modelControlMode: 'poll', repositoryPollSecs: 0.1 });
    proxy.takeDownloads();
    proxy.goDown();
    await Promise.all([upload({ ...model('m', scale(3)), ...model('new', scale(4)) }), remove('old/1/model.onnx')]);
    await expect
      .poll(log, PATIENTLY)
      .toMatch(/polling failed, and the loaded models go on serving: cannot list .+ refused/);
    expect([await factor('m'), await factor('old')]).toEqual([2, 9]);

    proxy.comeBack();
    await expect.poll(() => Promise.all([factor('m'), factor('new')]), PATIENTLY).toEqual([3, 4]);
    await expect.poll(() => server.models.map(({ name }) => name), PATIENTLY).toEqual(['m', 'new']);
    await expect.poll(() => [copies(cache).length, cachedFiles(cache).length], PATIENTLY).toEqual([2, 3]);
    expect(
      proxy
        .takeDownloads()
        .map((path) => path.split('models/')[1])
        .sort(),
    ).toEqual(['m/1/model.onnx', 'new/1/model.onnx']);
  });
});

describe("Google's store", () => {
  const bucket = useStore('gs');

  test('an object that is stored with Content-Encoding: gzip is named, with the fix', async () => {
    const { url, proxy } = await bucket(DOUBLE);
    proxy.onResponse = ({ path, headers }) => {
      if (path.endsWith('model.onnx')) headers['x-goog-stored-content-encoding'] = 'gzip';
    };
    expect((await refusal(url)).log).toMatch(/model\.onnx: it is stored with Content-Encoding: gzip.*upload it again/s);
  });
});
