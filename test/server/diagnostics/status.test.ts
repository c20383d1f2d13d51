/** The routes that the console reads, and `nereid status`. test/clients/console.test.ts has the console itself. */

import { describe, expect, test } from 'vitest';
import { heldModel } from '../../support/held.js';
import { listenWith } from '../../support/peers.js';
import { launch, NEREID } from '../../support/process.js';
import { batchesOf, echo, ensemble, folder, row, rowJson, serve } from '../../support/repository.js';

const ROWS = { dims: '-1, -1' };
const BROKEN = { 'broken/1/': '', 'broken/config.pbtxt': 'backend: "identity"\nmax_batch_sise: 4\n' };
const ROUTES = ['/v2/status', '/v2/models/m/status', '/v2/requests'];
const KEYS = { inference: ['for-running-models'], control: ['for-changing-things'] };
const BROWSER = { accept: 'text/html,application/xhtml+xml,*/*;q=0.8' };

const bearer = ([key]: string[]) => ({ authorization: `Bearer ${key}` });

describe('the figures', () => {
  test('count the requests, the failures and the batches that there were', async () => {
    const { server, get, post } = await serve(echo('m', { config: batchesOf(4) }));
    await Promise.all(Array.from({ length: 12 }, () => server.infer('m', row(1))));
    for (let sent = 0; sent < 3; sent++) await post('m', { inputs: [] });
    const [{ activity }] = (await get('/v2/status')).models;
    expect(activity).toMatchObject({
      requests: 15,
      failures: 3,
      total_requests: 15,
      total_failures: 3,
      batch_size: 4,
      pending: 0,
    });
    const charted = async () => {
      const { intervals } = (await get('/v2/models/m/status')).serving.history;
      return [intervals.length, intervals.reduce((sum, { requests }) => sum + requests, 0)];
    };
    await expect.poll(charted).toEqual([150, 15]);
  });

  test("give the median and the 99th percentile of the requests' own times", async () => {
    const { post, get } = await serve(echo('m', { ...ROWS, delayMs: 20 }));
    const replies = await Promise.all(Array.from({ length: 21 }, () => post('m', rowJson(1))));
    const timeOf = ({ headers }) =>
      headers
        .get('server-timing')
        .match(/[\d.]+/g)
        .map(Number)
        .reduce((a, b) => a + b);
    const times = replies.map(timeOf).sort((a, b) => a - b);
    const { activity } = await get('/v2/models/m/status');
    expect(Math.abs(activity.p50_ms / times[10] - 1)).toBeLessThan(0.15);
    expect(Math.abs(activity.p99_ms / times[20] - 1)).toBeLessThan(0.15);
  });

  test('show what waits now', async () => {
    const { server, get } = await serve(echo('m'));
    const { open, started } = await heldModel(server, 'held');
    const calls = Array.from({ length: 4 }, () => server.infer('held', row(1)));
    await expect.poll(() => started.length).toBe(1);
    expect((await get('/v2/models/held/status')).activity.pending).toBe(3);
    open();
    await Promise.all(calls);
  });
});

