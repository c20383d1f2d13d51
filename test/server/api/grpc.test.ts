import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect } from 'node:http2';
import { createConnection } from 'node:net';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { credentials } from '@grpc/grpc-js';
import { expect, onTestFinished, test } from 'vitest';
import { certificates } from '../../support/certificates.js';
import { floatsOf, grpcClient, rawCall, rowMessage, serialize } from '../../support/grpc.js';
import { pending, scrape } from '../../support/metrics.js';
import { LOOPBACK, launch, NEREID, ROOT, startCommand } from '../../support/process.js';
import { batchesOf, echo, folder, rowJson, serve, settled } from '../../support/repository.js';

const FILES = { ...echo('now', { config: 'max_batch_size: 1' }), ...echo('held', { config: batchesOf(4) }) };

test('metadata, configs and statistics are those of the HTTP API', async () => {
  const { grpc, get } = await serve(FILES);
  const { call } = grpcClient(grpc);
  expect(await call('ServerLive')).toEqual({ live: true });
  expect(await call('ServerReady')).toEqual({ ready: true });
  expect(await call('ModelReady', { name: 'now', version: '1' })).toEqual({ ready: true });
  expect(await call('ModelReady', { name: 'absent' })).toEqual({ ready: false });
  expect(await call('ServerMetadata')).toEqual(await get('/v2'));
  expect(await call('ModelMetadata', { name: 'now' })).toEqual(await get('/v2/models/now'));
  expect((await call('ModelConfig', { name: 'held' })).config).toMatchObject({
    max_batch_size: 4,
    input: [{ name: 'x', data_type: 'TYPE_FP32', dims: [-1] }],
    dynamic_batching: { max_queue_delay_microseconds: 50_000_000 },
    instance_group: [{ kind: 'KIND_CPU' }],
    parameters: { execute_delay_ms: { string_value: '0' } },
  });
  await call('ModelInfer', rowMessage('now', 1));
  expect(await call('ModelStatistics', { name: 'now' })).toMatchObject(await get('/v2/models/now/stats'));
  await expect(call('ModelMetadata', { name: 'absent' })).rejects.toMatchObject({ code: 'NOT_FOUND' });
});

test('inference goes on while JavaScript is blocked', async () => {
  const { grpc } = await serve(FILES);
  const body = `const call = require('node:http2').connect('http://${grpc}')
    .request({ ':method': 'POST', ':path': '/inference.GRPCInferenceService/ModelInfer', 'content-type': 'application/grpc' });
    call.on('trailers', (trailers) => { console.log(trailers['grpc-status']); process.exit(); });
    call.resume().end(Buffer.from('${serialize('ModelInfer', rowMessage('now', 1)).toString('hex')}', 'hex'));`;
  expect(execFileSync(process.execPath, ['-e', body], { encoding: 'utf8', timeout: 30_000 })).toBe('0\n');
});

test.each([
  ['a value that its type cannot hold', 'INT8', { contents: { int_contents: [128] } }, [], 'is outside the range of'],
  ['FP16 without raw contents', 'FP16', { contents: { fp32_contents: [1] } }, [], 'raw_input_contents'],
  ['both kinds of contents', 'INT8', { contents: { int_contents: [1] } }, [Buffer.of(1)], 'raw_input_contents'],
  ['too many raw contents', 'INT8', {}, [Buffer.of(1), Buffer.of(1)], 'raw_input_contents'],
  ['too few bytes', 'INT32', {}, [Buffer.of(1)], "'x'"],
  ['a negative size', 'INT8', { shape: [-1] }, [Buffer.of(1)], "'x'"],
])('%s is refused', async (_, type, input, raw_input_contents, text) => {
  const { call } = grpcClient((await serve(echo('m', { type }))).grpc);
  const inputs = [{ name: 'x', datatype: type, shape: [1], ...input }];
  await expect(call('ModelInfer', { model_name: 'm', inputs, raw_input_contents })).rejects.toEqual({
    code: 'INVALID_ARGUMENT',
    message: expect.stringContaining(text),
  });
});

