import { once } from 'node:events';
import { readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';
import { createClient } from 'nereid-server/client';
import { describe, expect, onTestFinished, test } from 'vitest';
import { pending } from '../../support/metrics.js';
import { scale } from '../../support/onnx.js';
import { listenWith } from '../../support/peers.js';
import { launch, NEREID, ROOT, succeed } from '../../support/process.js';
import { batchesOf, echo, folder, model, row, serve } from '../../support/repository.js';

const FILES = { ...model('triple', scale(3)), ...echo('held', { config: batchesOf(4) }) };

function connect(url: string, options = {}) {
  const client = createClient(url, options);
  onTestFinished(() => client.close());
  return client;
}

describe.each(['http', 'ws'])('over %s', (scheme) => {
  async function start(options = {}, listen = {}) {
    const served = await serve(FILES, options, listen);
    return { ...served, client: connect(served.url.replace('http', scheme)) };
  }

  test("answers are the library's, also for plain arrays and as a stream", async () => {
    const { server, client } = await start();
    const request = { id: 'mine', inputs: { x: { data: [1, 2], shape: [1, 2] } } };
    const expected = await server.infer('triple', request);
    expect(await client.infer('triple', request)).toEqual(expected);
    const streamed = [];
    for await (const response of client.stream('triple', request)) streamed.push(response);
    expect(streamed).toEqual([expected]);
    expect(await client.metadata('triple')).toEqual(await server.metadata('triple'));
  });

  test('many calls at once each get their own answer', async () => {
    const { client } = await start();
    const values = [...Array(500).keys()];
    const responses = await Promise.all(values.map((x) => client.infer('triple', { ...row(x, 0), id: 'same' })));
    expect(responses.map(({ outputs }) => outputs.y.data[0])).toEqual(values.map((x) => 3 * x));
  });

  test('a signal, or leaving a stream, takes the request out of the queue', async () => {
    const { client, metricsUrl } = await start();
    const abort = new AbortController();
    const [call, stream] = [client.infer('held', row(1), { signal: abort.signal }), client.stream('held', row(1))];
    await expect.poll(pending(metricsUrl)).toBe(2);
    abort.abort('why');
    await expect(call).rejects.toMatchObject({ name: 'AbortError', code: 'CANCELLED', cause: 'why' });
    await stream.return();
    await expect.poll(pending(metricsUrl)).toBe(0);
  });

  test('it outlives a restart of the server', async () => {
    const { server, url, client } = await start();
    await client.infer('triple', row(1, 2));
    await server.close();
    expect(await client.isReady()).toBe(false);
    await expect(client.infer('triple', row(1, 2))).rejects.toMatchObject({ code: 'UNAVAILABLE' });
    await serve(FILES, {}, { httpPort: Number(new URL(url).port) });
    expect([...(await client.infer('triple', row(1, 2))).outputs.y.data]).toEqual([3, 6]);
  });

  test("a refusal keeps the server's words and status", async () => {
    const { client } = await start({ httpRestrictedApi: [{ apis: ['inference'], header: 'key', value: 'open' }] });
    await expect(client.infer('triple', row(1, 2))).rejects.toMatchObject({
      status: 403,
      message: expect.stringContaining("expecting header 'key'"),
    });
  });

  test('it loads no addon, and does not keep a process alive', async () => {
    const url = (await start()).url.replace('http', scheme);
    const body = `import { createClient } from 'nereid-server/client';
      const { outputs } = await createClient('${url}').infer('triple', { inputs: { x: { data: [1, 2], shape: [1, 2] } } });
      console.log(outputs.y.data.join());`;
    expect(await succeed([process.execPath, '--no-addons', '--input-type=module', '-e', body])).toBe('3,6\n');
  });
});

test('it controls models', async () => {
  const client = connect((await serve(FILES, { modelControlMode: 'explicit' })).url);
  await client.load('triple');
  await client.load('a b', {
    config: { ...(await client.config('triple')), name: 'a b' },
    files: { '1/model.onnx': scale(5) },
  });
  await client.unload('triple');
  expect(await client.index({ ready: true })).toEqual([{ name: 'a b', version: '1', state: 'READY' }]);
  expect([await client.isReady('a b'), await client.isReady('triple')]).toEqual([true, false]);
  expect([...(await client.infer('a b', row(1, 2))).outputs.y.data]).toEqual([5, 10]);
  expect(await client.statistics('a b')).toMatchObject([{ inference_count: 1 }]);
});

const refuse = (status: number, error: string) => (_, response) =>
  response.writeHead(status).end(JSON.stringify({ error }));
const hangUp = (request) => request.socket.destroy();
const [infer, load] = [(client) => client.infer('m', row(1)), (client) => client.load('m')];

test.each([
  ['an inference that met a full queue', 3, infer, refuse(503, 'Exceeds maximum queue size')],
  ['an inference that met any other 503', 1, infer, refuse(503, 'upstream timed out')],
  ['an inference that failed', 1, infer, refuse(500, 'the model failed')],
  ['an inference that lost its connection', 1, infer, hangUp],
  ['a load that lost its connection', 1, load, hangUp],
  ['a read that lost its connection', 3, (client) => client.metadata('m'), hangUp],
])('%s is sent %i times', async (_, times, send, answer) => {
  let count = 0;
  const url = await listenWith(async (request, response) => {
    await once(request.resume(), 'end');
    count++;
    answer(request, response);
  });
  await expect(send(connect(url))).rejects.toMatchObject({ name: 'NereidError' });
  expect(count).toBe(times);
});

test('it bundles for browsers, with nothing of Node', async () => {
  const stdin = { contents: "export * from 'nereid-server/client'", resolveDir: ROOT };
  const { metafile } = await build({ stdin, bundle: true, platform: 'browser', write: false, metafile: true });
  const inputs = Object.keys(metafile.inputs);
  expect(inputs).toContain('dist/ts/client/web.js');
  expect(inputs.filter((path) => /undici|\/ws\/|native/.test(path))).toEqual([]);
});

test('`nereid types` makes a wrong name or array fail to compile', async () => {
  const x = '{ data: new Float32Array(2), shape: [1, 2] }';
  const lines = [
    "import { createClient } from 'nereid-server/client'; import type { Models } from './models.js';",
    "const client = createClient<Models>('');",
    `const y: Float32Array = (await client.infer('triple', { inputs: { x: ${x} } })).outputs.y.data;`,
    `client.infer('tripel', { inputs: { x: ${x} } });`,
    `client.infer('triple', { inputs: { z: ${x} } });`,
    `client.infer('triple', { inputs: { x: ${x.replace('Float32', 'Int32')} } });`,
    `client.infer('triple', { inputs: { x: ${x} }, outputs: ['z'] });`,
    `(await client.infer('triple', { inputs: { x: ${x} } })).outputs.z;`,
    "client.infer('triple', { inputs: { x: 'a' } });",
    "client.embed('tripel', 'a');",
    "createClient('').infer('m', { inputs: { text: ['a'], image: new Uint8Array() } });",
    "const best: number = (await client.rerank('triple', 'a', ['b'], { topN: 1 })).results[0].score;",
  ];
  const cwd = folder({ 'main.mts': lines.join('\n'), 'package.json': '{"type": "module"}', 'node_modules/': '' });
  symlinkSync(ROOT, join(cwd, 'node_modules/nereid-server'));
  const { root, url } = await serve(FILES);
  await succeed([...NEREID, 'types', `--model-repository=${root}`, '--output=models.ts'], { cwd });
  const tsc = [join(ROOT, 'node_modules/.bin/tsc'), '--strict', '--noEmit', '--module', 'nodenext', 'main.mts'];
  const { output } = await launch(tsc, { cwd }).ended;
  expect([...output.matchAll(/^(\S+)\((\d+),/gm)].map(([, file, line]) => `${file}:${line}`)).toEqual(
    [4, 5, 6, 7, 8, 9, 10].map((line) => `main.mts:${line}`),
  );
  expect(await succeed([...NEREID, 'types', `--url=${url}`])).toBe(readFileSync(join(cwd, 'models.ts'), 'utf8'));
});
