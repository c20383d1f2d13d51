/** A small request cannot make the server spend much memory: in decoding, in a run, or on its response. */

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { deflateSync, gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { field, integer } from '../../../benches/clients/protobuf.js';
import { residentBytes } from '../../../benches/proc.js';
import { ATTENTION } from '../../../dist/benches/refusals.js';
import { grpcClient, rawCall, rowMessage, serialize } from '../../support/grpc.js';
import { inferOld } from '../../support/old-api.js';
import { COUNT_UP, countUpTo, poolBytes } from '../../support/oversized.js';
import { NEREID, ROOT, startCommand } from '../../support/process.js';
import { echo, folder, model, parameter, serve } from '../../support/repository.js';
import { openSocket } from '../../support/socket.js';

const MIB = 1 << 20;
const naming = (text: string) => expect.stringContaining(text);
const ECHO = echo('m', { config: 'max_batch_size: 1' });
const OLD_SERVICE = '/nvidia.inferenceserver.GRPCService';

function framed(message: Buffer, isCompressed = true): Buffer {
  const prefix = Buffer.of(Number(isCompressed), 0, 0, 0, 0);
  prefix.writeUInt32BE(message.length, 1);
  return Buffer.concat([prefix, message]);
}

function send(grpc: string, frames: Buffer, method = 'ModelInfer', headers = {}) {
  const call = rawCall(grpc, method, { 'grpc-encoding': 'gzip', ...headers });
  call.stream.end(frames);
  return call;
}

const repeated = (bytes: Buffer, count: number) => Buffer.alloc(bytes.length * count, bytes);
const typed = (datatype: string, length: number, contents: Buffer) =>
  Buffer.concat([field(1, 'm'), field(5, field(1, 'x'), field(2, datatype), integer(3, length), field(5, contents))]);

describe('a gRPC message is checked before it is decoded', () => {
  const EMPTY_INPUTS = readFileSync(join(ROOT, 'test/fixtures/faults/empty-inputs.pb.gz'));

  test('so that a list of empty inputs or of typed contents takes little memory', async () => {
    const { grpc, child } = await startCommand([...NEREID, `--model-repository=${folder(ECHO)}`]);
    await grpcClient(grpc).call('ModelInfer', rowMessage('m', 1));
    const before = residentBytes(child.pid, 'VmHWM');
    for (const [message, wanted] of [
      [EMPTY_INPUTS, '--max-request-fields'],
      [gzipSync(typed('INT64', 1, field(3, Buffer.alloc(16 * MIB)))), 'shape does not match'],
      [gzipSync(typed('INT64', 40 * MIB, field(3, Buffer.alloc(40 * MIB)))), 'send raw_input_contents'],
      [gzipSync(typed('BYTES', 1, repeated(field(8), 8 * MIB))), 'shape does not match'],
    ])
      expect(await send(grpc, framed(message)).outcome).toEqual({ code: 'INVALID_ARGUMENT', message: naming(wanted) });
    expect(residentBytes(child.pid, 'VmHWM') - before).toBeLessThan(150 * MIB);
    await grpcClient(grpc).call('ModelInfer', rowMessage('m', 1));
  });

  test.each([
    ['ModelInfer', 'outputs', repeated(field(6), 50_000)],
    ['ModelInfer', 'raw contents', repeated(field(7), 50_000)],
    ['ModelInfer', "a tensor's parameters", field(5, repeated(field(4), 50_000))],
    ['ModelInfer', 'unknown fields', repeated(integer(15, 0), 50_000)],
    ['RepositoryModelLoad', 'parameters', repeated(field(3), 50_000)],
    [`${OLD_SERVICE}/Infer`, 'inputs', field(3, repeated(field(2), 50_000))],
    [`${OLD_SERVICE}/StreamInfer`, 'raw inputs', repeated(field(4), 50_000)],
  ])('in %s, with too many %s, compressed or not', async (method, _, message) => {
    const { grpc } = await serve(ECHO, { maxRequestFields: 100 });
    const path = method.startsWith('/') ? { ':path': method } : {};
    const refusal = { code: 'INVALID_ARGUMENT', message: naming('--max-request-fields') };
    expect(await send(grpc, framed(message, false), method, path).outcome).toEqual(refusal);
    const deflated = { ...path, 'grpc-encoding': 'deflate' };
    expect(await send(grpc, framed(deflateSync(message)), method, deflated).outcome).toEqual(refusal);
  });

  test('and a refusal ends a stream after the answers to those before it', async () => {
    const { grpc } = await serve(ECHO);
    const first = serialize('ModelInfer', { ...rowMessage('m', 1), id: 'first' });
    const { outcome, replies } = send(grpc, Buffer.concat([first, framed(EMPTY_INPUTS)]), 'ModelStreamInfer');
    expect(await outcome).toEqual({ code: 'INVALID_ARGUMENT', message: naming('--max-request-fields') });
    expect(String(Buffer.concat(replies))).toContain('first');
  });

  test('and needs room for what it inflates and decodes to', async () => {
    const files = echo('m', { type: 'INT64' });
    const { grpc, metricsUrl } = await serve(
      files,
      { maxTotalQueueByteSize: 8 * MIB },
      { grpc: { maxInputSize: 16 * MIB } },
    );
    const zeros = (count: number) => send(grpc, framed(gzipSync(typed('INT64', count, field(3, Buffer.alloc(count))))));
    const raw = (bytes: number) => send(grpc, framed(gzipSync(field(7, Buffer.alloc(bytes)))));
    for (const { outcome } of [zeros(MIB), raw(9 * MIB)])
      expect(await outcome).toEqual({ code: 'UNAVAILABLE', message: naming('--max-total-queue-byte-size') });
    expect(await raw(17 * MIB).outcome).toEqual({ code: 'RESOURCE_EXHAUSTED', message: naming('--grpc-max-input') });
    expect(await zeros(MIB / 4).outcome).toMatchObject({ code: 'OK' });
    await expect.poll(poolBytes(metricsUrl, 'queues')).toBe(0);
  });

  test.each([0, 2])('and a large one that fits comes back whole, with compression %i', async (algorithm) => {
    const { grpc } = await serve(echo('m', { type: 'UINT8' }));
    const data = Buffer.alloc(25_000_000, 'seven b');
    const { call } = grpcClient(grpc, { channel: { 'grpc.default_compression_algorithm': algorithm } });
    const inputs = [{ name: 'x', datatype: 'UINT8', shape: [data.length] }];
    const reply = await call('ModelInfer', { model_name: 'm', inputs, raw_input_contents: [data] });
    expect(data.equals(reply.raw_output_contents[0])).toBe(true);
  });
});

/** What each way in says of `count_up`: its error, or 'served'. */
async function countUpEverywhere({ server, url, grpc }, n: number, classification = 0): Promise<string[]> {
  const outputs = [{ name: 'y', parameters: classification ? { classification } : { binary_data: true } }];
  const [json, bytes] = [{ ...countUpTo(n), outputs }, Buffer.from(BigInt64Array.of(BigInt(n)).buffer)];
  const message = {
    model_name: 'count_up',
    inputs: [{ name: 'n', datatype: 'INT64', shape: [1] }],
    outputs: [{ name: 'y', parameters: { classification: { int64_param: classification } } }],
    raw_input_contents: [bytes],
  };
  const request = {
    inputs: { n: { data: BigInt64Array.of(BigInt(n)), shape: [1] } },
    outputs: { y: classification ? { classification } : {} },
  };
  const said = (reply: Promise<unknown>) => reply.then(() => 'served').catch((error) => error.message);
  const classes = classification ? `cls { count: ${classification} }` : '';
  const header = `batch_size: 1 input { name: "n" } output { name: "y" ${classes} }`;
  const response = await fetch(`${url}/v2/models/count_up/infer`, { method: 'POST', body: JSON.stringify(json) });
  const text = await response.text();
  return [
    response.ok ? 'served' : text,
    await said(server.infer('count_up', request)),
    await said(grpcClient(grpc).call('ModelInfer', message)),
    (await (await openSocket(url)).ask({ id: 'a', model_name: 'count_up', ...json })).error ?? 'served',
    (await inferOld(url, 'count_up', header, bytes)).message || 'served',
  ];
}

const everywhere = (said: unknown) => Array(5).fill(said);

describe("a run's memory", () => {
  test.each(['none', 'process'])('is bounded, with isolation %s', async (isolation) => {
    const config = `instance_group { count: 1 kind: KIND_CPU } ${parameter('nereid.isolation', isolation)}`;
    const files = { ...COUNT_UP, 'count_up/config.pbtxt': config };
    const served = await serve(files, { maxTotalRunByteSize: 16 * MIB });
    for (const n of [2_000_000_000, 3 * MIB])
      expect(await countUpEverywhere(served, n)).toEqual(everywhere(naming('--max-total-run-byte-size')));
    expect(await countUpEverywhere(served, MIB)).toEqual(everywhere('served'));
  });

  test("is divided between an isolated model's processes", async () => {
    const config = `instance_group { count: 2 kind: KIND_CPU } ${parameter('nereid.isolation', 'process')}`;
    const served = await serve({ ...COUNT_UP, 'count_up/config.pbtxt': config }, { maxTotalRunByteSize: 16 * MIB });
    const refusal = naming(`${8 * MIB} in each of the model`);
    expect(await countUpEverywhere(served, 1.5 * MIB)).toEqual(everywhere(refusal));
    expect(await countUpEverywhere(served, 0.75 * MIB)).toEqual(everywhere('served'));
  });

  test("keeps a refusal's help as a field when it comes from a worker process", async () => {
    const config = `instance_group { count: 1 kind: KIND_CPU } ${parameter('nereid.isolation', 'process')}`;
    const { server } = await serve(model('m', ATTENTION, config), { maxTotalRunByteSize: 64 * MIB });
    const x = { data: new Float32Array(40_000), shape: [1, 40_000] };
    await expect(server.infer('m', { inputs: { x } })).rejects.toMatchObject({
      help: 'ask for less, or raise --max-total-run-byte-size (the option maxTotalRunByteSize)',
    });
  });

  test('counts what an attention layer needs on the way to a small output', async () => {
    const { server } = await serve(model('m', ATTENTION), { maxTotalRunByteSize: 64 * MIB });
    const attend = (length: number) =>
      server.infer('m', { inputs: { x: { data: new Float32Array(length).fill(1), shape: [1, length] } } });
    await expect(attend(40_000)).rejects.toMatchObject({ code: 'INVALID_ARG', message: naming('--max-total-run') });
    for (let turn = 0; turn < 5; turn++) expect((await attend(2048)).outputs.y.data[0]).toBeCloseTo(1);
  });

  test('returns to the system after a peak', async () => {
    const files = folder(model('m', ATTENTION));
    const { child, call } = await startCommand([...NEREID, `--model-repository=${files}`]);
    const attend = (length: number) =>
      call('/v2/models/m/infer', {
        inputs: [{ name: 'x', datatype: 'FP32', shape: [1, length], data: Array(length).fill(1) }],
      });
    expect((await attend(2)).status).toBe(200);
    const before = residentBytes(child.pid, 'VmRSS');
    for (const length of [4000, 5000, 7000]) expect((await attend(length)).status).toBe(200);
    expect(residentBytes(child.pid, 'VmHWM') - before).toBeGreaterThan(150 * MIB);
    await expect.poll(() => residentBytes(child.pid, 'VmRSS') - before, { timeout: 30_000 }).toBeLessThan(50 * MIB);
  });
});

test('a response is bounded, and so is its JSON', async () => {
  const served = await serve(COUNT_UP, { maxTotalResponseByteSize: 4 * MIB });
  const flag = naming('--max-total-response-byte-size');
  expect(await countUpEverywhere(served, MIB)).toEqual(everywhere(flag));
  expect((await served.call('/v2/models/count_up/infer', countUpTo(400_000))).body.error).toEqual(flag);
  await expect.poll(poolBytes(served.metricsUrl, 'responses')).toBe(0);
  expect(await countUpEverywhere(served, 100_000)).toEqual(everywhere('served'));
  await expect.poll(poolBytes(served.metricsUrl, 'responses')).toBe(0);
});

test('classification gives at most a million classes, and ranks a longer output', async () => {
  const served = await serve(COUNT_UP);
  expect(await countUpEverywhere(served, 1_000_001, 30_000_000)).toEqual(everywhere(naming('the limit is 1000000')));
  expect(await countUpEverywhere(served, 3, 30_000_000)).toEqual(everywhere('served'));
  const outputs = [{ name: 'y', parameters: { classification: 2 } }];
  const { body } = await served.call('/v2/models/count_up/infer', { ...countUpTo(1_000_001), outputs });
  expect(body.outputs[0].data).toEqual(['1000000:1000000', '999999:999999']);
});