describe('the bottleneck of a pipeline', () => {
  async function findBottleneck(members: object, callers: number) {
    const steps = [
      ['first', { x: 'x' }, { y: 'a' }],
      ['second', { x: 'a' }, { y: 'y' }],
      ['beside', { x: 'x' }, { y: 'z' }],
    ];
    const files = ['first', 'second', 'beside'].map((name) =>
      echo(name, { config: 'max_batch_size: 1', ...members[name] }),
    );
    const { server, get } = await serve(
      Object.assign(ensemble('e', ['x'], ['y', 'z'], steps, 'max_batch_size: 1'), ...files),
    );
    await Promise.all(Array.from({ length: callers }, () => server.infer('e', row(1))));
    return (await get('/v2/models/e/status')).serving.bottleneck;
  }

  test('is on its longest path, though a step beside that may take longer', async () => {
    const { finding } = await findBottleneck(
      { first: { delayMs: 300 }, second: { delayMs: 500 }, beside: { delayMs: 600 } },
      1,
    );
    expect(finding).toMatch(/^The bottleneck is the step 'second'\. It takes \d+ ms, \d\d% of the pipeline's time\.$/);
  });

  test.each([
    ['too many callers', { delayMs: 50 }, 8, 'nereid bench second'],
    [
      'a long delay',
      { config: 'max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 400000 }' },
      1,
      'Lower its `max_queue_delay_microseconds`',
    ],
  ])('that waits for %s gets advice on that', async (_, second, callers, advice) => {
    expect(await findBottleneck({ second }, callers)).toMatchObject({
      finding: expect.stringMatching(/'second'.* is spent in its queue/),
      advice: expect.stringContaining(advice),
    });
  });
});

describe('the recent requests', () => {
  test('are the slow and the failed ones, with no tensor data, and a flood of one model leaves the others', async () => {
    const { call, get, post } = await serve({ ...echo('m', { ...ROWS, delayMs: 15 }), ...echo('flooded') });
    await call('/v2/models/m/infer', rowJson(424242), { 'X-Request-Id': 'slow' });
    await call('/v1/embeddings', { model: 'm', input: 'a secret' }, { 'X-Request-Id': 'refused' });
    for (let sent = 0; sent < 150; sent++) await post('flooded', { inputs: [] });
    const { requests } = await get('/v2/requests');
    expect(requests.length).toBe(22);
    expect(requests.slice(-2)).toMatchObject([
      {
        id: 'refused',
        spans: [{ model: 'm', error: { code: 'INVALID_ARG', message: expect.stringContaining('no embeddings') } }],
      },
      { id: 'slow', protocol: 'http', spans: [{ model: 'm', version: '1', error: null, compute: {} }] },
    ]);
    expect(JSON.stringify(requests)).not.toMatch(/424242|secret/);
  });

  test("have an error's message only for a viewer with control, since it may quote an input", async () => {
    const { url, call } = await serve(echo('m', ROWS), { apiKeys: KEYS });
    await call('/v2/models/m/infer', rowJson('private'), bearer(KEYS.inference));
    const errorFor = async (key: string[]) =>
      (await (await fetch(`${url}/v2/requests`, { headers: bearer(key) })).json()).requests[0].spans[0].error;
    expect(await errorFor(KEYS.inference)).toEqual({ code: 'INVALID_ARG', message: null });
    expect((await errorFor(KEYS.control)).message).toContain("'x'");
  });
});

test("a page that only --allow-origin='*' lets in reads no error's message", async () => {
  const { url, post } = await serve(echo('m', ROWS), { allowOrigins: ['*'] });
  await post('m', rowJson('private'));
  const { requests } = await (
    await fetch(`${url}/v2/requests`, { headers: { origin: 'https://other.example' } })
  ).json();
  expect(requests[0].spans[0].error).toEqual({ code: 'INVALID_ARG', message: null });
});

describe('access', () => {
  const statuses = (url: string, headers = {}, paths = ROUTES) =>
    Promise.all(paths.map(async (path) => (await fetch(url + path, { headers })).status));

  test("follows the API's keys, origins and restrictions", async () => {
    const keyed = await serve(echo('m'), { apiKeys: KEYS });
    expect(await statuses(keyed.url)).toEqual([401, 401, 401]);
    for (const key of Object.values(KEYS)) expect(await statuses(keyed.url, bearer(key))).toEqual([200, 200, 200]);
    expect(await statuses(keyed.url, { ...bearer(KEYS.control), origin: 'https://other.example' })).toEqual([
      403, 403, 403,
    ]);
    const restricted = await serve(echo('m'), {
      httpRestrictedApi: [{ apis: ['model-config'], header: 'admin', value: 'yes' }],
    });
    expect(await statuses(restricted.url)).toEqual([200, 403, 200]);
  });

  test('a browser at the root is sent to the console, and other clients are not', async () => {
    const { url } = await serve(echo('m'));
    const page = await fetch(url, { headers: BROWSER });
    expect(page.url).toBe(`${url}/console/`);
    expect(page.headers.get('content-security-policy')).toContain("default-src 'self'");
    for (const headers of [{}, { accept: 'text/html, image/gif, */*; q=.2', 'user-agent': 'Java/17.0.2' }])
      expect(await (await fetch(url, { headers })).json()).toEqual({ live: true, status: 'alive' });
  });

  test('allowConsole turns the page and its routes off', async () => {
    const { url, get } = await serve(echo('m'), { allowConsole: false });
    expect(await statuses(url, {}, [...ROUTES, '/console/', '/console/main.js'])).toEqual(Array(5).fill(404));
    expect((await get('/console/')).error).toContain('--allow-console');
    expect(await (await fetch(url, { headers: BROWSER })).json()).toMatchObject({ live: true });
  });

  test('in an app, only controlHandler has the console', async () => {
    const { server } = await serve(echo('m'));
    const paths = [...ROUTES, '/console/'];
    expect(await statuses(await listenWith(server.handler), {}, paths)).toEqual(Array(4).fill(404));
    expect(await statuses(await listenWith(server.controlHandler), {}, paths)).toEqual(Array(4).fill(200));
  });
});

describe('nereid status', () => {
  const status = (...args: string[]) => launch([...NEREID, 'status', ...args]).ended;

  test('prints each model with its figures, and why one failed', async () => {
    const { url, post } = await serve({ ...echo('m\u001b[2J', ROWS), ...BROKEN }, { exitOnError: false });
    for (const body of [rowJson(1), {}, {}]) await post('m%1B[2J', body);
    const { code, stdout } = await status(`${url}/console/#/requests`);
    expect(code).toBe(1);
    expect(stdout).toMatch(/^MODEL +STATE +VERSIONS +REQ\/S +ERRORS +P50 +P99 +QUEUE +WAITING +BATCH$/m);
    expect(stdout).toMatch(/^m\\u001b\[2J +ready +1 +[\d.]+ +2 /m);
    expect(stdout).toMatch(/^broken +failed .*\n[\s\S]*^broken: .*max_batch_sise/m);
  });

  test('sends a key, and says when it needs one or finds no server', async () => {
    const { url, server } = await serve(echo('m'), { apiKeys: KEYS });
    expect(await status(url)).toMatchObject({ code: 1, output: expect.stringContaining('pass --api-key-file') });
    const file = `${folder({ key: `\ufeff${KEYS.inference[0]}\r\n` })}/key`;
    const { code, stdout } = await status(url, `--api-key-file=${file}`, '--json');
    expect({ code, ...JSON.parse(stdout) }).toMatchObject({ code: 0, models: [{ name: 'm', state: 'ready' }] });
    await server.close();
    expect(await status(url)).toMatchObject({ code: 1, output: expect.stringContaining('no answer from') });
  });
});
