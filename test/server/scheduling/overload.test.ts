/** More work than a model can do. How much of it stays useful is measured in crates/sched and by the benchmarks. */

import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { residentBytes } from '../../../benches/proc.js';
import { grpcClient, rawCall, rowMessage, serialize } from '../../support/grpc.js';
import { heldModel } from '../../support/held.js';
import { pending, scrape } from '../../support/metrics.js';
import { NEREID, startCommand } from '../../support/process.js';
import { exchange, open } from '../../support/raw.js';
import { batchesOf, echo, folder, row, rowJson, serve, write } from '../../support/repository.js';
import { openSocket, rowText } from '../../support/socket.js';

const MIB = 1 << 20;
const FILES = { ...echo('a', { type: 'UINT8' }), ...echo('b', { type: 'UINT8' }), ...echo('small') };
const RAW = { 'Inference-Header-Content-Length': '0' };

const head = (model: string, length: number, more = '') =>
  `POST /v2/models/${model}/infer HTTP/1.1\r\nHost: localhost\r\nInference-Header-Content-Length: 0\r\nContent-Length: ${length}\r\n${more}\r\n`;
const held = (url: string) => async () => (await scrape(url))('nereid_pool_used_bytes', { pool: 'queues' });

/** Three callers who wait a while and leave. */
async function leave(server, model: string, waitMs: number) {
  const abort = new AbortController();
  const calls = [1, 2, 3].map(() => server.infer(model, row(0), { signal: abort.signal }).catch(() => {}));
  await sleep(waitMs);
  abort.abort();
  await Promise.all(calls);
}

describe('the order of service', () => {
  test.each([
    ['is that of arrival while callers stay', false, [1, 2, 3, 4]],
    ['is newest first once they are seen leaving, whose work never starts', true, [1, 4, 3, 2]],
  ])('%s', async (_, leaves, order) => {
    const { server } = await serve({});
    const model = await heldModel(server, 'm');
    const first = server.infer('m', row(1));
    await expect.poll(() => model.started).toHaveLength(1);
    if (leaves) await leave(server, 'm', 2000);
    const rest = [2, 3, 4].map((value) => server.infer('m', row(value)));
    model.open();
    await Promise.all([first, ...rest]);
    expect(model.started.flat()).toEqual(order);
  });

  test.each([
    [true, [1, 2, 3]],
    [false, [3, 2, 1]],
  ])('with preserve_ordering %s, gives the turns %j after callers have left', async (preserves, turns) => {
    const tensor = "{ datatype: 'FP32', dims: [1] }";
    const { server, root } = await serve({
      'm/config.pbtxt': `dynamic_batching { preserve_ordering: ${preserves} }`,
      'm/1/model.mjs': `import { existsSync, writeFileSync } from 'node:fs';
        let turn = 0;
        export default { maxBatchSize: 1, inputs: { x: ${tensor} }, outputs: { y: ${tensor} }, async execute(_, { folder }) {
          writeFileSync(folder + '/begun', '');
          while (!existsSync(folder + '/go')) await new Promise((resolve) => setTimeout(resolve, 5));
          return { y: [turn++] };
        } };`,
    });
    const turnOf = async () => (await server.infer('m', row(1))).outputs.y.data[0];
    const first = turnOf();
    await expect.poll(() => existsSync(`${root}/m/1/begun`), { timeout: 20_000 }).toBe(true);
    await leave(server, 'm', 2000);
    const rest = [turnOf(), turnOf(), turnOf()];
    write(root, { 'm/1/go': '' });
    expect(await Promise.all([first, ...rest])).toEqual([0, ...turns]);
  });

  test('a request whose caller left during a failed batch is not run again', async () => {
    const { server } = await serve({});
    const model = await heldModel(server, 'm', { batchSize: 4, fails: (rows) => rows.length > 1 });
    const [first, abort] = [server.infer('m', row(1)), new AbortController()];
    await expect.poll(() => model.started).toHaveLength(1);
    const stays = server.infer('m', row(2));
    server.infer('m', row(3), { signal: abort.signal }).catch(() => {});
    model.step();
    await expect.poll(() => model.started).toHaveLength(2);
    abort.abort();
    model.open();
    await Promise.all([first, stays, server.infer('m', row(4))]);
    expect(model.started).toEqual([[1], [2, 3], [2], [4]]);
  });
});

