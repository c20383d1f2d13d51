/** Models that turn a small input into much memory, and calls to them. */

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { scrape } from './metrics.js';
import { ROOT } from './process.js';
import { model } from './repository.js';

const fault = (name: string) => model(name, readFileSync(join(ROOT, 'test/fixtures/faults', name, '1/model.onnx')));

/** y = 0, 1, … n − 1, as INT64. */
export const COUNT_UP = fault('count_up');
/** y = x, a million times. */
export const WIDE_ANSWER = fault('wide_answer');
export const WIDE_BYTES = 4_000_000;

export const countUpTo = (n: number) => ({ inputs: [{ name: 'n', datatype: 'INT64', shape: [1], data: [n] }] });

export const WIDE_JSON = {
  inputs: [{ name: 'x', datatype: 'FP32', shape: [1], data: [1] }],
  parameters: { binary_data_output: true },
};

export const WIDE_MESSAGE = {
  model_name: 'wide_answer',
  inputs: [{ name: 'x', datatype: 'FP32', shape: [1], contents: { fp32_contents: [1] } }],
};

/** For `expect.poll`: the bytes in use of one of the server's pools. */
export function poolBytes(metricsUrl: string, pool: 'queues' | 'responses') {
  return async () => (await scrape(metricsUrl))('nereid_pool_used_bytes', { pool });
}
