/** Models in a bucket under each control mode, and the cache. None of it depends on the store. */

import { randomBytes } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { withFileLimit } from '../support/disk.js';
import { scale } from '../support/onnx.js';
import { LOOPBACK, launch, NEREID, script, startCommand, succeed } from '../support/process.js';
import { ensemble, folder, model, rowJson } from '../support/repository.js';
import { setVariables, useStore } from '../support/stores/index.js';
import type { Exchange } from '../support/stores/proxy.js';
import { ISOLATED, workersOf } from '../support/workers.js';
import { cachedFiles, copies, open, PATIENTLY, refusal } from './support.js';

const bucket = useStore('s3');
const [DOUBLE, TRIPLE] = [model('double', scale(2)), model('triple', scale(3))];

/** Holds back the downloads of one model, until `resume`. */
function stall(proxy: { onResponse(exchange: Exchange): unknown }, name: string) {
  let resume: () => void;
  const resumed = new Promise<void>((resolve) => {
    resume = resolve;
  });
  const reached = new Promise<void>((resolve) => {
    proxy.onResponse = ({ path }) => {
      if (!path.includes(`/${name}/`)) return undefined;
      resolve();
      return resumed;
    };
  });
  return { reached, resume };
}

test('a load lists only its own model, and sees one that is added or removed', async () => {
  const { url, proxy, upload, remove } = await bucket({ ...DOUBLE, ...TRIPLE });
  const { server, factor } = await open(url, { modelControlMode: 'lazy' });
  await upload(model('five', scale(5)));
  proxy.seen.length = 0;
  expect([await factor('double'), await factor('five')]).toEqual([2, 5]);
  await expect(server.load('tripel')).rejects.toThrow("did you mean 'triple'?");
  expect(proxy.seen.filter(({ body }) => body.includes('models/triple'))).toEqual([]);
  await remove('triple/1/model.onnx');
  await expect(server.load('triple')).rejects.toThrow(/'triple' is not found in the repository$/);
});

test('explicit mode downloads only what is asked for, with the models of an ensemble', async () => {
  const steps = ensemble(
    'both',
    ['x FP32 2'],
    ['y FP32 2'],
    [
      ['double', { x: 'x' }, { y: 'z' }],
      ['triple', { x: 'z' }, { y: 'y' }],
    ],
    'max_batch_size: 1',
  );
  const { url, proxy, cache } = await bucket({ ...DOUBLE, ...TRIPLE, ...model('unused', scale(4)), ...steps });
  const { server, factor } = await open(url, { modelControlMode: 'explicit' });
  expect((await server.index()).map(({ name }) => name)).toEqual(['both', 'double', 'triple', 'unused']);
  expect(proxy.takeDownloads()).toEqual([]);
  await server.load('both');
  expect(await factor('both')).toBe(6);
  expect(
    proxy
      .takeDownloads()
      .map((path) => path.split('models/')[1])
      .sort(),
  ).toEqual(['both/config.pbtxt', 'double/1/model.onnx', 'triple/1/model.onnx']);
  await server.unload('both', { dependents: true });
  expect(copies(cache)).toEqual([]);
});

test('in lazy mode a download shows its progress, and holds up no other model', async () => {
  const { url, proxy } = await bucket({ ...DOUBLE, ...TRIPLE, 'double/notes.txt': randomBytes(1e6) });
  const { server, factor, log } = await open(url, { modelControlMode: 'lazy' });
  const { reached, resume } = stall(proxy, 'double/1');
  const waiting = factor('double');
  await reached;
  expect(await factor('triple')).toBe(3);
  expect(await server.index()).toContainEqual({ name: 'double', state: 'LOADING' });
  await expect.poll(log, PATIENTLY).toContain(`downloading ${url}/double: 1.0 MB of 1.0 MB, 99%`);
  resume();
  expect(await waiting).toBe(2);
});

test('polling tries a failed download again, while the old version serves', async () => {
  const { url, proxy, upload } = await bucket(DOUBLE);
  const { factor, log } = await open(url, { modelControlMode: 'poll', repositoryPollSecs: 0.1 });
  proxy.onResponse = (exchange) => exchange.isListing || Object.assign(exchange, { status: 403 });
  await upload(model('double', scale(5)));
  await expect.poll(log, PATIENTLY).toContain('what was loaded before goes on serving');
  expect(await factor('double')).toBe(2);
  proxy.onResponse = () => {};
  await expect.poll(() => factor('double'), PATIENTLY).toBe(5);
});

