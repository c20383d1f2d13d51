import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { generate } from '../support/python.js';
import { batchesOf, diagnose, serve } from '../support/repository.js';

const saved = mkdtempSync(join(tmpdir(), 'nereid-test-'));

beforeAll(async () => {
  await generate('runtimes/aoti.py', [saved], { folder: saved });
  return () => rmSync(saved, { recursive: true });
});

function files(inputs: string[], outputs: string[], { file = 'package.pt2', config = batchesOf(2) } = {}) {
  const tensors = (names: string[]) => names.map((name) => `{ name: "${name}" data_type: TYPE_FP32 dims: -1 }`);
  return {
    'm/1/model.pt2': readFileSync(join(saved, file)),
    'm/config.pbtxt': `input [${tensors(inputs)}] output [${tensors(outputs)}] ${config}`,
  };
}

const row = (...data: number[]) => ({ data, shape: [1, data.length] });

test.each([
  ['positions', ['INPUT__1', 'INPUT__0'], ['OUTPUT__1', 'OUTPUT__0']],
  ['paths', ['KWARGS[extra][y]', 'ARGS[0]'], ['RESULT[pair][0]', 'RESULT[difference]']],
])('a package serves batches, with tensors named by %s', async (_, [y, x], [sum, difference]) => {
  const { server, batches } = await serve(files([y, x], [sum, difference]));
  const answers = await Promise.all(
    [10, 20].map((value) => server.infer('m', { inputs: { [x]: row(value, 5), [y]: row(1, 2) } })),
  );
  expect(answers.map(({ outputs }) => [...outputs[sum].data, ...outputs[difference].data])).toEqual([
    [11, 7, 9, 3],
    [21, 7, 19, 3],
  ]);
  expect(await batches('m')).toEqual({ 2: 1 });
});

test.each([
  ['Branching.pt2', 'reads a number out of a tensor'],
  ['Masked.pt2', 'size depends on the data'],
  ['package.pt2', undefined],
])('%s batches unasked only if no value steers it', async (file, cause) => {
  const inputs = cause ? ['INPUT__0'] : ['INPUT__0', 'INPUT__1'];
  const { server, batches } = await serve(files(inputs, ['OUTPUT__0'], { file, config: 'max_batch_size: 8' }));
  expect(server.models[0].diagnostics).toMatchObject(cause ? [{ message: expect.stringContaining(cause) }] : []);
  if (!cause) return;
  const values = Array.from({ length: 16 }, (_, index) => 1230 + index);
  const replies = await Promise.all(values.map((value) => server.infer('m', { inputs: { INPUT__0: row(value, 1) } })));
  expect(replies.map(({ outputs }) => outputs.OUTPUT__0.data[1] === 2)).toEqual(values.map((value) => value !== 1234));
  expect(await batches('m')).toEqual({ 1: 16 });
});

test('it takes one row, and a shape that it was not compiled for is the mistake of the caller', async () => {
  const { server } = await serve(files(['INPUT__0', 'INPUT__1'], ['difference'], { config: 'max_batch_size: 32' }));
  const infer = (input) => server.infer('m', { inputs: { INPUT__0: input, INPUT__1: input } });
  expect([...(await infer(row(3, 4))).outputs.difference.data]).toEqual([0, 0]);
  await expect(infer(row(1))).rejects.toMatchObject({
    code: 'INVALID_ARG',
    message: expect.stringContaining('compiled for 2 on axis 1'),
  });
  await expect(infer({ data: Array(40).fill(0), shape: [20, 2] })).rejects.toThrow('compiled for at most 16 on axis 0');
});

test.each([
  [
    ['INPUT__0'],
    ['OUTPUT__0'],
    'input { name: "INPUT__1" data_type: TYPE_FP16 dims: 2 }',
    'FP16 in the config, but FP32 in the package',
  ],
  [['INPUT__0', 'INPUT__1'], ['sum'], '', 'name it one of: RESULT[difference], RESULT[pair][0]'],
  [['KWARGS[extra][y]', 'x'], ['OUTPUT__0'], '', "'x' is not an argument's name"],
])('%#: a config that does not fit it fails at load', async (inputs, outputs, config, words) => {
  expect(await diagnose(files(inputs, outputs, { config }))).toMatchObject([
    { message: expect.stringContaining(words) },
  ]);
});

test('a program that was never compiled gets the call that compiles it', async () => {
  const diagnostics = await diagnose(files(['INPUT__0'], ['OUTPUT__0'], { file: 'program.pt2' }));
  expect(diagnostics).toMatchObject([{ fix: expect.stringContaining('aoti_compile_and_package') }]);
});
