import { once } from 'node:events';
import { request } from 'node:http';
import { expect, test } from 'vitest';
import { grpcClient, rowMessage } from '../../support/grpc.js';
import { pending, scrape } from '../../support/metrics.js';
import { batchesOf, echo, row, rowJson, serve, settled } from '../../support/repository.js';
import { binaryMessage, openSocket, rowText } from '../../support/socket.js';

const FILES = { ...echo('now', { config: 'max_batch_size: 1' }), ...echo('held', { config: batchesOf(4) }) };

test('a reply is a v2 response with the id of its request', async () => {
  const { ask } = await openSocket((await serve(FILES)).url);
  expect(await ask(rowText('é"', 'now', 1, 2))).toEqual({
    id: 'é"',
    model_name: 'now',
    model_version: '1',
    outputs: [{ name: 'y', datatype: 'FP32', shape: [1, 2], data: [1, 2] }],
    final: true,
  });
});

test('requests run at once, and share a batch with every other way in', async () => {
  const { server, url, grpc, post, batches } = await serve(FILES);
  const { send, ask, next } = await openSocket(url);
  send(rowText('waits', 'held', 1));
  expect(await ask(rowText('overtakes', 'now', 2))).toMatchObject({ id: 'overtakes' });
  await Promise.all([
    post('held', rowJson(3)),
    server.infer('held', row(4)),
    grpcClient(grpc).call('ModelInfer', rowMessage('held', 5)),
  ]);
  expect(await next()).toMatchObject({ id: 'waits', outputs: [{ data: [1] }] });
  expect(await batches('held')).toEqual({ 4: 1 });
});

test.each([
  ['text that is not JSON', 'hello', undefined, 'JSON'],
  ['JSON that is cut short', '{"id": "a", "model_name": "now", "inputs": [', 'a', 'JSON'],
  ['no id', { model_name: 'now', ...rowJson(1) }, undefined, "'id' is missing"],
  ['no model', { id: 'a', ...rowJson(1) }, 'a', "'model_name' is missing"],
  ['JSON sent as binary', Buffer.from(JSON.stringify(rowText('a', 'now', 1))), undefined, 'send plain JSON as text'],
  ['an empty binary message', Buffer.alloc(0), undefined, "its JSON's length"],
  ['bytes that no input claims', binaryMessage(rowText('a', 'now', 1), Buffer.alloc(3)), 'a', 'additional input data'],
  ['a message over the limit', rowText('a', 'now', ...Array(600).fill(1)), 'a', '--http-max-input-size'],
])('%s fails only itself', async (_, message, id, text) => {
  const { ask } = await openSocket((await serve(FILES, { httpMaxInputSize: 1000 })).url);
  expect(await ask(message)).toEqual({ id, error: expect.stringContaining(text), code: 'INVALID_ARG', final: true });
  expect(await ask(rowText('b', 'now', 1))).toMatchObject({ id: 'b', outputs: [{ data: [1] }] });
});

test('a cancel takes one request out of the queue, and closing takes the rest', async () => {
  const { url, metricsUrl, batches } = await serve(FILES);
  const { socket, send, ask } = await openSocket(url);
  for (const id of ['a', 'b', 'c']) send(rowText(id, 'held', 1));
  await expect.poll(pending(metricsUrl)).toBe(3);
  send({ cancel: 'unknown' });
  expect(await ask({ cancel: 'b' })).toMatchObject({ id: 'b', code: 'CANCELLED', final: true });
  await expect.poll(pending(metricsUrl)).toBe(2);
  socket.close();
  await expect.poll(pending(metricsUrl)).toBe(0);
  expect((await scrape(metricsUrl))('nv_inference_request_failure', { reason: 'CANCELED' })).toBe(3);
  expect(await batches('held')).toEqual({});
});

test('a peer that does not read stops being served, and loses nothing', async () => {
  const { url, stats } = await serve(echo('bytes', { type: 'UINT8' }));
  const { socket, send, next } = await openSocket(url);
  const [count, size] = [256, 1 << 20];
  socket.pause();
  for (let index = 0; index < count; index++) {
    const inputs = [{ name: 'x', datatype: 'UINT8', shape: [size], parameters: { binary_data_size: size } }];
    const json = { id: `${index}`, model_name: 'bytes', inputs, parameters: { binary_data_output: true } };
    send(binaryMessage(json, Buffer.alloc(size, index)));
  }
  // The kernel's buffers hold a few, and at most 64 MiB may be running.
  expect(await settled(async () => (await stats('bytes')).inference_count)).toBeLessThan(count / 2);
  expect(socket.bufferedAmount).toBeGreaterThan((count / 4) * size);

  socket.resume();
  const seen = new Set();
  while (seen.size < count) {
    const { id, raw } = await next();
    expect(raw.equals(Buffer.alloc(size, Number(id)))).toBe(true);
    seen.add(id);
  }
});

