/** How `nereid optimize` measures agreement, picks a winner and writes a config. */

import { join } from 'node:path';
import { expect, test } from 'vitest';
import { DiagnosticCollector } from '../../ts/base/diagnostic.js';
import { configToJson } from '../../ts/config/json.js';
import { parseConfig } from '../../ts/config/parse.js';
import { printConfig } from '../../ts/config/print.js';
import { largestError, measureAgreement } from '../../ts/tools/bench/agreement.js';
import { listCandidates } from '../../ts/tools/optimize/candidates.js';
import { readSampleFile } from '../../ts/tools/optimize/sample-files.js';
import { findFastest } from '../../ts/tools/optimize/timing.js';
import { folder } from '../support/repository.js';

const rows = (...all: number[][]) =>
  all.map((row) => ({ y: { datatype: 'FP32', shape: [1, row.length], data: Float32Array.from(row) } }));
const agree = (task: string, given, wanted, queries?: string[]) =>
  measureAgreement({ task, output: 'y' }, given, wanted, queries);

test('labels agree by the top class, unless the samples have only one', () => {
  expect(agree('classification', rows([9, 1], [5, 4]), rows([2, 1], [4, 5]))).toMatchObject({
    task: 'classification',
    share: 0.5,
  });
  expect(agree('classification', rows([4, 0], [4, 0]), rows([4, 3], [4, 3]))).toEqual({
    task: 'outputs',
    share: 0.4,
    outputError: 0.6,
  });
});

test('embeddings agree by their neighbours, among themselves and in the original index', () => {
  // Three clusters of 11, so that a point's 10 neighbours are the rest of its cluster.
  const points = Array.from({ length: 33 }, (_, at) => [0, 1, 2].map((axis) => Number(axis === at % 3) + at / 1000));
  const turned = points.map(([a, b, c]) => [c, a, b]);
  expect(
    agree('embedding', rows(...points.map((point) => point.map((value) => 2 * value))), rows(...points)).share,
  ).toBe(1);
  expect(agree('embedding', rows(...turned), rows(...points)).share).toBe(0);
  // Two points trade clusters. Each loses all its neighbours, and the 20 others of those clusters lose one.
  const traded = points.with(0, points[1]).with(1, points[0]);
  expect(agree('embedding', rows(...traded), rows(...points)).share).toBeCloseTo(1 - 40 / 330, 9);
});

test('a ranking agrees by the order of documents that share a query', () => {
  const wanted = rows([3], [2], [1], [0], [5]);
  expect(agree('ranking', rows([3], [1], [2], [8], [9]), wanted, ['a', 'a', 'a', 'b', 'b']).share).toBe(3 / 4);
});

test('boxes agree by label and overlap', () => {
  const found = (...boxes: [string, number][]) => {
    const list = boxes.map(([label, xmin]) => ({ label, score: 1, box: { xmin, ymin: 0, xmax: xmin + 99, ymax: 9 } }));
    return Array(7).fill({ y: { datatype: 'BYTES', shape: [1, 1], data: [JSON.stringify(list)] } });
  };
  const given = found(['cat', 5], ['cat', 200], ['dog', 450], ['dog', 900]);
  expect(agree('findings', given, found(['cat', 0], ['dog', 200], ['dog', 400])).share).toBe(1 / 4);
});

test('a channel of small values is not hidden by one of large', () => {
  const output = (scores: number) => [
    { y: { datatype: 'FP32', shape: [1, 2, 3], data: Float32Array.of(600, 600, 600, scores, 0, 0) } },
  ];
  expect(largestError(output(0), output(0.5))).toBe(1);
});

test('NaN, or another size, is an infinite error', () => {
  for (const given of [[Number.NaN, 1], [1], [Infinity, 1]])
    expect(largestError(rows(given), rows([1, 1]))).toBe(Infinity);
  expect(largestError(rows([-Infinity, 1]), rows([-Infinity, 1]))).toBe(0);
});

test('a lead within the noise is no win', () => {
  const timed = (...rates: number[]) => ({ rounds: rates.map((rate) => ({ rowsPerSecond: rate, latencyMs: rate })) });
  const original = timed(100, 100, 100);
  const [slight, erratic, clear, close] = [
    timed(105, 109, 106),
    timed(300, 99, 300),
    timed(150, 120, 130),
    timed(151, 125, 135),
  ];
  expect(findFastest(original, [slight, erratic], 'throughput')).toBe(original);
  expect(findFastest(original, [slight, clear, close], 'throughput')).toBe(clear);
  expect(findFastest(clear, [original], 'latency')).toBe(original);
});

test('the candidates suit the source and the machine, unless they are named', () => {
  const cpu = { hasGpu: false, hasCpuBf16: false };
  const ids = (...args: Parameters<typeof listCandidates>) => listCandidates(...args).map(({ id }) => id);
  expect(ids('onnx', cpu).join()).not.toMatch(/torch|aoti|tensorrt|16/);
  expect(ids('torchscript', { ...cpu, hasGpu: true })).toEqual(expect.arrayContaining(['aoti-fp16', 'tensorrt-int8']));
  expect(ids('onnx', cpu, ['tensorrt', 'openvino-int8'])).toEqual([
    'tensorrt-fp32',
    'tensorrt-fp16',
    'openvino-int8',
    'tensorrt-int8',
  ]);
  expect(() => ids('onnx', cpu, ['aoti'])).toThrow('which this model cannot become');
});

test('a printed config reads back the same', () => {
  const parse = (text: string) => parseConfig(text, () => ({ file: 'config' }), new DiagnosticCollector());
  const config = parse(`backend: "onnxruntime" max_batch_size: 0 version_policy { all {} }
    input { name: "a\\"b" data_type: TYPE_FP32 dims: [-1, 1] reshape { shape: [] } optional: true }
    dynamic_batching { priority_levels: 2 priority_queue_policy { key: 2 value { max_queue_size: 3 } } }
    model_warmup { name: "w" inputs { key: "a" value { data_type: TYPE_FP32 dims: 1 zero_data: false } } }
    metric_tags { key: "team" value: "" } parameters { key: "k" value { string_value: "line\\nbreak" } }`);
  const printed = printConfig(config);
  expect(printed).toContain('max_batch_size: 0\n');
  expect(configToJson(parse(printed))).toBe(configToJson(config));
});

test('pairs of texts are read as a spreadsheet saves them', async () => {
  const file = join(
    folder({ 'pairs.tsv': '\ufeffWho?\t"She said ""Ada""."\t\r\n\r\n"A" or "B"?\tB \r\n' }),
    'pairs.tsv',
  );
  const inputs = ['question', 'context'].map((name) => ({ name, datatype: 'BYTES', shape: [-1, 1] }));
  const { samples } = await readSampleFile(file, { name: 'm', inputs }, {});
  const requests = await Promise.all(samples.map(({ load }) => load()));
  expect(requests.map(({ inputs }) => [...inputs.question.data, ...inputs.context.data])).toEqual([
    ['Who?', 'She said "Ada".'],
    ['"A" or "B"?', 'B'],
  ]);
});
