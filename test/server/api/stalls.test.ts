/** A caller who stalls, sending or reading, keeps its room only until others need it. */

import { once } from 'node:events';
import { createServer } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test } from 'vitest';
import { grpcClient, rawCall, rowMessage, serialize } from '../../support/grpc.js';
import { poolBytes, WIDE_ANSWER, WIDE_BYTES, WIDE_JSON, WIDE_MESSAGE } from '../../support/oversized.js';
import { open } from '../../support/raw.js';
import { batchesOf, echo, parameter, REPEAT, repeating, row, serve } from '../../support/repository.js';
import { openSocket, rowText } from '../../support/socket.js';

const MIB = 1 << 20;
const PATIENTLY = { timeout: 30_000 };
/** Longer than a sender or a reader takes to count as stalled. */
const STALL_MS = 2000;
const RAW = { 'Inference-Header-Content-Length': '0' };

function post(url: string, path: string, length: number, headers = '') {
  const socket = open(url).on('error', () => {});
  socket.write(`POST ${path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: ${length}\r\n${headers}\r\n`);
  return socket;
}

function postJson(url: string, path: string, json: unknown) {
  const socket = post(url, path, JSON.stringify(json).length);
  socket.write(JSON.stringify(json));
  return socket;
}

describe('a sender who stalls a byte short', () => {
  const FILES = echo('m', { type: 'UINT8' });
  const SIZE = 3 * MIB;
  const stallHttp = (path: string) => (served) => {
    const socket = post(served.url, path, SIZE, 'Inference-Header-Content-Length: 0\r\n');
    socket.write(Buffer.alloc(SIZE - 1));
    return { socket, refusal: once(socket, 'data').then(String) };
  };
  const stallGrpc = (method: string) => (served) => {
    const { stream, outcome } = rawCall(served.grpc, method);
    stream.write(serialize('ModelInfer', { id: 'x'.repeat(SIZE) }).subarray(0, -1));
    return { refusal: outcome.then(({ code, message }) => `${code} ${message}`) };
  };
  const stallSocket = async (served) => {
    const { socket } = await openSocket(served.url);
    socket.send(Buffer.alloc(SIZE), { fin: false });
    return { refusal: once(socket, 'close').then((closed) => closed.join(' ')) };
  };

  test.each([
    ['an HTTP inference', stallHttp('/v2/models/m/infer'), /^HTTP\/1.1 503 .*stalled/s],
    ['another HTTP call', stallHttp('/v2/repository/index'), /^HTTP\/1.1 503 .*stalled/s],
    ['a gRPC call', stallGrpc('ModelInfer'), /^UNAVAILABLE .*stalled/],
    ['a gRPC stream', stallGrpc('ModelStreamInfer'), /^UNAVAILABLE .*stalled/],
    ['a WebSocket message', stallSocket, /^1013 .*stalled/],
  ])('in %s gives way to the first request that needs its room', async (_, stall, told) => {
    const served = await serve(FILES, { maxTotalQueueByteSize: 4 * MIB });
    const [{ refusal }, held] = [await stall(served), poolBytes(served.metricsUrl, 'queues')];
    await expect.poll(held, PATIENTLY).toBeGreaterThanOrEqual(SIZE - 1);
    await sleep(STALL_MS / 2);
    expect((await served.post('m', Buffer.alloc(2 * MIB), { headers: RAW })).status).toBe(200);
    expect(await refusal).toMatch(told);
    await expect.poll(held, PATIENTLY).toBe(0);
  });

  test("gives way under its model's bound, and those whose room is not needed go on", async () => {
    const served = await serve(FILES, { maxQueueByteSize: 8 * SIZE + MIB });
    const uploads = Array.from({ length: 8 }, () => stallHttp('/v2/models/m/infer')(served));
    await expect.poll(poolBytes(served.metricsUrl, 'queues'), PATIENTLY).toBe(8 * (SIZE - 1));
    await sleep(STALL_MS / 2);
    expect((await served.post('m', Buffer.alloc(2 * MIB), { headers: RAW })).status).toBe(200);
    for (const { socket } of uploads) socket.write('a');
    const statuses = await Promise.all(uploads.map(async ({ refusal }) => (await refusal).split(' ')[1]));
    expect(statuses.sort()).toEqual([...Array(7).fill('200'), '503']);
  });
});