describe('a body that is still being read', () => {
  test('counts against its model, and is refused before it is sent if that has no room', async () => {
    const files = { ...FILES, ...echo('a', { type: 'UINT8', config: batchesOf(8) }) };
    const { url, post, metricsUrl } = await serve(files, { maxQueueByteSize: 3 * MIB });
    const slow = open(url);
    slow.write(head('a', 4 * MIB));
    slow.write(Buffer.alloc(2 * MIB));
    await expect.poll(held(metricsUrl), { timeout: 20_000 }).toBe(2 * MIB);
    slow.write(Buffer.alloc(2 * MIB));
    await expect.poll(pending(metricsUrl), { timeout: 20_000 }).toBe(1);
    const refusal = await exchange(url, head('a', 2 * MIB, 'Expect: 100-continue\r\n'));
    expect(refusal).toMatch(/^HTTP\/1.1 503 .*Retry-After: 1.*--max-queue-byte-size/s);
    expect((await scrape(metricsUrl))('nereid_request_refusals_total', { model: 'a', reason: 'queue_full' })).toBe(1);
    expect((await post('b', Buffer.alloc(2 * MIB), { headers: RAW })).status).toBe(200);

    slow.destroy();
    await expect.poll(held(metricsUrl)).toBe(0);
    const next = open(url);
    next.write(head('a', 2 * MIB, 'Expect: 100-continue\r\n'));
    expect(String(await once(next, 'data'))).toMatch(/^HTTP\/1.1 100 /);
  });

  test('takes no room for bytes that it has only promised', async () => {
    const { url, post } = await serve(FILES, { maxTotalQueueByteSize: 4 * MIB });
    const idle = open(url);
    idle.write(head('a', 4 * MIB, 'Expect: 100-continue\r\n'));
    await once(idle, 'data');
    expect((await post('a', Buffer.alloc(3 * MIB), { headers: RAW })).status).toBe(200);
  });

  test('counts overall, in every protocol and once inflated, while small calls go on', async () => {
    const { url, grpc, get, post, call, metricsUrl } = await serve(
      { ...FILES, ...echo('pairs', { config: batchesOf(2) }) },
      { maxTotalQueueByteSize: 4 * MIB },
    );
    const large = rowMessage('small');
    Object.assign(large.inputs[0], { shape: [1, MIB / 2] });
    large.raw_input_contents = [Buffer.alloc(2 * MIB)];
    const queued = grpcClient(grpc).call('ModelInfer', {
      model_name: 'pairs',
      inputs: [{ name: 'x', datatype: 'FP32', shape: [1, (3 * MIB) / 4] }],
      raw_input_contents: [Buffer.alloc(3 * MIB)],
    });
    await expect.poll(pending(metricsUrl), { timeout: 20_000 }).toBe(1);

    const flag = expect.stringContaining('--max-total-queue-byte-size');
    const zipped = { ...RAW, 'Content-Encoding': 'gzip' };
    for (const [body, headers] of [
      [Buffer.alloc(2 * MIB), RAW],
      [gzipSync(Buffer.alloc(2 * MIB)), zipped],
    ]) {
      const response = await post('a', body, { headers });
      expect([response.status, (await response.json()).error]).toEqual([503, flag]);
    }
    expect(await call('/v2/repository/index', ' '.repeat(2 * MIB))).toEqual({ status: 503, body: { error: flag } });
    await expect(grpcClient(grpc).call('ModelInfer', large)).rejects.toEqual({ code: 'UNAVAILABLE', message: flag });
    const { socket, send } = await openSocket(url);
    send(Buffer.alloc(2 * MIB));
    expect((await once(socket, 'close')).map(String)).toEqual(['1013', flag]);

    expect(await get('/v2/health/ready')).toEqual({ ready: true });
    expect((await post('b', Buffer.alloc(1000), { headers: RAW })).status).toBe(200);
    queued.cancel();
    await expect(queued).rejects.toMatchObject({ code: 'CANCELLED' });
    await expect.poll(held(metricsUrl)).toBe(0);
  });

  test('closes a WebSocket if it has no room, after the answers to those before it', async () => {
    const { server, url, metricsUrl } = await serve({}, { maxTotalQueueByteSize: MIB });
    const [model, { send, next, closed }] = [await heldModel(server, 'm'), await openSocket(url)];
    send(rowText('first', 'm', 7));
    send(Buffer.alloc(2 * MIB));
    const refusals = async () => (await scrape(metricsUrl))('nereid_request_refusals_total', { reason: 'queue_full' });
    await expect.poll(refusals, { timeout: 20_000 }).toBe(1);
    model.open();
    expect([await next(), await closed]).toMatchObject([{ id: 'first', outputs: [{ data: [7] }] }, 1013]);
    await expect.poll(held(metricsUrl)).toBe(0);
  });

  test('ends a gRPC stream if it has no room, after the answers to those before it', async () => {
    const { grpc } = await serve(echo('m', { config: 'max_batch_size: 1' }), { maxTotalQueueByteSize: MIB });
    const { stream, outcome, replies } = rawCall(grpc, 'ModelStreamInfer');
    const [sound, large] = ['first', 'x'.repeat(MIB)].map((id) =>
      serialize('ModelInfer', { ...rowMessage('m', 1), id }),
    );
    stream.write(Buffer.concat([sound, large.subarray(0, 100)]));
    expect(await outcome).toEqual({ code: 'UNAVAILABLE', message: expect.stringContaining('--max-total-queue') });
    expect(String(Buffer.concat(replies))).toContain('first');
  });
});

