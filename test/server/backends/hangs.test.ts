/** Runs that do not end, in models that are not isolated: when their callers leave, and at the time limit. */

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { field, integer } from '../../../benches/clients/protobuf.js';
import { grpcClient } from '../../support/grpc.js';
import { ELEMENT, onnx } from '../../support/onnx.js';
import { NEREID, startCommand } from '../../support/process.js';
import { everywhere, inferEverywhere, inferOver, PROTOCOLS, scalars } from '../../support/protocols.js';
import { PATIENTLY } from '../../support/python-models.js';
import { readinessDuring } from '../../support/readiness.js';
import { batchesOf, echo, folder, memoryLog, model, parameter, rowJson, serve } from '../../support/repository.js';
import { ISOLATED, workersOf } from '../../support/workers.js';

const fault = (path: string) => readFileSync(join(import.meta.dirname, '../../fixtures/faults', path));
const limit = (seconds: number) => parameter('nereid.hang_timeout_seconds', seconds);

const OVERDUE = /m:1: an instance has not answered for [\d.]+ s, and may be hung/;

/** y = n, after as many rounds as the greatest n of the batch. */
const BATCHED_LOOP = (() => {
  const scalar = field(2);
  const value = (number: number, name: string, type: number, ...shape: Buffer[]) =>
    field(number, field(1, name), field(2, field(1, integer(1, type), ...shape)));
  const copy = (from: string, to: string) => field(1, field(1, from), field(2, to), field(4, 'Identity'));
  const body = [
    ...[copy('go', 'goOn'), copy('v', 'next'), field(2, 'body')],
    ...[
      value(11, 'round', ELEMENT.INT64, scalar),
      value(11, 'go', ELEMENT.BOOL, scalar),
      value(11, 'v', ELEMENT.INT64),
    ],
    ...[value(12, 'goOn', ELEMENT.BOOL), value(12, 'next', ELEMENT.INT64)],
  ];
  const attribute = field(5, field(1, 'body'), field(6, ...body), integer(20, 5));
  const inputs = ['most', 'always', 'n'].map((name) => field(1, name));
  const start = onnx({
    inputs: { n: ['INT64', ['batch', 1]] },
    outputs: { y: ['INT64', ['batch', 1]] },
    nodes: [
      ['most', 'ReduceMax', ['n'], { keepdims: 0 }],
      ['always', 'Equal', ['most', 'most']],
    ],
  });
  // Protobuf merges a message that comes twice.
  return Buffer.concat([start, field(7, field(1, ...inputs, field(2, 'y'), field(4, 'Loop'), attribute))]);
})();

describe('an ONNX loop of 10¹² rounds', () => {
  const looping = (config?: string) => model('m', fault('loop/1/model.onnx'), config);
  const rounds = (count: number) => ({ inputs: { n: { data: BigInt64Array.of(BigInt(count)), shape: [1] } } });
  const once = async (server) => (await server.infer('m', rounds(1))).outputs.y.data[0];

  /** Fills both instances, and leaves. */
  async function abandonTwice(server, send: (signal: AbortSignal) => Promise<unknown>) {
    const leaving = new AbortController();
    const calls = Promise.allSettled([send(leaving.signal), send(leaving.signal)]);
    const isBlocked = () =>
      server.infer('m', rounds(1), { signal: AbortSignal.timeout(500) }).then(
        () => false,
        () => true,
      );
    await expect.poll(isBlocked, PATIENTLY).toBe(true);
    leaving.abort();
    await calls;
  }

  test.each([
    ['in the server', undefined],
    ['in worker processes', ISOLATED],
  ])('stops when its callers have left, on every protocol, %s', async (_, config) => {
    const { logger, log } = memoryLog();
    const { server, ...served } = await serve(looping(config), { logger });
    for (const protocol of PROTOCOLS) {
      await abandonTwice(server, (signal) => inferOver(protocol, served, 'm', scalars('INT64', { n: 1e12 }), signal));
      expect(await once(server)).toBeCloseTo(Math.sin(1));
    }
    // It waits for both instances.
    await server.close({ timeoutMs: 600_000 });
    expect(log()).not.toMatch(/hung|killed/);
  });

  test('goes on in a batch while one of its callers waits', async () => {
    const files = model('m', BATCHED_LOOP, `${batchesOf(2)} ${limit(2)} ${parameter('nereid.batching', 'on')}`);
    const { logger, log } = memoryLog();
    const { server } = await serve(files, { logger });
    const send = (count: bigint, signal?: AbortSignal) =>
      server.infer('m', { inputs: { n: { data: BigInt64Array.of(count), shape: [1, 1] } } }, { signal });
    const leaving = new AbortController();
    const [left, waiting] = [send(10n ** 12n, leaving.signal).catch(() => {}), send(1n)];
    await expect.poll(log, PATIENTLY).toMatch(OVERDUE);
    leaving.abort();
    await left;
    expect([...(await waiting).outputs.y.data]).toEqual([1n]);
    expect(log()).toContain('a run was stopped as hung');
  });

  test("stops in the test of a model's rows too", async () => {
    const { server } = await serve(model('m', BATCHED_LOOP, `${batchesOf(2)} instance_group { count: 1 }`));
    const request = { inputs: { n: { data: BigInt64Array.of(10n ** 12n), shape: [1, 1] } } };
    const signal = AbortSignal.timeout(500);
    await Promise.allSettled([1, 2].map(() => server.infer('m', request, { signal })));
    // It waits for the instance.
    await expect(server.close({ timeoutMs: 600_000 })).resolves.toBeUndefined();
  });

  test('is logged, is not ready, and is stopped at the limit while its caller waits', async () => {
    const { logger, log } = memoryLog();
    const { server, get, grpc } = await serve(looping(`instance_group { count: 1 } ${limit(3)}`), { logger });
    const stuck = server.infer('m', rounds(1e12)).catch(({ message }) => message);
    const { call } = grpcClient(grpc);
    const [reasons] = await Promise.all([
      readinessDuring(get, stuck),
      expect.poll(() => call('ModelReady', { name: 'm' }), PATIENTLY).toEqual({ ready: false }),
    ]);
    expect(reasons).toContain('no instance of the model has answered');
    expect(await stuck).toBe("model 'm': a run was stopped as hung (nereid.hang_timeout_seconds is 3)");
    expect(log()).toMatch(OVERDUE);
    expect(await once(server)).toBeCloseTo(Math.sin(1));
    expect([await get('/v2/models/m/ready'), workersOf()]).toMatchObject([{ ready: true }, []]);
  });
});

