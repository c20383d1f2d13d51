import { describe, expect, test } from 'vitest';
import { events } from '../../support/chat.js';
import { heldModel } from '../../support/held.js';
import { pending, scrape } from '../../support/metrics.js';
import { echo, REPEAT, row, rowJson, serve, settled } from '../../support/repository.js';

const ROWS = { dims: '-1, -1' };

function request(path: string, body?: unknown, init: RequestInit = {}): Request {
  const sent = body instanceof ReadableStream || body instanceof FormData ? body : JSON.stringify(body);
  return new Request(`http://app.example${path}`, {
    method: body ? 'POST' : 'GET',
    body: sent,
    duplex: 'half',
    ...init,
  });
}

describe('server.fetch', () => {
  test.each([
    ['/v2/models/m', undefined],
    ['/v2/models/m/infer', rowJson(1.5, 2)],
    ['/v2/models/text/generate', { x: 'né 😀' }],
    ['/v2/models/m/infer', { inputs: [] }],
    ['/v2/models/other/infer', {}],
    ['/v1/embeddings', { model: 'm', input: 'a' }],
    ['/nowhere', undefined],
  ])('answers %s as the port does', async (path, body) => {
    const { server, url } = await serve({ ...echo('m', ROWS), ...echo('text', { type: 'BYTES' }) });
    const init = { headers: { 'X-Request-Id': 'mine', 'accept-encoding': 'gzip' } };
    const describeReply = async (reply: Response) => {
      const headers = ['content-type', 'content-length', 'x-request-id'].map((name) => reply.headers.get(name));
      return [reply.status, headers, await reply.text()];
    };
    const overPort = await fetch(url + path, {
      method: body ? 'POST' : 'GET',
      body: JSON.stringify(body),
      headers: { ...init.headers, 'accept-encoding': 'identity' },
    });
    expect(await describeReply(await server.fetch(request(path, body, init)))).toEqual(await describeReply(overPort));
  });

  test('takes a streamed body and a form, and gives a large reply whole', async () => {
    const { server } = await serve({ ...echo('m', ROWS), ...echo('text', { type: 'BYTES' }) });
    const values = Array.from({ length: 1_000_000 }, (_, at) => at);
    const json = Buffer.from(
      JSON.stringify({ inputs: [{ name: 'x', datatype: 'FP32', shape: [1, values.length], data: values }] }),
    );
    const chunks = Array.from({ length: Math.ceil(json.length / 50_000) }, (_, at) =>
      json.subarray(at * 50_000, (at + 1) * 50_000),
    );
    const reply = await server.fetch(request('/v2/models/m/infer', ReadableStream.from(chunks)));
    expect((await reply.json()).outputs[0].data.join()).toBe(values.join());
    const form = new FormData();
    form.append('x', new Blob(['a file']));
    expect(await (await server.fetch(request('/v2/models/text/generate', form))).json()).toMatchObject({ y: 'a file' });
  });

  test('streams events as they come, holds the model back for a slow reader, and stops it when the reader leaves', async () => {
    const { server } = await serve(REPEAT);
    const three = await server.fetch(
      request('/v2/models/repeat/generate_stream', { IN: [4, 5, 6], DELAY: [0, 0, 0], WAIT: 0 }),
    );
    expect((await events(three)).flatMap(({ OUT }) => OUT ?? [])).toEqual([4, 5, 6]);

    const state = { yielded: 0, hasEnded: false };
    await server.register('endless', {
      inputs: { x: { datatype: 'FP32', dims: [1] } },
      outputs: { y: { datatype: 'BYTES', dims: [1] } },
      async *stream() {
        try {
          for (; ; state.yielded++) yield { y: ['a'.repeat(100_000)] };
        } finally {
          state.hasEnded = true;
        }
      },
    });
    const reader = (await server.fetch(request('/v2/models/endless/generate_stream', { x: 1 }))).body.getReader();
    const heldAt = await settled(() => state.yielded);
    while (state.yielded === heldAt) expect((await reader.read()).done).toBe(false);
    await reader.cancel();
    await expect.poll(() => state.hasEnded).toBe(true);
  });

  test('takes a request out of the queue when its signal aborts', async () => {
    const { server, metricsUrl } = await serve(echo('m'));
    const { started, open } = await heldModel(server, 'held');
    const running = server.infer('held', row(1));
    const leave = new AbortController();
    const waiting = server.fetch(request('/v2/models/held/infer', rowJson(2), { signal: leave.signal }));
    await expect.poll(() => started.length).toBe(1);
    await expect.poll(pending(metricsUrl)).toBe(1);
    leave.abort();
    await expect(waiting).rejects.toMatchObject({ name: 'AbortError' });
    open();
    await running;
    await server.infer('held', row(3));
    expect(started).toEqual([[1], [3]]);
  });

  test('stops reading a body at the limit', async () => {
    const { server } = await serve(echo('m'), { httpMaxInputSize: 100_000 });
    let isCancelled = false;
    const endless = new ReadableStream({
      pull: (controller) => controller.enqueue(new Uint8Array(10_000)),
      cancel() {
        isCancelled = true;
      },
    });
    expect((await server.fetch(request('/v2/models/m/infer', endless))).status).toBe(413);
    expect(isCancelled).toBe(true);
  });

  test('obeys keys and origins, and leaves the control routes to controlFetch', async () => {
    const [key, apiKeys] = [
      'one-key-for-everything',
      { inference: ['one-key-for-everything'], control: ['one-key-for-everything'] },
    ];
    const { server } = await serve(echo('m'), { apiKeys, modelControlMode: 'explicit' });
    const headers = { 'x-api-key': key };
    const load = (more = {}) => request('/admin/v2/repository/models/m/load', {}, { headers: { ...headers, ...more } });
    const prefix = { prefix: '/admin/' };
    expect((await server.fetch(request('/v2'))).status).toBe(401);
    expect((await server.fetch(load(), prefix)).status).toBe(404);
    expect((await server.controlFetch(load({ origin: 'https://other.example' }), prefix)).status).toBe(403);
    expect((await server.controlFetch(load(), prefix)).status).toBe(200);
    const head = await server.fetch(request('/v2/models/m', undefined, { method: 'HEAD', headers }));
    expect([head.status, head.body]).toEqual([200, null]);
  });

  test("names the app's mistake", async () => {
    const { server } = await serve(echo('m'));
    await expect(server.fetch('/v2')).rejects.toThrow('fetch takes a Request');
    await expect(server.fetch(request('/apiary/v2'), { prefix: '/api' })).rejects.toThrow(
      'does not start with the prefix /api',
    );
    await expect(
      server.fetch(request('/v2/models/m/infer', {}, { headers: { 'content-length': '9' } })),
    ).rejects.toThrow('its body has 2 bytes');
    const used = request('/v2/models/m/infer', {});
    await used.json();
    expect((await (await server.fetch(used)).json()).error).toContain('has already been read');
  });
});

test('server.metrics gives the series of the metrics port', async () => {
  const { server, metricsUrl } = await serve(echo('m', ROWS));
  await server.infer('m', row(1));
  const names = (text: string) => text.match(/^[^ ]+/gm);
  const text = await server.metrics();
  expect(text).toContain('nv_inference_request_success{model="m",version="1"} 1\n');
  expect(names(text)).toEqual(names((await scrape(metricsUrl)).text));
});
