/** What has hurt the users of other servers, where no test of one part shows that it cannot happen here. */

import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { onnx, scale } from '../../support/onnx.js';
import { NEREID, startCommand } from '../../support/process.js';
import {
  batchesOf,
  diagnose,
  echo,
  folder,
  model,
  parameter,
  row,
  rowJson,
  serve,
  write,
} from '../../support/repository.js';

const eventually = (read) => expect.poll(read, { timeout: 20_000 });
const PAIR = { datatype: 'FP32', dims: [1, 2] };

/** Registers `m`, whose calls do not return until they are released. */
async function holdingModel(server) {
  const calls: { signal: AbortSignal; release(): void }[] = [];
  const execute = ({ x }, { signal }) =>
    new Promise((resolve) => calls.push({ signal, release: () => resolve({ y: x.data }) }));
  await server.register('m', { inputs: { x: PAIR }, outputs: { y: PAIR }, execute });
  return calls;
}

test('slow loads, more than there are threads for, delay no request and no health check', async () => {
  const warmup = 'inputs { key: "x" value { data_type: TYPE_FP32 dims: 1 zero_data: true } }';
  const config = `model_warmup { name: "w" batch_size: 1 ${warmup} }`;
  const names = [...'abcde'];
  const files = Object.assign(model('m', scale(2)), ...names.map((name) => echo(name, { delayMs: 600_000, config })));
  const { call, url, printed } = await startCommand([
    ...NEREID,
    `--model-repository=${folder(files)}`,
    '--model-control-mode=explicit',
    '--load-model=m',
  ]);
  for (const name of names) call(`/v2/repository/models/${name}/load`).catch(() => {});
  await printed(/(loading: [a-e]:1.*){4}/s);
  for (let count = 0; count < 20; count++) {
    expect((await call('/v2/models/m/infer', rowJson(1, 2))).body.outputs[0].data).toEqual([2, 4]);
    expect((await fetch(`${url}/v2/health/ready`)).status).toBe(200);
  }
  expect((await call('/v2/repository/index', { ready: true })).body).toMatchObject([{ name: 'm' }]);
});

test('the event loop turns while an inference runs', async () => {
  const { server } = await serve(echo('m', { dims: '1, 1', delayMs: 2000 }));
  let [turns, isDone] = [0, false];
  const running = server.infer('m', row(1)).finally(() => {
    isDone = true;
  });
  for (; turns < 100 && !isDone; turns++) await setImmediate();
  expect(turns).toBe(100);
  await running;
});

test('a load that fails through the API never makes the server unready, and one at the start only until mended', async () => {
  const broken = Object.assign({}, ...['first', 'second', 'later'].map((name) => model(name, Buffer.from('junk'))));
  const options = { modelControlMode: 'explicit', models: ['first', 'second'], exitOnError: false };
  const { url, call, root } = await serve(broken, options);
  const after = async (action: string) => [
    (await call(`/v2/repository/models/${action}`)).status,
    (await fetch(`${url}/v2/health/ready`)).ok,
  ];
  expect(await after('first/unload')).toEqual([200, false]);
  write(root, model('second', scale(1)));
  expect(await after('second/load')).toEqual([200, true]);
  expect(await after('later/load')).toEqual([400, true]);
});

test('max_queue_size holds for requests that come in one burst', async () => {
  const policy = 'default_queue_policy { max_queue_size: 3 }';
  const { server } = await serve(echo('m', { config: batchesOf(8, policy) }));
  const outcomes = Array.from({ length: 50 }, () =>
    server.infer('m', row(1)).then(
      () => 'ran',
      ({ code }) => code,
    ),
  );
  expect(await Promise.all(outcomes.slice(3))).toEqual(Array(47).fill('UNAVAILABLE'));
  await server.close();
  expect(await Promise.all(outcomes.slice(0, 3))).toEqual(Array(3).fill('ran'));
});

test('a model that is running is told when its HTTP caller hangs up', async () => {
  const { server, post } = await serve({});
  const [calls, abort] = [await holdingModel(server), new AbortController()];
  post('m', rowJson(1, 2), { signal: abort.signal }).catch(() => {});
  await eventually(() => calls.length).toBe(1);
  expect(calls[0].signal.aborted).toBe(false);
  abort.abort();
  await eventually(() => calls[0].signal.aborted).toBe(true);
  calls[0].release();
});

test.each([
  ['INT8', '128'],
  ['UINT8', '-1'],
  ['INT32', '2147483648'],
  ['INT64', '9223372036854775808'],
  ['UINT64', '18446744073709551616'],
])('an integer outside %s is a 400, and does not wrap', async (type, value) => {
  const { call } = await serve(echo('m', { type }));
  const body = `{"inputs": [{"name": "x", "datatype": "${type}", "shape": [1], "data": [${value}]}]}`;
  expect(await call('/v2/models/m/infer', body)).toEqual({
    status: 400,
    body: { error: expect.stringMatching(`input 'x'.*expected an integer from .*got .${value}`) },
  });
});

const HAS_TASKSET = spawnSync('taskset', ['--version']).status === 0;

test.runIf(HAS_TASKSET)('in a cpuset of one core, one core is what is counted', async () => {
  const [, core] = /Cpus_allowed_list:\s*(\d+)/.exec(readFileSync('/proc/self/status', 'utf8'));
  const repository = folder(model('m', scale(2), parameter('intra_op_thread_count', 2)));
  const { post, printed } = await startCommand(['taskset', '-c', core, ...NEREID, `--model-repository=${repository}`]);
  await printed(/\b1 core.*\[too-many-threads\]/);
  expect((await post('m', rowJson(1, 2))).status).toBe(200);
});

test.each([
  [
    '-1 for an axis that is fixed',
    [2],
    'output { name: "y" data_type: TYPE_FP32 dims: [-1] }',
    'loose-dims',
    'dims: [2]',
  ],
  [
    'a batch size for an output exported with one row',
    [1, 2],
    'max_batch_size: 8',
    'cannot-batch',
    'max_batch_size: 0',
  ],
])('%s is told what to write', async (_, dims, config, code, words) => {
  const file = onnx({
    inputs: { x: ['FP32', dims.length > 1 ? ['batch', 2] : dims] },
    outputs: { y: ['FP32', dims] },
    nodes: [['y', 'Identity', ['x']]],
  });
  expect(await diagnose(model('m', file, config))).toMatchObject([
    { code, message: expect.stringContaining("'y'"), fix: expect.stringContaining(words) },
  ]);
});