test.runIf(process.platform === 'linux')('a runtime that cannot stop is left, and its model isolated', async () => {
  const root = folder(echo('m', { delayMs: 1e9, config: `max_batch_size: 1 instance_group { count: 1 } ${limit(1)}` }));
  const { child, call, get, printed, ended } = await startCommand([...NEREID, `--model-repository=${root}`]);
  const infer = async () => (await call('/v2/models/m/infer', rowJson(1))).body.error;
  expect((await Promise.all([infer(), infer()])).sort()).toEqual([
    "model 'm' is being loaded again, since its instances hung",
    "model 'm': an instance was abandoned as hung (nereid.hang_timeout_seconds is 1)",
  ]);
  await printed(/successfully loaded 'm'[\s\S]*successfully loaded 'm'/);
  expect([await get('/v2/models/m/ready'), workersOf(child.pid).length]).toMatchObject([{ ready: true }, 1]);
  expect(await infer()).toContain('worker process was killed as hung');
  child.kill('SIGTERM');
  expect((await ended).code).toBe(0);
});

describe('a JavaScript call that never returns', () => {
  const TENSORS = { inputs: { x: { datatype: 'INT32', dims: [1] } }, outputs: { y: { datatype: 'INT32', dims: [1] } } };
  const scripted = (members: string) => `export default { ...${JSON.stringify(TENSORS)}, ${members} };`;
  const request = (x: number) => ({ inputs: { x: { data: Int32Array.of(x), shape: [1] } } });
  const y = (server, x: number) =>
    server.infer('m', request(x)).then(
      ({ outputs }) => outputs.y.data[0],
      ({ message }) => message,
    );

  test.each([
    ['waits', fault('never_returns/1/model.js')],
    ['spins', scripted('concurrency: 4, execute({ x }) { while (x.data[0] === 13); return { y: x.data }; }')],
  ])('and %s is logged, is not ready, and loses its thread at the limit', async (_, source) => {
    const { logger, log } = memoryLog();
    const { server, get } = await serve({ 'm/1/model.js': source, 'm/config.pbtxt': limit(3) }, { logger });
    const stuck = y(server, 13);
    expect(await readinessDuring(get, stuck)).toContain('no instance of the model has answered');
    expect(await stuck).toBe("model 'm': its thread was stopped as hung (nereid.hang_timeout_seconds is 3)");
    expect([await y(server, 1), await get('/v2/models/m/ready')]).toMatchObject([1, { ready: true }]);
    expect(log()).toMatch(OVERDUE);
  });

  test('fails at the limit on every protocol, and the next call is answered', async () => {
    const config = `instance_group { count: ${PROTOCOLS.length} } ${limit(1)}`;
    const served = await serve({ 'm/1/model.js': fault('never_returns/1/model.js'), 'm/config.pbtxt': config });
    const stuck = PROTOCOLS.map((protocol) => inferOver(protocol, served, 'm', scalars('INT32', { x: 13 })));
    expect(await Promise.all(stuck)).toEqual(everywhere(expect.stringContaining('its thread was stopped as hung')));
    expect(await inferEverywhere(served, 'm', scalars('INT32', { x: 1 }))).toEqual(everywhere(1));
  });

  test('does not hold up an unload', async () => {
    const files = { 'm/1/model.js': fault('never_returns/1/model.js'), 'm/config.pbtxt': limit(1) };
    const { server } = await serve(files);
    const stuck = y(server, 13);
    await server.unload('m');
    expect(await stuck).toContain('as hung');
  });

  test('in a registered function is given up and told so, while a quiet stream goes on', async () => {
    const { server } = await serve({}, { backendConfig: { '*': { 'nereid.hang_timeout_seconds': '1' } } });
    let release: () => void;
    const released = new Promise<void>((resolve) => (release = resolve));
    await server.register('quiet', {
      ...TENSORS,
      async *stream({ x }) {
        await released;
        yield { y: x.data };
      },
    });
    await server.register('m', {
      ...TENSORS,
      execute: ({ x }, { signal }) =>
        x.data[0] === 13 ? new Promise(() => signal.addEventListener('abort', release)) : { y: x.data },
    });
    const first = server.stream('quiet', request(5)).next();
    expect(await y(server, 13)).toBe("model 'm': a call was given up as hung (nereid.hang_timeout_seconds is 1)");
    expect([await y(server, 1), (await first).value.outputs.y.data[0]]).toEqual([1, 5]);
  });
});