test('a deadline or a cancel takes the request out of the queue', async () => {
  const { grpc, metricsUrl, batches } = await serve(FILES);
  const { call } = grpcClient(grpc);
  const cancelled = call('ModelInfer', rowMessage('held', 1));
  await expect.poll(pending(metricsUrl)).toBe(1);
  cancelled.cancel();
  await expect(cancelled).rejects.toMatchObject({ code: 'CANCELLED' });
  const late = call('ModelInfer', rowMessage('held', 1), { deadline: Date.now() + 500 });
  await expect(late).rejects.toMatchObject({ code: 'DEADLINE_EXCEEDED' });
  await expect.poll(pending(metricsUrl)).toBe(0);
  expect((await scrape(metricsUrl))('nv_inference_request_failure', { reason: 'CANCELED' })).toBe(2);
  expect(await batches('held')).toEqual({});
});

/** One call on bare HTTP/2, for what a client library would hide. */
async function bareInfer(address: string, message, headers) {
  const session = connect(`http://${address}`);
  onTestFinished(() => session.destroy());
  const path = '/inference.GRPCInferenceService/ModelInfer';
  const call = session.request({ ':method': 'POST', ':path': path, 'content-type': 'application/grpc', ...headers });
  const [[head], chunks] = await Promise.all([
    once(call, 'response'),
    call.end(serialize('ModelInfer', message)).toArray(),
  ]);
  return { head, body: Buffer.concat(chunks) };
}

test('the server keeps a deadline by itself', async () => {
  const { grpc, metricsUrl } = await serve(FILES);
  const { head } = await bareInfer(grpc, rowMessage('held', 1), { 'grpc-timeout': '50m' });
  expect(head['grpc-status']).toBe('4');
  await expect.poll(pending(metricsUrl)).toBe(0);
});

test("the server keeps a stream's deadline, after its first reply too", async () => {
  const { grpc, metricsUrl } = await serve(FILES);
  const session = connect(`http://${grpc}`);
  onTestFinished(() => session.destroy());
  const path = '/inference.GRPCInferenceService/ModelStreamInfer';
  const headers = { ':method': 'POST', ':path': path, 'content-type': 'application/grpc', 'grpc-timeout': '500m' };
  const call = session.request(headers).resume();
  for (const name of ['now', 'held']) call.write(serialize('ModelInfer', rowMessage(name, 1)));
  expect((await once(call, 'trailers'))[0]['grpc-status']).toBe('4');
  await expect.poll(pending(metricsUrl)).toBe(0);
});

test('a stream batches its requests, answers in order, and outlives a bad one', async () => {
  const { grpc, batches } = await serve(FILES);
  const { duplex, replies, ended } = grpcClient(grpc).stream();
  for (const [index, name] of ['held', 'now', 'absent', 'held', 'held', 'held'].entries())
    duplex.write({ ...rowMessage(name, index), id: `${index}` });
  duplex.end();
  expect(await ended).toBe('OK');
  expect(replies.map(({ infer_response }) => infer_response.id).join('')).toBe('012345');
  expect(replies.map(({ error_message, infer_response }) => error_message || floatsOf(infer_response)[0])).toEqual([
    ...[0, 1, expect.stringContaining("unknown model: 'absent'"), 3, 4, 5],
  ]);
  expect(replies[0].infer_response.parameters.triton_final_response.bool_param).toBe(true);
  expect(await batches('held')).toEqual({ 4: 1 });
});

test('triton_grpc_error ends a stream at its first error', async () => {
  const { grpc } = await serve(FILES);
  const { duplex, ended } = grpcClient(grpc, { headers: { triton_grpc_error: 'true' } }).stream();
  duplex.write(rowMessage('absent', 1));
  expect(await ended).toBe('NOT_FOUND');
});

test('cancelling a stream cancels all its requests', async () => {
  const { grpc, metricsUrl } = await serve(FILES);
  const { duplex } = grpcClient(grpc).stream();
  for (const value of [1, 2, 3]) duplex.write(rowMessage('held', value));
  await expect.poll(pending(metricsUrl)).toBe(3);
  duplex.cancel();
  await expect.poll(pending(metricsUrl)).toBe(0);
});