describe('large responses', () => {
  const LIMIT = 64 * MIB;
  const COUNT = 600;
  const floodGrpc = ({ grpc }) => {
    const requests = Buffer.concat(Array(COUNT / 6).fill(serialize('ModelInfer', WIDE_MESSAGE)));
    for (let call = 0; call < 6; call++) rawCall(grpc, 'ModelStreamInfer').stream.pause().write(requests);
  };
  const floodUnary = ({ grpc }) => {
    for (let call = 0; call < 20; call++) rawCall(grpc).stream.pause().end(serialize('ModelInfer', WIDE_MESSAGE));
  };
  const floodSocket = async ({ url }) => {
    const { socket, send } = await openSocket(url);
    socket.pause();
    for (let id = 0; id < COUNT; id++) send({ id: `${id}`, model_name: 'wide_answer', ...WIDE_JSON });
  };
  const floodHttp = ({ url }) => {
    for (let call = 0; call < 20; call++) postJson(url, '/v2/models/wide_answer/infer', WIDE_JSON);
  };

  test.each([
    ['gRPC streams', floodGrpc],
    ['gRPC calls', floodUnary],
    ['a WebSocket', floodSocket],
    ['HTTP', floodHttp],
  ])('that are not read on %s stay within the bound, and give way to a caller who reads', async (_, flood) => {
    const served = await serve(WIDE_ANSWER, { maxTotalResponseByteSize: LIMIT });
    const unread = poolBytes(served.metricsUrl, 'responses');
    await flood(served);
    const made = async () => (await served.stats('wide_answer')).inference_count * WIDE_BYTES;
    await expect.poll(made, PATIENTLY).toBeGreaterThan(LIMIT / 4);
    let [most, isAnswered] = [0, false];
    const answer = served.post('wide_answer', WIDE_JSON).then((response) => response.arrayBuffer());
    void answer.finally(() => (isAnswered = true));
    for (; !isAnswered; await sleep(50)) most = Math.max(most, await unread());
    expect((await answer).byteLength).toBeGreaterThan(WIDE_BYTES);
    expect(most).toBeLessThan(LIMIT);
    const afterAnother = async () => {
      await (await served.post('wide_answer', WIDE_JSON)).arrayBuffer();
      return unread();
    };
    await expect.poll(afterAnother, PATIENTLY).toBeLessThanOrEqual(LIMIT / 4);
  });

  test('are all given to a caller who asks for more than the bound at once, and reads', async () => {
    // With one instance, no answer waits for an earlier one.
    const files = { ...WIDE_ANSWER, 'wide_answer/config.pbtxt': 'instance_group { count: 1 }' };
    const { grpc, metricsUrl } = await serve(files, { maxTotalResponseByteSize: 2 * LIMIT });
    const { stream, outcome } = rawCall(grpc, 'ModelStreamInfer');
    let received = 0;
    stream.removeAllListeners('data').on('data', ({ length }) => (received += length));
    stream.end(Buffer.concat(Array(60).fill(serialize('ModelInfer', WIDE_MESSAGE))));
    await once(stream, 'end');
    expect([(await outcome).code, Math.floor(received / WIDE_BYTES)]).toEqual(['OK', 60]);
    await expect.poll(poolBytes(metricsUrl, 'responses'), PATIENTLY).toBe(0);
  });

  test('that wait for an earlier answer on their gRPC stream give way too', async () => {
    const files = { ...WIDE_ANSWER, ...echo('held', { config: batchesOf(8) }) };
    const { grpc, metricsUrl } = await serve(files, { maxTotalResponseByteSize: LIMIT });
    const { stream, outcome } = rawCall(grpc, 'ModelStreamInfer');
    const messages = [rowMessage('held', 1), ...Array(100).fill(WIDE_MESSAGE)];
    stream.write(Buffer.concat(messages.map((message) => serialize('ModelInfer', message))));
    expect(await outcome).toEqual({ code: 'UNAVAILABLE', message: expect.stringContaining('an earlier one') });
    await expect.poll(poolBytes(metricsUrl, 'responses'), PATIENTLY).toBe(0);
  });

  test('stop counting when their caller has left, even if they come after that', async () => {
    const { url, metricsUrl, stats } = await serve(echo('m', { type: 'UINT8', delayMs: 1000 }));
    const socket = post(url, '/v2/models/m/infer', MIB, 'Inference-Header-Content-Length: 0\r\n');
    await new Promise((resolve) => socket.write(Buffer.alloc(MIB), resolve));
    await sleep(500);
    socket.destroy();
    const ended = ({ inference_stats: { success, fail } }) => success.count + fail.count;
    await expect.poll(() => stats('m').then(ended), PATIENTLY).toBe(1);
    await expect.poll(poolBytes(metricsUrl, 'responses'), { timeout: 3000 }).toBe(0);
  });

  const BIG_BYTES = 30 * MIB;
  const registerBig = (server) =>
    server.register('big', {
      inputs: { x: { datatype: 'FP32', dims: [1] } },
      outputs: { y: { datatype: 'UINT8', dims: [-1] } },
      execute: () => ({ y: new Uint8Array(BIG_BYTES) }),
    });

  /** Reads 10 MiB a second while another caller asks for large responses, and gives how much came. */
  async function readSteadily(chunks: AsyncIterable<Uint8Array>, postTo): Promise<number> {
    const other = (async () => {
      for (let turn = 0; turn < 3; turn++) await (await postTo('wide_answer', WIDE_JSON)).arrayBuffer();
    })();
    let received = 0;
    for await (const { length } of chunks) {
      if ((received + length) >> 20 > received >> 20) await sleep(100);
      received += length;
    }
    await other;
    return received;
  }

  test('reach a steady reader through a mounted handler, while others need the room', async () => {
    const { server, post: postTo } = await serve(WIDE_ANSWER, { maxTotalResponseByteSize: LIMIT });
    await registerBig(server);
    const app = createServer(server.handler).listen(0, '127.0.0.1');
    onTestFinished(() => void app.close().closeAllConnections());
    await once(app, 'listening');
    const inputs = [{ name: 'x', datatype: 'FP32', shape: [1], data: [0] }];
    const body = JSON.stringify({ inputs, parameters: { binary_data_output: true } });
    const response = await fetch(`http://127.0.0.1:${app.address().port}/v2/models/big/infer`, {
      method: 'POST',
      body,
    });
    expect(await readSteadily(response.body, postTo)).toBeGreaterThan(BIG_BYTES);
  });

  test('reach a steady reader of a gRPC stream, while others need the room', async () => {
    const { server, grpc, post: postTo } = await serve(WIDE_ANSWER, { maxTotalResponseByteSize: LIMIT });
    await registerBig(server);
    const { stream, outcome } = rawCall(grpc, 'ModelStreamInfer');
    const inputs = [{ name: 'x', datatype: 'FP32', shape: [1], contents: { fp32_contents: [0] } }];
    stream.removeAllListeners('data').end(serialize('ModelInfer', { model_name: 'big', inputs }));
    await once(stream, 'readable');
    expect(await readSteadily(stream, postTo)).toBeGreaterThan(BIG_BYTES);
    expect((await outcome).code).toBe('OK');
  });

  test('wait for a reader who pauses, while nobody needs the room', async () => {
    const { url, grpc } = await serve(WIDE_ANSWER);
    const [{ socket, send, next }, { duplex, replies }] = [await openSocket(url), grpcClient(grpc).stream()];
    const ids = [...'abcde'];
    for (const paused of [socket, duplex]) paused.pause();
    for (const id of ids) send({ id, model_name: 'wide_answer', ...WIDE_JSON });
    for (const id of ids) duplex.write({ id, ...WIDE_MESSAGE });
    await sleep(STALL_MS);
    for (const paused of [socket, duplex]) paused.resume();
    for (const _ of ids) expect((await next()).raw).toHaveLength(WIDE_BYTES);
    await expect.poll(() => replies.length, PATIENTLY).toBe(ids.length);
  });
});

