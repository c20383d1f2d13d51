/** The checks of `npm run soak` can fail. */

import { describe, expect, test } from 'vitest';
import { findTrends, type ResourceUsage } from '../../benches/soak/growth.js';
import { type Expectation, Ledger } from '../../benches/soak/ledger.js';

describe('the ledger', () => {
  const MODEL = { model: 'm', transport: 'any', answers: [[1, 2]] };
  const STREAM = {
    answers: [
      [1, 2],
      [3, 4],
    ],
  };

  /** An array is a response, a string an error, and `END` a good end. */
  const END = undefined;
  type Event = number[] | string | typeof END;

  const outcomes = ({ counts }: Ledger) => Object.entries(counts).flatMap(([name, count]) => Array(count).fill(name));

  test.each<[string, Partial<Expectation>, Event[], string[]]>([
    ['the right answer', {}, [[1, 2], END], ['right']],
    ['another value', {}, [[1, 3], END], ['wrong']],
    ['padding that was not cut', {}, [[1, 2, 0], END], ['wrong']],
    ['a stream out of order', STREAM, [[3, 4], [1, 2], END], ['wrong']],
    ['an answer to a bad request', { refusal: /400/ }, [[1, 2], END], ['wrong']],
    ['a wrong answer to a caller that cancels', { isCancelled: true }, [[0, 0], 'CANCELLED'], ['wrong']],
    ['a second answer', {}, [[1, 2], [1, 2], END], ['doubled']],
    ['an answer after an error', { refusal: /400/ }, ['400', [1, 2]], ['refused', 'doubled']],
    ['a second end', { isCancelled: true }, [[1, 2], END, 'CANCELLED'], ['right', 'doubled']],
    ['silence', {}, [], ['lost']],
    ['an answer that never ends', {}, [[1, 2]], ['lost']],
    ['a stream that ends early', STREAM, [[1, 2], END], ['lost']],
    ['an error', {}, ['500'], ['unexplained']],
    ['the wrong refusal', { refusal: /400/ }, ['500'], ['unexplained']],
    ['a cancellation that nobody asked for', {}, ['CANCELLED'], ['unexplained']],
  ])('judges %s', (_, more, events, expected) => {
    const ledger = new Ledger();
    void ledger.expect('a', { ...MODEL, ...more });
    for (const event of events) Array.isArray(event) ? ledger.answer('a', event) : ledger.end('a', event);
    ledger.giveUp();
    expect(outcomes(ledger)).toEqual(expected);
  });

  test.each([
    ['the error of the fault', {}, 'killed', 'excused'],
    ['another error', {}, 'full', 'unexplained'],
    ['another model', { model: 'other' }, 'killed', 'unexplained'],
    ['a later request', { since: Number.MAX_VALUE }, 'killed', 'unexplained'],
  ])('after a fault, judges %s', async (_, more, error, expected) => {
    const ledger = new Ledger();
    await ledger.allowingError(['m'], /killed/, async () => void ledger.expect('a', { ...MODEL, ...more }));
    ledger.end('a', error);
    expect(outcomes(ledger)).toEqual([expected]);
  });
});

test.each<[string, keyof ResourceUsage, number[], boolean]>([
  ['a warm-up', 'memory MB', [100, 200, 290, 300, 305, 295, 310, 300, 305], false],
  ['a steady rise', 'memory MB', [300, 310, 320, 330, 340, 350, 360, 370, 380], true],
  ['one that is caught as it ends', 'threads', [40, 40, 40, 40, 40, 40, 40, 40, 41], false],
  ['one that stays', 'descriptors', [40, 40, 40, 40, 40, 40, 41, 41, 41], true],
])('growth: %s', (_, what, values, hasGrown) => {
  const trends = findTrends(values.map((value) => ({ [what]: value }) as ResourceUsage));
  expect(trends.find((trend) => trend.what === what)).toMatchObject({ hasGrown });
});
