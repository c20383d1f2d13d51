import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { python } from '../support/python.js';
import { batchesOf, diagnose, serve } from '../support/repository.js';

const saved = mkdtempSync(join(tmpdir(), 'nereid-test-'));

beforeAll(async () => {
  await python('aoti.py', saved);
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

test('a shape that it was not compiled for is refused, and not read out of bounds', async () => {
  const { server } = await serve(files(['INPUT__0', 'INPUT__1'], ['OUTPUT__0'], { config: 'max_batch_size: 2' }));
  await expect(server.infer('m', { inputs: { INPUT__0: row(1), INPUT__1: row(1) } })).rejects.toThrow(
    'PyTorch execute failure',
  );
});

test('a program that was never compiled gets the call that compiles it', async () => {
  const diagnostics = await diagnose(files(['INPUT__0'], ['OUTPUT__0'], { file: 'program.pt2' }));
  expect(diagnostics).toMatchObject([{ fix: expect.stringContaining('aoti_compile_and_package') }]);
});
