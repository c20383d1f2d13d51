import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import type { ModelBenchResult } from '../../../ts/tools/bench/results.js';
import { bench, plainServer } from '../../support/bench.js';
import { LOOKUP, scale } from '../../support/onnx.js';
import { echo, ensemble, folder, model, REPEAT, serve } from '../../support/repository.js';

const sum = ({ steps }: ModelBenchResult, key: 'succeeded' | 'failed' | 'rows') =>
  steps.reduce((total, step) => total + step[key], 0);

const X = [{ name: 'x', datatype: 'FP32', shape: [-1, 2] }];

describe('against a server', () => {
  test("counts what the server's statistics count", async () => {
    const { url, stats } = await serve(echo('m', { dims: '3', config: 'max_batch_size: 8' }));
    const { code, results, output } = await bench([`--url=${url}`, '--concurrency=1:3:2', '--batch-size=2']);
    const [[measured], counted] = [results.models, await stats('m')];
    expect(code).toBe(0);
    expect(results).toMatchObject({ formatVersion: 1, mode: 'concurrency', target: `${url}, binary tensors` });
    expect(measured.steps.map(({ level }) => level)).toEqual([1, 3]);
    expect(sum(measured, 'succeeded') + measured.untimedRequests).toBe(counted.inference_stats.success.count);
    expect(sum(measured, 'rows') + 2 * measured.untimedRequests).toBe(counted.inference_count);
    expect(measured.steps[0].meanBatchSize).toBe(2);
    expect(output).toContain('m, step 2 of 2, concurrency 3: ');
    expect(output).toMatch(/concurrency +requests\/s +rows\/s +p50 ms +p90 ms +p95 ms +p99 ms +max ms +batch +failed/);
  });

  test('sends as many requests as a rate plans, and says what it cannot tune', async () => {
    const { url, stats } = await serve(echo('m', { dims: '3' }));
    const { results, stdout } = await bench([`--url=${url}`, '--rate=100,200', '--latency-budget=60000ms']);
    expect(results.models[0].steps.map(({ succeeded }) => succeeded)).toEqual([5, 10]);
    // The check, and a fifth as many again to warm up.
    expect((await stats('m')).inference_count).toBe(1 + 6 + 12);
    expect(stdout).toContain('to have them measured, run this on its machine with --model-repository');
  });

  test('sends JSON and headers to a server with no extensions, and counts its failures', async () => {
    const { url, requests } = await plainServer(X, (count) =>
      count > 2 && count % 2 ? [503, { error: 'busy' }] : [200, {}],
    );
    const { code, results, stdout } = await bench([
      'm',
      `--url=${url}`,
      '--rate=200',
      '--header=X-Key: secret',
      '--input-data=zero',
    ]);
    expect(requests[0]).toMatchObject({
      headers: { 'x-key': 'secret' },
      body: { inputs: [{ name: 'x', datatype: 'FP32', shape: [1, 2], data: [0, 0] }] },
    });
    expect(results.models[0].steps[0]).toMatchObject({ succeeded: 5, failed: 5 });
    expect(stdout).toContain('error: 5 failed at 200 requests/s: busy');
    expect(JSON.stringify(results)).not.toContain('secret');
    expect(code).toBe(1);
  });

  test('gives up on a server that never answers', async () => {
    const { url } = await plainServer(X, () => undefined);
    const { code, output } = await bench(['m', `--url=${url}`, '--timeout=2']);
    // On a slow machine, the metadata may be what comes too late.
    expect(output).toMatch(/error: .*no answer (in )?2 s/);
    expect(code).toBe(1);
  });

  test('streams from a decoupled model over a WebSocket, and refuses it over HTTP', async () => {
    const { url, stats } = await serve(REPEAT);
    expect((await bench([`--url=${url}`])).stdout).toContain('pass --url=ws://HOST:PORT');
    const { code, results } = await bench([`--url=${url.replace('http', 'ws')}`, '--shape=2', '--input-data=zero']);
    const [measured] = results.models;
    expect(code).toBe(0);
    await expect
      .poll(async () => (await stats('repeat')).inference_stats.success.count, { timeout: 30_000 })
      .toBe(sum(measured, 'succeeded') + measured.untimedRequests);
  });

  test('ends every sequence that it starts, with more callers than slots', async () => {
    const stateful = 'max_batch_size: 1 sequence_batching { max_sequence_idle_microseconds: 600000000 }';
    const { url, stats } = await serve({
      ...echo('m', { dims: '1', config: stateful }),
      ...ensemble('outer', ['x FP32 1'], ['y FP32 1'], [['m', { x: 'x' }, { y: 'y' }]], 'max_batch_size: 1'),
    });
    const { code, results } = await bench(['m', 'outer', `--url=${url}`, '--concurrency=3', '--sequence-length=4']);
    const sequences = results.models.reduce((total, it) => total + sum(it, 'succeeded') + it.untimedRequests, 0);
    expect(code).toBe(0);
    expect((await stats('m')).inference_count).toBe(4 * sequences);
  });
});