test('a store that is busy is asked again', async () => {
  const { url, proxy } = await bucket(DOUBLE);
  proxy.onResponse = (exchange) => proxy.seen.length % 2 === 1 && Object.assign(exchange, { status: 503 });
  expect(await (await open(url)).factor('double')).toBe(2);
});

test("two servers share a cache, and neither changes the other's files", async () => {
  const { url, proxy, upload, cache } = await bucket(DOUBLE);
  const { reached, resume } = stall(proxy, 'double');
  const starting = open(url);
  await reached;
  const other = launch([
    ...NEREID,
    `--model-repository=${url}`,
    '--allow-grpc=false',
    '--allow-metrics=false',
    '--http-address=127.0.0.1',
    '--http-port=0',
  ]);
  await other.printed(/waiting for another download/);
  resume();
  const [{ server, factor }] = await Promise.all([starting, other.printed(/Started HTTPService/)]);
  expect(proxy.takeDownloads()).toHaveLength(1);

  await upload(model('double', scale(5)));
  await server.load('double');
  expect(await factor('double')).toBe(5);
  const contents = () =>
    copies(cache)
      .map((copy) => readFileSync(join(copy, '1/model.onnx'), 'hex'))
      .sort();
  const [before, after] = [scale(2), scale(5)].map((bytes) => Buffer.from(bytes).toString('hex'));
  expect(contents()).toEqual([before, after].sort());

  other.child.kill('SIGKILL');
  await other.ended;
  await open(url, { modelControlMode: 'explicit' });
  expect(contents()).toEqual([after]);
});

test('a cached file that was written to is downloaded again', async () => {
  const { url, cache } = await bucket(DOUBLE);
  await (await open(url)).server.close();
  writeFileSync(cachedFiles(cache)[0], scale(7));
  expect(await (await open(url)).factor('double')).toBe(2);
});

test('the objects of another repository go after a month without use', async () => {
  const { url, cache } = await bucket({ 'a/m/1/model.onnx': scale(2), 'b/m/1/model.onnx': scale(3) });
  const visit = async (name: string) => {
    await (await open(`${url}/${name}`)).server.close();
    return cachedFiles(cache).length;
  };
  expect([await visit('a'), await visit('b')]).toEqual([1, 2]);
  const [objects, then] = [join(cache, 'v1/storage/objects'), new Date(Date.now() - 31 * 86_400_000)];
  for (const name of readdirSync(objects)) utimesSync(join(objects, name), then, then);
  expect(await visit('b')).toBe(1);
});

test("Triton's mount directory takes the cache, and one that cannot be written is named", async () => {
  const { url, cache } = await bucket(DOUBLE);
  const mount = folder({ file: '' });
  setVariables({ TRITON_AWS_MOUNT_DIRECTORY: mount });
  await open(url);
  expect([copies(join(mount, 'nereid')).length, existsSync(join(cache, 'v1/storage'))]).toEqual([1, false]);
  setVariables({ TRITON_AWS_MOUNT_DIRECTORY: join(mount, 'file') });
  expect(await refusal(url)).toMatchObject({
    code: 'storage-cache',
    message: expect.stringContaining(join(mount, 'file')),
  });
});

test('a download that meets a full disk or a kill leaves nothing in the way of the next', async () => {
  const weights = randomBytes(1 << 16);
  const { url, cache, proxy } = await bucket({ ...DOUBLE, 'double/1/weights': weights });
  const command = [...NEREID, `--model-repository=${url}`, ...LOOPBACK];
  const unfinished = () => cachedFiles(cache).filter((file) => file.endsWith('.part'));
  expect((await launch(withFileLimit(command)).ended).output).toMatch(/File too large.*NEREID_CACHE_DIR.*room/s);
  expect(unfinished()).toEqual([]);

  const { reached, resume } = stall(proxy, 'double');
  const { child, ended } = launch(command);
  await reached;
  child.kill('SIGKILL');
  await ended;
  expect(unfinished()).not.toEqual([]);
  resume();
  expect(await (await open(url)).factor('double')).toBe(2);
  expect([readFileSync(join(copies(cache)[0], '1/weights')).equals(weights), unfinished()]).toEqual([true, []]);
});

test('diagnostics name the URL, and never the cache', async () => {
  const { url, cache } = await bucket({
    ...model('typo', scale(2), '\nmax_batch_sise: 4'),
    'unfit/1/other.txt': '',
    'unfit/config.pbtxt': 'backend: "onnxruntime"',
    'stray.onnx': 'x',
  });
  const { server, log } = await open(url, { exitOnError: false });
  const [typo, unfit] = server.models.map(({ diagnostics }) => diagnostics[0]);
  expect(typo).toMatchObject({ file: `${url}/typo/config.pbtxt`, line: 2 });
  expect(unfit.message).toContain(`${url}/unfit/1/model.onnx`);
  expect(log()).toContain(`move it to ${url}/stray/1/model.onnx`);
  expect(log()).not.toContain(cache);
});

