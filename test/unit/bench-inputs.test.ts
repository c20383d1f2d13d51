import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import type { InferRequest } from '../../ts/protocol/types.js';
import { readInputFile } from '../../ts/tools/bench/input-file.js';
import { openBenchModel } from '../../ts/tools/bench/model.js';
import type { BenchTarget } from '../../ts/tools/bench/target.js';
import { createWorkload } from '../../ts/tools/bench/workload.js';
import { folder } from '../support/repository.js';

interface Given {
  file?: unknown;
  shapes?: Record<string, number[]>;
  batchSize?: number;
  config?: object;
}

/** The first `count` sends to a model whose inputs are written as `name TYPE -1,4`. */
async function sent(declared: string[], { file, shapes = {}, batchSize, config }: Given = {}, count = 1) {
  const inputs = declared
    .map((text) => text.split(' '))
    .map(([name, datatype, shape]) => ({ name, datatype, shape: shape.split(',').map(Number) }));
  const requests: InferRequest[] = [];
  const target = {
    open: async () => ({ inputs }),
    config: async () => ({ max_batch_size: 8, ...config }),
    prepare: (_: string, request: InferRequest) => async () => requests.push(request),
  } as unknown as BenchTarget;
  const path = file && join(folder({ 'in.json': typeof file === 'string' ? file : JSON.stringify(file) }), 'in.json');
  const workload = createWorkload(target, await openBenchModel(target, 'm', undefined), {
    streams: path ? await readInputFile(path) : [],
    shapes: new Map(Object.entries(shapes)),
    batchSize,
    text: 'hello',
    isZero: false,
    isOneOfMany: false,
    sequenceLength: undefined,
  });
  for (let index = 0; index < count; index++) await workload.send(index, new AbortController().signal);
  return requests;
}

const BERT = ['input_ids INT64 -1,-1', 'attention_mask INT64 -1,-1', 'token_type_ids INT64 -1,-1'];

describe('generated inputs', () => {
  test('floats differ from one request to the next', async () => {
    const requests = await sent(['x FP32 -1,64'], {}, 8);
    expect(new Set(requests.map(({ inputs }) => inputs.x.data.join())).size).toBe(8);
  });

  test('tokens are attended to, and their masks follow their length', async () => {
    const [{ inputs }] = await sent(BERT, { shapes: { input_ids: [3] } });
    expect(inputs).toEqual({
      input_ids: { datatype: 'INT64', shape: [1, 3], data: BigInt64Array.of(1n, 1n, 1n) },
      attention_mask: { datatype: 'INT64', shape: [1, 3], data: BigInt64Array.of(1n, 1n, 1n) },
      token_type_ids: { datatype: 'INT64', shape: [1, 3], data: BigInt64Array.of(0n, 0n, 0n) },
    });
  });

  test.each([
    [BERT, {}, [1, 128]],
    [BERT, { batchSize: 4, config: { max_batch_size: 0 } }, [4, 128]],
    [['x FP32 -1,3,-1,-1'], { shapes: { '': [3, 5, 7] }, batchSize: 2 }, [2, 3, 5, 7]],
    [['x FP32 -1,3,-1,-1'], { shapes: { x: [4, 3, 5, 7] } }, [4, 3, 5, 7]],
    [['x BYTES -1,-1'], {}, [1, 1]],
  ])('%j with %j has the shape %j', async (declared, given, shape) => {
    expect(Object.values((await sent(declared, given))[0].inputs)[0].shape).toEqual(shape);
  });

  test('half-precision values vary, from 0 to below 1', async () => {
    const { data } = (await sent(['x FP16 -1,1000']))[0].inputs.x;
    expect(Math.max(...data)).toBeLessThan(0x3c00);
    expect(new Set(data).size).toBeGreaterThan(100);
  });

  test('an optional input is sent only if --shape names it', async () => {
    const [declared, config] = [['x FP32 -1,2', 'seed INT32 -1,1'], { input: [{ name: 'seed', optional: true }] }];
    expect(Object.keys((await sent(declared, { config }))[0].inputs)).toEqual(['x']);
    expect(Object.keys((await sent(declared, { config, shapes: { seed: [1] } }))[0].inputs)).toEqual(['x', 'seed']);
  });
});