test('a peer that sends faster than the model runs is held back', async () => {
  const { url, metricsUrl } = await serve(echo('held', { config: batchesOf(2000) }));
  const { send, ask } = await openSocket(url);
  for (let index = 0; index < 1100; index++) send(rowText(`${index}`, 'held', 1));
  expect(await ask({ cancel: '1099' })).toMatchObject({ id: '1099', code: 'CANCELLED' });
  expect(await pending(metricsUrl)()).toBe(1024);
});

test('pings find a dead peer, and leave a live one alone', async () => {
  const { url, metricsUrl } = await serve(FILES, { websocketPingSecs: 1 });
  const live = await openSocket(url);
  const dead = await openSocket(url, { autoPong: false });
  dead.send(rowText('a', 'held', 1));
  await dead.closed;
  await expect.poll(pending(metricsUrl)).toBe(0);
  await once(live.socket, 'ping');
  expect(await live.ask(rowText('b', 'now', 1))).toMatchObject({ id: 'b', model_name: 'now' });
});

test('a peer that reads one large reply slowly is not taken for dead', async () => {
  const { url } = await serve(echo('bytes', { type: 'UINT8' }), { websocketPingSecs: 1 });
  const { socket, ask, closed } = await openSocket(url);
  const size = 60 << 20;
  const inputs = [{ name: 'x', datatype: 'UINT8', shape: [size], parameters: { binary_data_size: size } }];
  let [allowed, read] = [0, 0];
  socket._socket.on('data', ({ length }) => {
    read += length;
    if (read > allowed) socket.pause();
  });
  const drip = setInterval(() => {
    allowed += 1 << 20;
    socket.resume();
  }, 70);
  const json = { id: 'a', model_name: 'bytes', inputs, parameters: { binary_data_output: true } };
  const reply = await Promise.race([ask(binaryMessage(json, Buffer.alloc(size))), closed]).finally(() =>
    clearInterval(drip),
  );
  expect(reply.raw?.length).toBe(size);
});

test('a foreign origin is refused unless it is allowed', async () => {
  const { url, metricsUrl } = await serve(FILES, { allowOrigins: ['https://app.example'] });
  for (const origin of [url, 'https://app.example']) await openSocket(url, { origin });
  for (const origin of ['https://other.example', 'http://app.example', 'https://app.example:8443', 'null'])
    await expect(openSocket(url, { origin }), origin).rejects.toThrow('403');
  expect((await scrape(metricsUrl))('nereid_request_refusals_total', { reason: 'forbidden' })).toBe(4);
  await expect(openSocket((await serve(FILES)).url, { origin: 'https://app.example' })).rejects.toThrow('403');
});

test('closing the server answers what it has, then says that it is going away', async () => {
  const { server, url, metricsUrl } = await serve(FILES);
  const { send, next, closed } = await openSocket(url);
  send(rowText('a', 'held', 1));
  await expect.poll(pending(metricsUrl)).toBe(1);
  await server.close();
  expect(await next()).toMatchObject({ id: 'a', outputs: [{ data: [1] }] });
  expect(await closed).toBe(1001);
});

test('plain HTTP is told what the path is for', async () => {
  const response = await fetch(`${(await serve(FILES)).url}/v2/ws`);
  expect([response.status, (await response.json()).error]).toEqual([426, expect.stringContaining('WebSocket')]);
});

test("an offer to upgrade to HTTP/2, which Java's client makes, is passed over", async () => {
  const { url } = await serve(FILES);
  const headers = { connection: 'Upgrade, HTTP2-Settings', upgrade: 'h2c', 'http2-settings': '' };
  const sent = request(`${url}/v2/models/now/infer`, { method: 'POST', headers }).end(JSON.stringify(rowJson(7)));
  const [response] = await once(sent, 'response');
  expect(JSON.parse(Buffer.concat(await response.toArray()).toString()).outputs[0].data).toEqual([7]);
});
