/** Models in JavaScript and TypeScript. */

import { once } from 'node:events';
import { readdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { threadId } from 'node:worker_threads';
import { NereidError } from 'nereid-server';
import { expect, test } from 'vitest';
import { scale } from '../../support/onnx.js';
import { launch, ROOT, script, succeed } from '../../support/process.js';
import {
  batchesOf,
  collect,
  diagnose,
  folder,
  memoryLog,
  model,
  parameter,
  row,
  serve,
  write,
} from '../../support/repository.js';

const TENSORS = { inputs: { x: { datatype: 'FP32', dims: [-1] } }, outputs: { y: { datatype: 'FP32', dims: [1] } } };

const source = (members: string, before = '') => `import { defineModel } from 'nereid-server/model';
${before}
export default defineModel({ ...${JSON.stringify(TENSORS)}, maxBatchSize: 4, ${members} });`;

const y = async (server, ...x: number[]) => [...(await server.infer('m', row(...x))).outputs.y.data];

test('TypeScript needs no config, build or install, and may import its own files and packages', async () => {
  const files = {
    'm/1/model.ts': source(
      'execute: ({ x }) => ({ y: x.data.map((value: number) => value * Factor.Three + offset + Number(threadId > 0)) })',
      "import { threadId } from 'node:worker_threads'; import offset from 'offset'; import { Factor, type Unused } from './factor.js';",
    ),
    'm/1/factor.ts': 'export enum Factor { Three = 3 }\nexport interface Unused {}',
    'm/1/node_modules/offset/index.js': 'module.exports = 100;',
  };
  const { server, root, get } = await serve(files);
  const before = readdirSync(root, { recursive: true });
  expect(await y(server, 2)).toEqual([107]);
  expect(await get('/v2/models/m')).toMatchObject({
    platform: 'javascript',
    inputs: [{ name: 'x', datatype: 'FP32', shape: [-1, -1] }],
  });
  expect(readdirSync(root, { recursive: true })).toEqual(before);
});

test('a model gets whole batches as typed arrays, and a config can still set its batching', async () => {
  const { server } = await serve({
    'm/1/model.js': source(
      `setup: ({ settings }) => Number(settings.base),
       execute: ({ x }, { state }) => ({ y: x.data.map((value) => state + 10 * x.shape[0] + value) })`,
    ),
    'm/config.pbtxt': `${batchesOf(3)} ${parameter('base', 500)}`,
  });
  expect(await Promise.all([1, 2, 3].map((x) => y(server, x)))).toEqual([[531], [532], [533]]);
});

test('each instance has a thread, and each is torn down by a reload', async () => {
  const { logger, log } = memoryLog();
  const version = (factor: number) => ({
    'm/1/model.js': source(
      `instances: 2, setup: () => console.log('up', threadId), teardown: () => console.log('down', threadId),
       execute: ({ x }) => ({ y: x.data.map((value) => value * ${factor}) })`,
      "import { threadId } from 'node:worker_threads'; setInterval(() => {}, 1000);",
    ),
  });
  const { server, root } = await serve(version(2), { logger });
  const threads = (event: string) =>
    [...log().matchAll(new RegExp(`m:1: ${event} (\\d+)`, 'g'))].map(([, id]) => Number(id)).sort();
  const first = threads('up');
  expect(new Set([...first, threadId]).size).toBe(3);
  write(root, version(3));
  await server.load('m');
  expect(await y(server, 1)).toEqual([3]);
  await expect.poll(() => threads('down')).toEqual(first);
});

test('a model calls others, even while the server closes', async () => {
  const call =
    "async execute({ x }, { infer }) { await sleep(100); return (await infer('triple', { inputs: { x } })).outputs; }";
  const files = {
    'm/1/model.js': source(call, "import { setTimeout as sleep } from 'node:timers/promises';"),
    ...model('triple', scale(3, ['batch', 1])),
  };
  const { server } = await serve(files);
  expect((await Promise.all([y(server, 2), server.close()]))[0]).toEqual([6]);
});

test("an exception fails only its own request, and is logged at the TypeScript's line", async () => {
  const { logger, log } = memoryLog();
  const body = "execute({ x }) {\n if (x.data.includes(13)) throw new Error('unlucky');\n return { y: x.data }; }";
  const { server } = await serve(
    { 'm/1/model.ts': source(body, 'type Gone = 1;\n\n'), 'm/config.pbtxt': batchesOf(2) },
    { logger },
  );
  const [good, bad] = await Promise.allSettled([y(server, 1), y(server, 13)]);
  expect([good.value, bad.reason.code, bad.reason.message]).toEqual([[1], 'INTERNAL', "model 'm': unlucky"]);
  expect(log()).toMatch(/Error: unlucky\n.*model\.ts:6:/);
});

test.each(['process.exit(3)', "await new Promise(() => setImmediate(() => { throw new Error('stray'); }))"])(
  'a thread that dies by %s is replaced',
  async (death) => {
    const { logger, log } = memoryLog();
    const { server } = await serve(
      { 'm/1/model.js': source(`async execute({ x }) { if (x.data[0] === 13) ${death}; return { y: x.data }; }`) },
      { logger },
    );
    await expect(y(server, 13)).rejects.toThrow('its thread stopped');
    expect(await y(server, 1)).toEqual([1]);
    expect(log()).toMatch(/is restarted in 100 ms.*(code 3|stray)/);
  },
);

test.each([
  ['bad syntax', 'const a = 1;\nconst b: = 2;', /model\.ts:2: /],
  ['a missing package', "import 'absent';", /Cannot find package 'absent'/],
  ['no default export', 'export const model = {};', /export default defineModel/],
  ['a misspelt member', source('exceute() {}'), /did you mean `execute`/],
  [
    'a wrong data type',
    source("execute() {}, inputs: { x: { datatype: 'FLOAT', dims: [1] } }"),
    /'datatype' in tensor 'x' takes one of/,
  ],
  [
    'a setup that throws',
    source("instances: 2, execute() {}, setup() { throw new Error('no weights'); }"),
    /no weights\n.*model\.ts:3/,
  ],
])('%s fails the load', async (_, text, message) => {
  expect(await diagnose({ 'm/1/model.ts': text })).toMatchObject([
    { file: 'm/1/model.ts', message: expect.stringMatching(message) },
  ]);
});

test.each([
  [() => ({ z: [1] }), 'INTERNAL', "has no output 'z'"],
  [() => ({}), 'INTERNAL', "did not return output 'y'"],
  [() => ({ y: Int32Array.of(1) }), 'INTERNAL', "output 'y' is a Int32Array, which cannot hold FP32"],
  [() => ({ y: { data: [1, 2], shape: [1, 2] } }), 'INTERNAL', "output 'y' has the shape [1,2], and not [1,1]"],
  [() => Promise.reject(new NereidError('INVALID_ARG', 'too short')), 'INVALID_ARG', 'too short'],
])('a registered %s is told to the caller', async (execute, code, text) => {
  const { server } = await serve({});
  await server.register('m', { ...TENSORS, maxBatchSize: 1, execute });
  await expect(y(server, 1)).rejects.toMatchObject({ code, message: expect.stringContaining(text) });
});

test('a batch must state a shape that its length does not settle, and a lone request has its context', async () => {
  const { server } = await serve({});
  const definition = {
    inputs: TENSORS.inputs,
    outputs: { y: TENSORS.inputs.x },
    execute: (_, { parameters }) => ({ y: [parameters?.n ?? 0, 1] }),
  };
  await server.register('m', { ...definition, maxBatchSize: 4 });
  await expect(y(server, 1)).rejects.toThrow('give it as { data, shape }');
  await server.register('m', definition);
  const { outputs } = await server.infer('m', { inputs: { x: { data: [0], shape: [1] } }, parameters: { n: 7 } });
  expect([...outputs.y.data]).toEqual([7, 1]);
});

test("a generator sees its request's parameters, may fail midway, and is ended when its caller leaves", async () => {
  const { server } = await serve({});
  const ended = new EventTarget();
  await server.register('m', {
    ...TENSORS,
    maxBatchSize: 1,
    async *stream(_, { parameters, signal }) {
      try {
        yield { y: [parameters.first] };
        if (parameters.fails) throw new Error('midway');
        await once(signal, 'abort');
        yield { y: [0] };
      } finally {
        ended.dispatchEvent(new Event(`${signal.aborted}`));
      }
    },
  });
  const failing = server.stream('m', { ...row(0), parameters: { first: 7, fails: true } });
  expect(await collect(failing)).toEqual([{ y: 7 }, { code: 'INTERNAL', message: "model 'm': midway" }]);
  const left = once(ended, 'true');
  for await (const _ of server.stream('m', { ...row(0), parameters: { first: 8 } })) break;
  await left;
});

test('neither a thread nor a registered model keeps the process alive, or prints', async () => {
  const root = folder({ 'm/1/model.js': source("execute({ x }) { console.log('noise'); return { y: x.data }; }") });
  const body = `const server = await createServer({ modelRepository: '${root}' });
    await server.register('r', { ...${JSON.stringify(TENSORS)}, maxBatchSize: 1, execute: async ({ x }, { infer }) => (await infer('m', { inputs: { x } })).outputs });
    console.log((await server.infer('r', { inputs: { x: { data: [5], shape: [1, 1] } } })).outputs.y.data[0]);`;
  expect(await succeed(script(body))).toBe('5\n');
});

test('defineModel derives the types of inputs, outputs and state', async () => {
  const tensors =
    "inputs: { text: { datatype: 'BYTES', dims: [1] }, n: { datatype: 'INT64', dims: [1], optional: true } }, outputs: { y: { datatype: 'FP32', dims: [1] } }";
  const lines = [
    'setup: () => 2, execute: ({ text, n }, { state }) => ({ y: text.data.map((it) => it.length * state + Number(n?.data[0])) })',
    'async *stream() { yield { y: new Float32Array(1) }; }',
    'execute: ({ txet }) => ({ y: [1] })',
    'execute: ({ n }) => ({ y: [n.shape.length] })',
    'execute: () => ({ y: new Int32Array(1) })',
  ].map((members) => `defineModel({ ${tensors}, ${members} });`);
  const cwd = folder({
    'main.mts': `import { defineModel } from 'nereid-server/model'; ${lines.join('\n')}`,
    'node_modules/': '',
  });
  symlinkSync(ROOT, join(cwd, 'node_modules/nereid-server'));
  const tsc = [join(ROOT, 'node_modules/.bin/tsc'), '--strict', '--noEmit', '--module', 'nodenext', 'main.mts'];
  const { output } = await launch(tsc, { cwd }).ended;
  expect([...output.matchAll(/^(\S+)\((\d+),/gm)].map(([, file, line]) => `${file}:${line}`)).toEqual(
    [3, 4, 5].map((line) => `main.mts:${line}`),
  );
});

test('a model loads with no deprecated call, on this Node', async () => {
  const { logger, log } = memoryLog();
  const { server } = await serve({ 'm/1/model.ts': source('execute: () => ({ y: [1] })') }, { logger });
  expect(await y(server, 0)).toEqual([1]);
  expect(log()).not.toContain('Deprecation');
});