describe('a file', () => {
  test('of v2 requests, one on each line, keeps long integers, outputs and parameters', async () => {
    const line = (data: string) =>
      `{"name":"stray","inputs":[{"name":"x","datatype":"INT64","shape":[1,2],"data":[[${data}]]}],"outputs":[{"name":"y","parameters":{"classification":2}}],"parameters":{"top_k":5}}\n`;
    const requests = await sent(['x INT64 -1,2'], { file: line('9007199254740993, 1') + line('3, 4') }, 3);
    expect(requests.map(({ inputs }) => inputs.x.data[0])).toEqual([9007199254740993n, 3n, 9007199254740993n]);
    expect(requests[0]).toMatchObject({ outputs: { y: { classification: 2 } }, parameters: { top_k: 5 } });
  });

  test("of perf_analyzer's repeats each entry for the batch, in each of its forms", async () => {
    const data = [{ x: [1, 2] }, { x: { content: [3], shape: [1] } }, { x: { b64: 'BQAAAAYAAAA=' } }];
    const requests = await sent(['x INT32 -1,-1'], { file: { data }, batchSize: 2 }, 3);
    expect(requests.map(({ inputs: { x } }) => [x.shape, [...x.data]])).toEqual([
      [
        [2, 2],
        [1, 2, 1, 2],
      ],
      [
        [2, 1],
        [3, 3],
      ],
      [
        [2, 2],
        [5, 6, 5, 6],
      ],
    ]);
  });

  test('of streams gives each sequence its own', async () => {
    const file = { data: [[{ x: ['a'] }, { x: ['b'] }], [{ x: ['c'] }]] };
    const requests = await sent(['x BYTES -1,1'], { file, config: { sequence_batching: {} } }, 2);
    expect(requests.map(({ inputs, sequence: { start, end } }) => [inputs.x.data[0], start, end])).toEqual([
      ['a', true, false],
      ['b', false, true],
      ['c', true, true],
    ]);
    expect(new Set(requests.map(({ sequence }) => sequence.id)).size).toBe(2);
  });

  test('with one input suits a model that names its only input otherwise', async () => {
    const [{ inputs }] = await sent(['input__0 FP16 -1,2'], { file: { data: [{ images: [1, -2] }] } });
    expect(inputs.input__0.data).toEqual(Uint16Array.of(0x3c00, 0xc000));
  });
});

const request = (x: object) => ({ inputs: [{ name: 'x', datatype: 'INT8', shape: [1, 2], data: [1, 2], ...x }] });

test.each([
  [{ file: '{"inputs": [' }, 'in.json is not JSON: '],
  [{ file: { data: [] } }, 'holds no request; write a v2 request'],
  [{ file: request({ data: [1, 200] }) }, "request 1: input 'x' is INT8, which cannot hold its element 1, 200"],
  [{ file: request({ data: [1, 2.5] }) }, 'cannot hold its element 1, 2.5'],
  [{ file: request({ data: [1] }) }, 'has 1 values, but its shape [1,2] needs 2'],
  [{ file: request({ shape: [2] }) }, 'has the shape [2], but the model takes [-1,2]'],
  [{ file: request({ datatype: 'FP32' }) }, 'is FP32, but the model takes INT8'],
  [{ file: request({}), batchSize: 2 }, 'leave out --batch-size'],
  [{ file: { data: [{ x: [1, 2] }, {}] } }, "request 2 lacks the model's input 'x'"],
  [{ file: { data: [{ x: [1, 2], X: [1] }] } }, "input 'X' is not one of the model's; did you mean `x`?"],
  [{ shapes: { x: [3] } }, "--shape gives input 'x' the shape [3], but it takes [2]"],
  [{ shapes: { '': [7] } }, '--shape=7 fits no input of the model; it has x [2]'],
  [{ shapes: { y: [2] } }, "--shape names no input of the model: 'y'"],
])('%j is refused with its cause', async (given, message) => {
  await expect(sent(['x INT8 -1,2'], given)).rejects.toThrow(message);
});