test("a model's own URL serves that model, under its config's name if it has one", async () => {
  const { url } = await bucket({ ...DOUBLE, ...model('v7', scale(3), 'name: "triple"') });
  const { factor, log } = await open([`${url}/double/`, new URL(`${url}/v7`)]);
  expect([await factor('double'), await factor('triple')]).toEqual([2, 3]);
  expect(log()).toContain(`pass --model-repository=${url}`);
});

test('a bucket and a folder serve together, and a name in both is refused', async () => {
  const { url } = await bucket({ ...DOUBLE, ...model('twin', scale(1)) });
  const { server, factor } = await open([url, folder({ ...TRIPLE, ...model('twin', scale(1)) })], {
    exitOnError: false,
  });
  expect([await factor('double'), await factor('triple')]).toEqual([2, 3]);
  expect(server.models[2].diagnostics).toMatchObject([
    { code: 'duplicate-model', message: expect.stringContaining(`${url}/twin`) },
  ]);
});

test('a model that reads its files as it serves keeps them while the bucket changes', async () => {
  const code = `import { readFileSync } from 'node:fs';
    const tensor = { datatype: 'FP32', dims: [1, 2] };
    export default { inputs: { x: tensor }, outputs: { y: tensor }, execute: () => {
      const value = Number(readFileSync(new URL('value.txt', import.meta.url)));
      return { y: { data: Float32Array.of(value, value), shape: [1, 2] } };
    } };`;
  const { url, upload } = await bucket({ 'reader/1/model.mjs': code, 'reader/1/value.txt': '2' });
  const first = await open(url);
  await upload({ 'reader/1/value.txt': '3' });
  const second = await open(url);
  expect([await first.factor('reader'), await second.factor('reader')]).toEqual([2, 3]);
});

test('an isolated model restarts from its own folder in the cache, with no second copy', async () => {
  const { url, upload } = await bucket(model('m', scale(2), `instance_group { count: 1 } ${ISOLATED}`));
  const temporary = folder();
  setVariables({ TMPDIR: temporary });
  const first = await open(url);
  const [worker] = workersOf();
  await upload(model('m', scale(3)));
  expect([await (await open(url)).factor('m'), readdirSync(temporary)]).toEqual([3, []]);
  const before = workersOf();
  process.kill(worker, 'SIGKILL');
  await expect.poll(() => workersOf().filter((pid) => !before.includes(pid)), PATIENTLY).toHaveLength(1);
  expect(await first.factor('m')).toBe(2);
});

test('`nereid types` reads a bucket', async () => {
  const { url } = await bucket(DOUBLE);
  expect(await succeed([...NEREID, 'types', `--model-repository=${url}`])).toMatch(
    /double: \{\s+inputs: \{\s+x: 'FP32'/,
  );
});

test('SIGTERM ends a download that a request waits for, and no drain runs out', async () => {
  const { url, proxy } = await bucket({ ...DOUBLE, ...TRIPLE });
  const flags = [
    `--model-repository=${url}`,
    '--model-control-mode=explicit',
    '--load-model=triple',
    '--exit-timeout-secs=9999',
  ];
  const { call, post, child, ended } = await startCommand([...NEREID, ...flags]);
  expect((await (await post('triple', rowJson(1, 2))).json()).outputs[0].data).toEqual([3, 6]);
  const { reached } = stall(proxy, 'double');
  const loading = call('/v2/repository/models/double/load', {});
  await reached;
  child.kill('SIGTERM');
  expect((await loading).body.error).toBe('the server is closed');
  expect((await ended).code).toBe(0);
});

test('a process ends by itself once it has closed a server that was downloading', async () => {
  const { url, proxy } = await bucket(DOUBLE);
  const { reached } = stall(proxy, 'double');
  const { child, ended } = launch(
    script(`const server = await createServer({ modelRepository: '${url}', modelControlMode: 'explicit' });
      process.once('SIGUSR2', () => server.close({ timeoutMs: 1e9 }));
      await server.load('double').catch(({ message }) => console.log(message));`),
  );
  await reached;
  child.kill('SIGUSR2');
  expect(await ended).toMatchObject({ code: 0, output: 'the server is closed\n' });
});