describe('in-process', () => {
  test('compares every model, and goes on past those that it cannot measure', async () => {
    const root = folder({
      ...model('a', scale(2)),
      ...echo('b', { type: 'FP16', dims: '2', config: 'max_batch_size: 4' }),
      ...model('broken', Buffer.from('not a model')),
      ...echo('image', { dims: '3, -1, -1' }),
      ...echo('text', { type: 'BYTES' }),
      ...REPEAT,
    });
    const { code, stdout, results } = await bench([`--model-repository=${root}`]);
    expect(Object.fromEntries(results.models.map(({ name, error }) => [name, error]))).toEqual({
      a: undefined,
      b: undefined,
      broken: expect.stringContaining('model.onnx'),
      image: "input 'x' has the shape [3,-1,-1], where -1 is any size; pass --shape=x:3,SIZE,SIZE",
      repeat: expect.stringContaining('--shape=DELAY:SIZE'),
      text: undefined,
    });
    expect(stdout).toMatch(
      /Comparison\n\nmodel +platform +agreement +latency ms +speed +best rows\/s.*\na +onnxruntime_onnx +100% +\S+ +1× /,
    );
    // The identity gives half of what `a` does.
    expect(stdout).toMatch(/^b +identity +50% /m);
    expect(code).toBe(1);
  });

  test("sends a file's requests in turn, and shows those that the model fails", async () => {
    const { results, stdout } = await bench(['--model-repository=models', '--input-data=in.json', '--rate=200'], {
      ...model('models/m', LOOKUP),
      'in.json': JSON.stringify({ data: [{ x: [2] }, { x: [7] }] }),
    });
    expect(results.models[0].steps[0]).toMatchObject({ succeeded: 5, failed: 5 });
    expect(stdout).toMatch(/error: 5 failed at 200 requests\/s: .*idx=7/);
  });

  test.each([
    [[6, 8.001], 0, 'the answers to 2 requests match validation_data'],
    [[6, 9], 1, "request 2: validation_data for 'y' differs from the model's answer"],
    [[6], 1, 'has 1 values, and the model gave the shape [2,2]'],
  ])('checks the answers against validation_data: %j', async (last, status, message) => {
    const { code, stdout } = await bench(
      ['--model-repository=models', '--input-data=in.json', '--batch-size=2', '--rate=20'],
      {
        ...model('models/m', scale(2)),
        'in.json': JSON.stringify({
          data: [{ x: [1, 2] }, { x: [3, 4] }],
          validation_data: [{ y: [2, 4] }, { y: last }],
        }),
      },
    );
    expect([code, stdout]).toEqual([status, expect.stringContaining(message)]);
  });

  test('tries other settings without touching the repository', async () => {
    const config = 'max_batch_size: 2 instance_group { kind: KIND_CPU count: 1 }';
    const args = ['--model-repository=models', '--concurrency=4', '--latency-budget=60000'];
    const { code, cwd, results, html } = await bench(args, model('models/m', scale(2), config));
    const { trials } = results.models[0].advice;
    expect(code).toBe(0);
    expect(trials.slice(0, 4)).toMatchObject([
      { maxBatchSize: 2, instances: 1, isCurrent: true },
      { maxBatchSize: 1, instances: 1, steps: [{ failed: 0, meanBatchSize: 1 }] },
      { maxBatchSize: 4, instances: 1, steps: [{ failed: 0 }] },
      { instances: 2, steps: [{ failed: 0 }] },
    ]);
    expect(html).toContain('budget, 60000 ms');
    expect(readFileSync(join(cwd, 'models/m/config.pbtxt'), 'utf8')).toBe(config);
  });
});

test('the page loads nothing, and escapes what comes from outside', async () => {
  const name = '<img src=x>"&';
  const { url } = await plainServer([{ ...X[0], name: '<b>' }], (count) =>
    count === 5 ? [500, { error: '</p><script>\x1b[2J' }] : [200, {}],
  );
  const { html, stdout } = await bench([name, 'other', `--url=${url}`, '--rate=200']);
  const tags = new Set(html.match(/(?<=<)\w+/g));
  expect([...tags].sort().join(' ')).toBe(
    'circle div h1 h2 html meta p path polyline rect style svg table td text th title tr',
  );
  expect(html).toContain('&#60;img src=x&#62;&#34;&#38;');
  expect(html).toContain('&#60;/p&#62;&#60;script&#62;');
  expect(html).not.toMatch(/NaN|undefined|url\(|@import|href/);
  expect(html + stdout).not.toContain('\x1b');
});

test.each([
  [['--concurrency=4:1'], '--concurrency takes a list such as 1,4,16 or a range'],
  [['--rate=5', '--concurrency=2'], 'pass --concurrency or --rate, not both'],
  [['--html=missing/report.html'], '--html cannot write missing/report.html; name a file in a folder that exists'],
  [['--url=grpc://127.0.0.1'], 'gRPC is not supported'],
])('%j is refused with its cause', async (args, message) => {
  expect(await bench(args)).toMatchObject({ code: 1, output: expect.stringContaining(message) });
});
