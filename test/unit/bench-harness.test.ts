/** The parts of `npm run bench` that decide whether its figures are fair. */

import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { summarize } from '../../benches/aims.js';
import { takeTurn } from '../../benches/turn.js';
import { inBatches, type Workload } from '../../benches/workload.js';

/** A workload whose request `n` is the row `rows[n]`, and whose right answer is that row again. */
function echoing(rows: number[][]): Workload {
  const answers = rows.map((row) => Float32Array.from(row));
  const requests = answers.map((data) => ({ x: { datatype: 'FP32' as const, shape: [1, data.length], data } }));
  return { models: ['m'], output: 'y', callers: 2, requests, answers, tolerance: 0, inWholePasses: true };
}

test('only rows of one length share a batch, and their answers go with them', () => {
  const { requests, answers } = inBatches(echoing([[1], [2, 3], [4], [5]]), 2);
  expect(requests.map(({ x }) => [x.shape, [...x.data]])).toEqual([
    [
      [2, 1],
      [1, 4],
    ],
    [[1, 1], [5]],
    [
      [1, 2],
      [2, 3],
    ],
  ]);
  expect(answers.map((answer) => [...answer])).toEqual([[1, 4], [5], [2, 3]]);
});

test.each([0, 0.02])('a turn of %d s in whole passes charges each row the mean cost of all', async (seconds) => {
  const workload = echoing([[1], [2], [3]]);
  const costs = [1, 10, 100];
  let spent = 0;
  const send = async (index: number) => {
    await setImmediate();
    spent += costs[index % 3];
    return () => workload.answers[index % 3];
  };
  expect(await takeTurn([send, send], workload, seconds, () => spent)).toMatchObject({ cpuMicrosecondsPerRow: 37 });
});

test("a turn fails on another request's answer", async () => {
  const workload = echoing([[1], [2]]);
  const send = async () => () => workload.answers[0];
  await expect(takeTurn([send], workload, 0, () => 0)).rejects.toThrow('request 1 got a wrong answer');
});

test('the summary judges the median of each figure', () => {
  const summary = summarize([
    { work: 'a', turns: [1, 3, 2], atMost: 2 },
    { work: 'b', turns: [1, 9, 2], atLeast: 3 },
    { work: 'c', turns: [], unit: 'ms', atMost: 10 },
  ]);
  expect(summary.split('\n').slice(2)).toEqual([
    '| a | 2× (1 to 3) | at most 2× | met |',
    '| b | 2× (1 to 9) | at least 3× | **missed** |',
    '| c | - | at most 10 ms | not measured |',
  ]);
});