test('replies that wait their turn stop a stream from being read', async () => {
  const { grpc, stats, post } = await serve(FILES);
  const { duplex, replies, ended } = grpcClient(grpc).stream();
  const inputs = [{ name: 'x', datatype: 'FP32', shape: [1, 1 << 18] }];
  const large = { model_name: 'now', inputs, raw_input_contents: [Buffer.alloc(1 << 20)] };
  for (const request of [rowMessage('held', 1), ...Array(128).fill(large)]) duplex.write(request);
  duplex.end();
  expect(await settled(async () => (await stats('now')).inference_count)).toBeLessThanOrEqual(64);
  await Promise.all([1, 2, 3].map((x) => post('held', rowJson(x))));
  expect([await ended, replies.length]).toEqual(['OK', 129]);
});

test('health follows readiness', async () => {
  const good = grpcClient((await serve(FILES)).grpc);
  expect(await good.call('Check')).toEqual({ status: 'SERVING' });
  const bad = grpcClient((await serve({ 'broken/1/model.onnx': 'no' }, { exitOnError: false })).grpc);
  expect(await bad.call('Check')).toEqual({ status: 'NOT_SERVING' });
  expect(await bad.call('ServerReady')).toEqual({ ready: false });
});

test('closing answers what it has, and waits for no idle peer', async () => {
  const { server, grpc, metricsUrl } = await serve(FILES);
  const { call, stream, health } = grpcClient(grpc);
  const [idle, busy] = [stream(), stream()];
  const watch = health.Watch({}).on('error', () => {});
  await once(watch, 'data');
  const [host, port] = grpc.split(':');
  const silent = createConnection(Number(port), host).on('error', () => {});
  onTestFinished(() => void silent.destroy());
  busy.duplex.write(rowMessage('held', 1));
  const unary = call('ModelInfer', rowMessage('held', 2));
  await expect.poll(pending(metricsUrl)).toBe(2);

  await server.close({ timeoutMs: 3_600_000 });
  expect(floatsOf(await unary)).toEqual([2]);
  expect(await Promise.all([idle.ended, busy.ended])).toEqual(['UNAVAILABLE', 'UNAVAILABLE']);
  expect(floatsOf(busy.replies[0].infer_response)).toEqual([1]);
});

test('requests may be compressed, and responses are if a flag asks', async () => {
  const zeros = rowMessage('now', ...Array(1000).fill(0));
  const flags = [`--model-repository=${folder(FILES)}`, '--grpc-infer-response-compression-level=high'];
  const { grpc } = await startCommand([...NEREID, ...flags]);
  for (const algorithm of [1, 2]) {
    const { call } = grpcClient(grpc, { channel: { 'grpc.default_compression_algorithm': algorithm } });
    expect(floatsOf(await call('ModelInfer', zeros))).toHaveLength(1000);
  }
  const accept = { 'grpc-accept-encoding': 'gzip' };
  const { body } = await bareInfer(grpc, zeros, accept);
  expect([body[0], gunzipSync(body.subarray(5)).length > 4000]).toEqual([1, true]);
  expect((await bareInfer((await serve(FILES)).grpc, zeros, accept)).body[0]).toBe(0);
});

test('a request over the limit is refused', async () => {
  const { call, stream } = grpcClient((await serve(FILES, {}, { grpc: { maxInputSize: 1000 } })).grpc);
  const [large, { duplex, replies, ended }] = [rowMessage('now', ...Array(1000).fill(0)), stream()];
  for (const request of [rowMessage('now', 7), large]) duplex.write(request);
  expect([await ended, replies.length]).toEqual(['RESOURCE_EXHAUSTED', 1]);
  await expect(call('ModelInfer', large)).rejects.toEqual({
    code: 'RESOURCE_EXHAUSTED',
    message: expect.stringContaining('--grpc-max-input-size (the option grpc.maxInputSize)'),
  });
  expect(floatsOf(await call('ModelInfer', rowMessage('now', 1)))).toEqual([1]);
});