describe('a reader who stops on a decoupled model', () => {
  async function serveEndless() {
    const served = await serve({});
    const runs = { begun: 0 };
    await served.server.register('endless', {
      concurrency: 1,
      inputs: { x: { datatype: 'FP32', dims: [-1, -1] } },
      outputs: { y: { datatype: 'BYTES', dims: [1] } },
      *stream() {
        for (runs.begun++; ; ) yield { y: ['a'.repeat(MIB / 4)] };
      },
    });
    return { ...served, runs };
  }

  const stopEvents = ({ url }) => postJson(url, '/v2/models/endless/generate_stream', { x: 1 });
  const stopGrpc = ({ grpc }, count: number) =>
    rawCall(grpc, 'ModelStreamInfer')
      .stream.pause()
      .write(Buffer.concat(Array(count).fill(serialize('ModelInfer', rowMessage('endless', 1)))));
  const stopSocket = async ({ url }, count: number) => {
    const { socket, send } = await openSocket(url);
    socket.pause();
    for (let id = 0; id < count; id++) send(rowText(`${id}`, 'endless', 1));
  };

  test.each([
    ['server-sent events', stopEvents],
    ['gRPC', stopGrpc],
    ['a WebSocket', stopSocket],
  ])("over %s keeps it from its own requests, but gives way to another caller's", async (_, stop) => {
    const { server, runs, stats, ...served } = await serveEndless();
    await stop(served, 2);
    await expect.poll(() => runs.begun, PATIENTLY).toBe(1);
    await sleep(STALL_MS);
    expect([runs.begun, (await stats('endless')).inference_stats.fail.count]).toEqual([1, 0]);
    const another = server.stream('endless', row(1));
    expect((await another.next()).value.outputs.y.data[0]).toHaveLength(MIB / 4);
    await another.return();
  });
});