test('a model that is flooded to the overall bound leaves room for another', async () => {
  const { server, post, metricsUrl } = await serve(echo('quiet', { config: 'max_batch_size: 1' }), {
    maxTotalQueueByteSize: MIB,
  });
  const model = await heldModel(server, 'flooded');
  const flood = Array.from({ length: 2000 }, () => server.infer('flooded', row(1)).catch(({ code }) => code));
  expect(await flood.at(-1)).toBe('UNAVAILABLE');
  expect(await held(metricsUrl)()).toBeLessThan(MIB);
  expect((await post('quiet', rowJson(...Array(10_000).fill(1)))).status).toBe(200);
  model.open();
  await Promise.all(flood);
  expect([await pending(metricsUrl)(), await held(metricsUrl)()]).toEqual([0, 0]);
});

test("a request's id and parameters count towards the bound, as its tensors do", async () => {
  const { server } = await serve(echo('m', { config: batchesOf(8) }), { maxQueueByteSize: 100_000 });
  server.infer('m', { ...row(1), id: 'x'.repeat(60_000) }).catch(() => {});
  const parameters = { note: 'x'.repeat(60_000) };
  await expect(server.infer('m', { ...row(1), parameters })).rejects.toThrow('--max-queue-byte-size');
});

test('the body of another call counts until it is answered', async () => {
  const { server, call, metricsUrl } = await serve({});
  let release: () => void;
  const released = new Promise<void>((resolve) => {
    release = resolve;
  });
  const [inputs, outputs] = [
    { text: { datatype: 'BYTES', dims: [1] } },
    { embedding: { datatype: 'FP32', dims: [1] } },
  ];
  await server.register('m', {
    maxBatchSize: 1,
    inputs,
    outputs,
    execute: () => released.then(() => ({ embedding: [1] })),
  });
  const answer = call('/v1/embeddings', { model: 'm', input: 'a', user: 'x'.repeat(MIB) });
  await expect.poll(held(metricsUrl), { timeout: 20_000 }).toBeGreaterThan(MIB);
  await sleep(200);
  expect(await held(metricsUrl)()).toBeGreaterThan(MIB);
  release();
  expect((await answer).status).toBe(200);
  await expect.poll(held(metricsUrl)).toBe(0);
});

test('a queued gRPC request does not keep the padding of its message', async () => {
  const repository = `--model-repository=${folder(echo('m', { config: batchesOf(1000) }))}`;
  const { grpc, child, metricsUrl } = await startCommand([...NEREID, repository]);
  const [message, client] = [rowMessage('m', 1), grpcClient(grpc)];
  message.inputs[0].parameters = { ignored: { string_param: 'x'.repeat(16 * MIB) } };
  const before = residentBytes(child.pid, 'VmRSS');
  for (let count = 1; count <= 40; count++) {
    client.call('ModelInfer', message).catch(() => {});
    await expect.poll(pending(metricsUrl), { timeout: 20_000 }).toBe(count);
  }
  expect(residentBytes(child.pid, 'VmRSS') - before).toBeLessThan(20 * 16 * MIB);
});

test('the metrics say why batches closed', async () => {
  const { server, metricsUrl } = await serve({});
  const model = await heldModel(server, 'm', { batchSize: 2 });
  const first = server.infer('m', row(1));
  await expect.poll(() => model.started).toHaveLength(1);
  const rest = [row(2), row(3), row(4), row(5, 5)].map((request) => server.infer('m', request));
  model.open();
  await Promise.all([first, ...rest]);
  const metric = await scrape(metricsUrl);
  const counts = ['no_backlog', 'full', 'shape', 'delay'].map((reason) => metric('nereid_batches_total', { reason }));
  expect(counts).toEqual([2, 1, 1, 0]);
});