test('keep-alive pings drop a peer that has gone silent', async () => {
  const flags = [`--model-repository=${folder(FILES)}`, '--grpc-keepalive-time=100', '--grpc-keepalive-timeout=100'];
  const [host, port] = (await startCommand([...NEREID, ...flags])).grpc.split(':');
  const socket = createConnection(Number(port), host);
  const [emptySettings, ping] = [Buffer.from('000000040000000000', 'hex'), Buffer.from('000008060000000000', 'hex')];
  socket.write(Buffer.concat([Buffer.from('PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n'), emptySettings]));
  expect(Buffer.concat(await socket.toArray()).includes(ping)).toBe(true);
});

test('a connection is asked to leave when it is old', async () => {
  const flags = [`--model-repository=${folder(FILES)}`, '--grpc-max-connection-age=100'];
  const session = connect(`http://${(await startCommand([...NEREID, ...flags])).grpc}`);
  onTestFinished(() => session.destroy());
  expect((await once(session, 'goaway'))[0]).toBe(0);
});

test('an old connection is asked to leave at once, and its calls end after the grace', async () => {
  const flags = [`--model-repository=${folder(FILES)}`, '--grpc-max-connection-age=500'];
  const { grpc } = await startCommand([...NEREID, ...flags, '--grpc-max-connection-age-grace=500']);
  const { stream } = rawCall(grpc);
  const closed = new Promise((resolve) => stream.on('close', resolve));
  stream.end(serialize('ModelInfer', rowMessage('held', 1)));
  expect((await once(stream.session, 'goaway'))[0]).toBe(0);
  await closed;
});

test('a call whose message is missing or badly framed is told what is wrong', async () => {
  const { grpc } = await serve(FILES);
  const message = serialize('ModelInfer', rowMessage('now', 1));
  const flagged = (flag: number) => Buffer.concat([Buffer.of(flag), message.subarray(1)]);
  for (const [body, headers, code, problem] of [
    [Buffer.alloc(0), {}, 'INTERNAL', 'no request message'],
    [message.subarray(0, -1), {}, 'INTERNAL', 'in the middle of a message'],
    [flagged(1), {}, 'INTERNAL', 'no grpc-encoding'],
    [flagged(2), {}, 'INTERNAL', 'flag is 2'],
    [message, { 'grpc-encoding': 'snappy' }, 'UNIMPLEMENTED', 'use gzip or deflate'],
  ] as const) {
    const { stream, outcome } = rawCall(grpc, 'ModelInfer', headers);
    stream.end(body);
    expect(await outcome).toEqual({ code, message: expect.stringContaining(problem) });
  }
});

test('TLS, with and without client certificates', async () => {
  const { ca, key, cert } = certificates();
  const flags = [`--model-repository=${folder(FILES)}`, `--grpc-server-cert=${cert}`, `--grpc-server-key=${key}`];
  const outcomes = async (...more: string[]) => {
    const { grpc } = await startCommand([...NEREID, ...flags, ...more]);
    const channel = { 'grpc.ssl_target_name_override': 'localhost' };
    const tls = (...files: string[]) => credentials.createSsl(...files.map((file) => readFileSync(file)));
    return Promise.all(
      [undefined, tls(ca), tls(ca, key, cert)].map((secure) =>
        grpcClient(grpc, { secure, channel })
          .call('ModelInfer', rowMessage('now', 7))
          .then(floatsOf, ({ code }) => code),
      ),
    );
  };
  expect(await outcomes('--grpc-use-ssl=true')).toEqual(['UNAVAILABLE', [7], [7]]);
  expect(await outcomes('--grpc-use-ssl-mutual=true', `--grpc-root-cert=${ca}`)).toEqual([
    ...['UNAVAILABLE', 'UNAVAILABLE', [7]],
  ]);
});

test('a file that is no certificate stops the start', async () => {
  const file = join(ROOT, 'package.json');
  const flags = ['--grpc-use-ssl=true', `--grpc-server-cert=${file}`, `--grpc-server-key=${file}`];
  const { code, output } = await launch([...NEREID, `--model-repository=${folder(FILES)}`, ...flags, ...LOOPBACK])
    .ended;
  expect([code, output]).toEqual([1, expect.stringContaining('gRPC cannot use these TLS files')]);
});