test('a slow but steady reader of a stream keeps its model, while another caller waits for it', async () => {
  const { server, url, grpc } = await serve({});
  const [COUNT, SIZE] = [128, MIB / 4];
  /** Each sends a request, and gives the stream to read and its event. */
  const readers = {
    events: (name: string) => [postJson(url, `/v2/models/${name}/generate_stream`, { x: 1 }), 'data'],
    grpc: (name: string) => [
      rawCall(grpc, 'ModelStreamInfer').stream.end(serialize('ModelInfer', rowMessage(name, 1))),
      'data',
    ],
    async socket(name: string) {
      const { socket, send } = await openSocket(url);
      send(rowText('a', name, 1));
      return [socket, 'message'];
    },
  };
  const readSlowly = async ([name, request]) => {
    const sent: number[] = [];
    await server.register(name, {
      concurrency: 1,
      inputs: { x: { datatype: 'FP32', dims: [-1, -1] } },
      outputs: { y: { datatype: 'BYTES', dims: [1] } },
      *stream() {
        for (const run = sent.push(0) - 1; sent[run] < COUNT; sent[run]++) yield { y: ['a'.repeat(SIZE)] };
      },
    });
    const [source, event] = await request(name);
    let [received, allowed] = [0, 0];
    source.on(event, ({ length }) => {
      received += length;
      if (received > allowed) source.pause();
    });
    await expect.poll(() => sent.length, PATIENTLY).toBe(1);
    const another = server.stream(name, row(1));
    const answer = another.next();
    // Each pause would be a stall if its memory were needed.
    for (let turn = 0; turn < 2; turn++) {
      allowed += MIB;
      source.resume();
      await sleep(STALL_MS);
    }
    expect(sent).toEqual([expect.toSatisfy((count) => count < COUNT)]);
    allowed = Number.POSITIVE_INFINITY;
    source.resume();
    await answer;
    await another.return();
    expect(sent[0]).toBe(COUNT);
    await expect.poll(() => received, PATIENTLY).toBeGreaterThan(COUNT * SIZE);
  };
  await Promise.all(Object.entries(readers).map(readSlowly));
});

test('in lazy mode, an open stream on an evicted model holds up no load, and goes on', async () => {
  const size = parameter('nereid.memory_bytes', 60);
  const files = {
    ...REPEAT,
    'repeat/config.pbtxt': `${REPEAT['repeat/config.pbtxt']} ${size}`,
    ...echo('other', { config: `max_batch_size: 1 ${size}` }),
  };
  const { server, stats } = await serve(files, { modelControlMode: 'lazy', modelMemoryByteSize: 100 });
  const stream = server.stream('repeat', repeating([7, 8], [0, 600_000]));
  await stream.next();
  expect((await server.infer('other', row(1))).outputs.y.data[0]).toBe(1);
  expect((await server.stream('repeat', repeating([9])).next()).value.outputs.OUT.data[0]).toBe(9);
  expect((await stats('repeat')).inference_stats.fail.count).toBe(0);

  const unloaded = new Promise((resolve) => server.on('unload', resolve));
  await stream.return();
  expect(await unloaded).toMatchObject({ name: 'repeat' });
  expect(server.models.find(({ name }) => name === 'repeat').state).toBe('READY');
});
