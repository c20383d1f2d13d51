import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Worker } from 'node:worker_threads';
import { AbortError, attachServer, createServer, NereidError } from 'nereid-server';
import { describe, expect, test } from 'vitest';
import { scale } from '../../support/onnx.js';
import { launch, ROOT, script, succeed } from '../../support/process.js';
import { batchesOf, echo, folder, model, row, serve } from '../../support/repository.js';

describe('infer and stream', () => {
  test('inputs are copied before the call returns', async () => {
    const { server } = await serve(model('m', scale(2), batchesOf(2)));
    const request = { inputs: { x: { data: Float32Array.of(0, 1, 2).subarray(1), shape: [1, 2] } }, id: 'mine' };
    const [answer, parts] = [server.infer('m', request), server.stream('m', request)];
    request.inputs.x.data.fill(9);
    request.id = 'the next';
    const expected = {
      id: 'mine',
      modelName: 'm',
      modelVersion: '1',
      outputs: { y: { datatype: 'FP32', shape: [1, 2], data: Float32Array.of(2, 4) } },
    };
    expect(await answer).toEqual(expected);
    expect([await parts.next(), await parts.next()]).toEqual([{ done: false, value: expected }, { done: true }]);
  });

  test('leaving a stream takes its request out of the queue', async () => {
    const { server, stats } = await serve(model('m', scale(2), batchesOf(2)));
    await server.stream('m', row(1, 2)).return();
    expect((await stats('m')).inference_stats.fail.count).toBe(1);
  });

  test('plain arrays take the type that the model wants, exactly', async () => {
    const { server } = await serve(echo('m', { type: 'INT64' }));
    const infer = (data) => server.infer('m', { inputs: { x: { data, shape: [2] } } });
    expect((await infer([1, 2n ** 62n + 1n])).outputs.y.data).toEqual(BigInt64Array.of(1n, 2n ** 62n + 1n));
    expect((await infer([-0, 0])).outputs.y.data).toEqual(BigInt64Array.of(0n, 0n));
    expect((await infer([0, 2 ** 60])).outputs.y.data[1]).toBe(2n ** 60n);
    await expect(infer([1, '2'])).rejects.toThrow("element 1 is '2', not a number");
    await expect(infer([1, null])).rejects.toThrow('element 1 is null');
    await expect(infer([[1, 2]])).rejects.toThrow('flatten the array');
    await expect(infer([1, 1.5])).rejects.toThrow("input 'x': element 1: expected an integer");
    await expect(infer(Int32Array.of(1, 2))).rejects.toThrow("data-type is 'INT32', but model 'm' expects 'INT64'");
  });

  test('strings are text, or bytes on request', async () => {
    const { server } = await serve(echo('m', { type: 'STRING' }));
    const inputs = (data) => ({ x: { data, shape: [2] } });
    expect((await server.infer('m', { inputs: inputs(['é', Buffer.from('b')]) })).outputs.y.data).toEqual(['é', 'b']);
    const jpeg = inputs([Uint8Array.of(0xff, 0xd8), '']);
    await expect(server.infer('m', { inputs: jpeg })).rejects.toThrow('{ binary: true }');
    expect((await server.infer('m', { inputs: jpeg, outputs: { y: { binary: true } } })).outputs.y.data).toEqual([
      Uint8Array.of(0xff, 0xd8),
      new Uint8Array(),
    ]);
  });

  test('every failure is a NereidError with a code', async () => {
    const { server } = await serve(echo('m'));
    const x = { data: Float32Array.of(1), shape: [1] };
    const failures = [
      [server.infer('absent', { inputs: { x } }), 'NOT_FOUND', 'Request for unknown model'],
      [server.infer('m', { input: { x } }), 'INVALID_ARG', 'did you mean `inputs`?'],
      [server.infer('m', { inputs: { x: x.data } }), 'INVALID_ARG', 'must be { data, shape }'],
      [server.infer('m', { inputs: { x: { ...x, shape: [2] } } }), 'INVALID_ARG', 'Expected 8, got 4'],
      [server.infer('m', { inputs: { x: { ...x, shape: [-1] } } }), 'INVALID_ARG', 'a list of sizes'],
      [
        server.infer('m', { inputs: { x: { ...x, datatype: 'INT32' } } }),
        'INVALID_ARG',
        'Float32Array, which cannot hold INT32',
      ],
      [server.infer('m', { inputs: { x: { data: ['a', 1], shape: [2] } } }), 'INVALID_ARG', 'strings'],
      [server.stream('absent', { inputs: { x } }).next(), 'NOT_FOUND', 'absent'],
      [createServer({ modelRepository: [] }), 'INVALID_ARG', 'one or more paths'],
      [createServer({ modelRepo: '.' }), 'INVALID_ARG', "unknown key 'modelRepo'"],
      [server.listen({ httpPort: '80' }), 'INVALID_ARG', 'an integer from 0 to 65535'],
    ].map(async ([call, code, words]) => {
      const error = await call.catch((thrown) => thrown);
      expect(error).toBeInstanceOf(NereidError);
      expect(error).toMatchObject({ code, message: expect.stringContaining(words) });
    });
    await Promise.all(failures);
  });

  test('an abort carries its reason', async () => {
    const { server } = await serve(echo('m', { config: batchesOf(2) }));
    const error = await server.infer('m', row(1), { signal: AbortSignal.timeout(1) }).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(AbortError);
    expect(error.cause.name).toBe('TimeoutError');
    await expect(server.infer('m', row(1), { signal: AbortSignal.abort() })).rejects.toBeInstanceOf(AbortError);
  });
});

