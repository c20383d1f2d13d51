/** Decoupled models, on every way in. */

import { createClient } from 'nereid-server/client';
import { expect, onTestFinished, test } from 'vitest';
import { grpcClient, rowMessage } from '../../support/grpc.js';
import { scrape } from '../../support/metrics.js';
import { collect, echo, ensemble, REPEAT, repeating, serve, settled } from '../../support/repository.js';
import { openSocket } from '../../support/socket.js';

const FOREVER = 600_000;

const described = ({ inputs }) =>
  Object.entries(inputs).map(([name, { data, shape }]) => ({
    name,
    shape,
    datatype: name === 'IN' ? 'INT32' : 'UINT32',
    data: [...data],
  }));

const message = (id: string, request, parameters = {}) => ({
  id,
  parameters,
  model_name: 'repeat',
  inputs: described(request),
  raw_input_contents: Object.values(request.inputs).map(({ data }) => Buffer.from(data.buffer)),
});

const flat = ({ inputs }) =>
  JSON.stringify(Object.fromEntries(Object.entries(inputs).map(([name, { data }]) => [name, [...data]])));

test('stream() gives every response, in the library and the client', async () => {
  const { server, url, stats } = await serve(REPEAT);
  const client = createClient(url.replace('http', 'ws'));
  onTestFinished(() => client.close());
  for (const caller of [server, client]) {
    expect(await collect(caller.stream('repeat', repeating([7, 8])))).toEqual([
      { OUT: 7, IDX: 0 },
      { OUT: 8, IDX: 1 },
    ]);
    expect(await collect(caller.stream('repeat', repeating([])))).toEqual([]);
  }
  expect((await stats('repeat')).inference_stats.success.count).toBe(4);
  for (const caller of [server, client])
    await expect(caller.infer('repeat', repeating([7]))).rejects.toMatchObject({
      code: 'UNSUPPORTED',
      message: expect.stringContaining('stream()'),
    });
});

test('on a WebSocket, only the last reply is final', async () => {
  const { ask, next } = await openSocket((await serve(REPEAT)).url);
  const first = await ask({ id: 'a', model_name: 'repeat', inputs: described(repeating([7])) });
  expect([first.id, first.outputs[0].data, first.final]).toEqual(['a', [7], undefined]);
  expect(await next()).toMatchObject({ id: 'a', outputs: [], final: true });
});

test('on gRPC, a decoupled model holds up no other, and ends with an empty reply only if asked', async () => {
  const { grpc } = await serve({ ...REPEAT, ...echo('plain', { config: 'max_batch_size: 1' }) });
  const { stream, call } = grpcClient(grpc);
  const { duplex, replies } = stream();
  duplex.write(message('slow', repeating([1], [FOREVER])));
  duplex.write({ ...rowMessage('plain', 1), id: 'plain' });
  duplex.write(message('bare', repeating([1, 2])));
  duplex.write(message('marked', repeating([1]), { triton_enable_empty_final_response: { bool_param: true } }));
  const seen = () =>
    replies
      .map(
        ({ infer_response: { id, outputs, parameters } }) =>
          `${id} ${outputs.length} ${parameters.triton_final_response.bool_param}`,
      )
      .sort();
  await expect.poll(seen).toEqual(['bare 2 false', 'bare 2 false', 'marked 0 true', 'marked 2 false', 'plain 1 true']);
  await expect(call('ModelInfer', message('', repeating([1])))).rejects.toMatchObject({ code: 'UNIMPLEMENTED' });
});

test('generate takes exactly one response, and generate_stream any number', async () => {
  const { url, call } = await serve(REPEAT);
  const generate = async (...values: number[]) =>
    (await call('/v2/models/repeat/generate', flat(repeating(values)))).body;
  expect(await generate(7)).toMatchObject({ OUT: 7 });
  for (const values of [[], [7, 8]]) expect((await generate(...values)).error).toContain('exactly 1 response');
  const events = await (
    await fetch(`${url}/v2/models/repeat/generate_stream`, { method: 'POST', body: flat(repeating([7, 8])) })
  ).text();
  expect(events.split('\n\n').map((event) => event && JSON.parse(event.slice('data: '.length)).OUT)).toEqual([
    7,
    8,
    '',
  ]);
});

test('a response arrives before the next is made, and leaving stops the model', async () => {
  const { server, url, grpc, metricsUrl } = await serve(REPEAT);
  const request = repeating([7, 8], [0, FOREVER]);
  for await (const _ of server.stream('repeat', request)) break;
  const events = await fetch(`${url}/v2/models/repeat/generate_stream`, { method: 'POST', body: flat(request) });
  for await (const _ of events.body) break;
  const { ask } = await openSocket(url);
  await ask({ id: 'a', model_name: 'repeat', inputs: described(request) });
  expect(await ask({ cancel: 'a' })).toMatchObject({ code: 'CANCELLED' });
  const { duplex, replies } = grpcClient(grpc).stream();
  duplex.write(message('a', request));
  await expect.poll(() => replies.length).toBe(1);
  duplex.cancel();
  await expect
    .poll(async () => (await scrape(metricsUrl))('nv_inference_request_failure', { reason: 'CANCELED' }))
    .toBe(4);
});

test('a caller that does not read pauses a generator, through an ensemble too', async () => {
  const passing = ensemble(
    'e',
    ['x'],
    ['y'],
    [
      ['endless', { x: 'x' }, { y: 'each' }],
      ['plain', { x: 'each' }, { y: 'y' }],
    ],
  );
  const { server, url, grpc } = await serve({ ...echo('plain'), ...passing }, { modelControlMode: 'explicit' });
  let made = 0;
  await server.register('endless', {
    inputs: { x: { datatype: 'FP32', dims: [-1] } },
    outputs: { y: { datatype: 'FP32', dims: [-1] } },
    *stream() {
      for (; ; made++) yield { y: new Float32Array(1 << 17) };
    },
  });
  await server.load('e');
  const x = { name: 'x', datatype: 'FP32', shape: [1] };
  const stream = server.stream('e', { inputs: { x: { data: [1], shape: [1] } } });
  const { socket, send } = await openSocket(url);
  socket.pause();
  send({ id: 'a', model_name: 'e', inputs: [{ ...x, data: [1] }], parameters: { binary_data_output: true } });
  const events = await fetch(`${url}/v2/models/endless/generate_stream`, { method: 'POST', body: '{"x": 1}' });
  grpcClient(grpc)
    .stream()
    .duplex.pause()
    .write({ model_name: 'endless', inputs: [x], raw_input_contents: [Buffer.alloc(4)] });

  const paused = await settled(() => made);
  expect(paused).toBeLessThan(400);
  for (let taken = 0; taken < 40; taken++) await stream.next();
  expect(made).toBeGreaterThan(paused + 20);
  await Promise.all([stream.return(), events.body.cancel()]);
});

test('a caller that falls too far behind a model that cannot pause is cut off', async () => {
  const { server, stats } = await serve(REPEAT, { maxQueueByteSize: 100_000 });
  const stream = server.stream('repeat', repeating([...Array(1000).keys()]));
  await expect.poll(async () => (await stats('repeat')).inference_stats.fail.count).toBe(1);
  const all = await collect(stream);
  expect(all.pop()).toEqual({ code: 'UNAVAILABLE', message: expect.stringContaining('read them faster') });
  expect(all.map(({ OUT }) => OUT)).toEqual([...all.keys()]);
});