describe('close', () => {
  test('answers what is queued, without its delay, and refuses the rest', async () => {
    const { server } = await serve(echo('m', { config: batchesOf(2) }));
    const [queued, closed] = [server.infer('m', row(5)), server.close()];
    await expect(server.infer('m', row(1))).rejects.toMatchObject({ code: 'UNAVAILABLE' });
    expect((await queued).outputs.y.data).toEqual(Float32Array.of(5));
    await closed;
    await expect(server.metadata('m')).rejects.toThrow('the server is closed');
  });

  test('fails what outlasts its timeout', async () => {
    const { server } = await serve(echo('m', { delayMs: 3000, config: 'max_batch_size: 1' }));
    const outcomes = Promise.allSettled([server.infer('m', row(1)), server.infer('m', row(2))]);
    await server.close({ timeoutMs: 10 });
    expect(await outcomes).toMatchObject([{ reason: { code: 'UNAVAILABLE' } }, { reason: { code: 'UNAVAILABLE' } }]);
  });

  const start = (files) => `const server = await createServer({ modelRepository: ${JSON.stringify(folder(files))} });
    const infer = () => server.infer('m', { inputs: { x: { data: [1, 2], shape: [1, 2] } } });`;

  test.each([
    [
      'after close',
      "await server.listen({ httpPort: 0, httpAddress: '127.0.0.1' }); await infer(); await server.close();",
    ],
    ['with no close, if it never listened', 'await infer();'],
  ])('a script ends by itself %s, having printed nothing and taken no signal', async (_, body) => {
    const check = "if (process.listenerCount('SIGTERM') + process.listenerCount('SIGINT') > 0) process.exitCode = 9;";
    expect(await launch(script(start(model('m', scale(1))) + body + check)).ended).toMatchObject({
      code: 0,
      output: '',
    });
  });

  test.each([
    ['a stream of batches', model('m', scale(1))],
    ['a batch that will not end', echo('m', { delayMs: 600_000, config: 'max_batch_size: 1' })],
  ])('process.exit during %s is clean', async (_, files) => {
    const body = 'for (let i = 0; i < 5000; i++) infer(); setTimeout(() => process.exit(7), 5);';
    expect(await launch(script(start(files) + body)).ended).toMatchObject({ code: 7, output: '' });
  });
});

describe('worker threads', () => {
  function inWorker(engineId: number, body: string): Worker {
    const source = `const { workerData, parentPort } = require('node:worker_threads');
      import(${JSON.stringify(join(ROOT, 'dist/ts/index.js'))}).then(async ({ attachServer }) => {
        const server = attachServer(workerData);
        const infer = (value) => server.infer('m', { inputs: { x: { data: [value, 0], shape: [1, 2] } } });
        ${body}
      });`;
    return new Worker(source, { eval: true, workerData: engineId });
  }

  test('two use one engine at once, and their requests share batches', async () => {
    const { server, batches } = await serve(model('m', scale(2), batchesOf(2)));
    // Each sends one request at a time, so a batch of two always has a row from both.
    const answers = [0, 1000].map(async (base) => {
      const worker = inWorker(
        server.engineId,
        `const seen = [];
         for (let i = 0; i < 200; i++) seen.push((await infer(${base} + i)).outputs.y.data[0]);
         await server.close();
         parentPort.postMessage(seen);`,
      );
      const [[seen], [code]] = await Promise.all([once(worker, 'message'), once(worker, 'exit')]);
      expect([seen, code]).toEqual([Array.from({ length: 200 }, (_, index) => 2 * (base + index)), 0]);
    });
    await Promise.all(answers);
    expect(await batches('m')).toEqual({ 2: 200 });
  });

  test('one that is terminated takes its queued requests with it', async () => {
    const { server, stats } = await serve(model('m', scale(2), batchesOf(2)));
    const worker = inWorker(server.engineId, "infer(1); parentPort.postMessage('queued');");
    await once(worker, 'message');
    await worker.terminate();
    expect(await stats('m')).toMatchObject({ inference_count: 0, inference_stats: { fail: { count: 1 } } });
    expect(await Promise.all([server.infer('m', row(1, 2)), server.infer('m', row(3, 4))])).toHaveLength(2);
  });

  test('a closed server cannot be used or attached to', async () => {
    const { server } = await serve(model('m', scale(2)));
    const attached = attachServer(server.engineId);
    await server.close();
    await expect(attached.infer('m', row(1, 2))).rejects.toThrow('the server is closed');
    expect(() => attachServer(server.engineId)).toThrow('is open in this process');
  });
});

test("the README's example runs, and prints what it says", async () => {
  const [, example] = /```js\n(.*?)```/s.exec(readFileSync(join(ROOT, 'README.md'), 'utf8'));
  const [, promised] = /console\.log.*\/\/ (.*)/.exec(example);
  expect((await succeed([process.execPath, '--input-type=module', '-e', example])).trim()).toBe(promised);
});
