/** The parts that keep a reply about every model from holding the event loop, or multiplying memory. */

import { EventEmitter, once } from 'node:events';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { shareRuns } from '../../ts/base/shared-runs.js';
import { forEachInSlices } from '../../ts/base/time-slices.js';
import { MetricsScrapeResponder } from '../../ts/server/metrics-sender.js';
import { ExpositionBuilder, formatLabels } from '../../ts/telemetry/metrics/exposition.js';

test('jobs in time slices take turns, and together work for about a millisecond in each turn of the loop', async () => {
  let now = Math.ceil(performance.now());
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  const turns = [''];
  const work = (letter: string) => {
    turns[turns.length - 1] += letter;
    now += 0.25;
  };
  const jobs = Promise.all(['a', 'b'].map((letter) => forEachInSlices(letter.repeat(9), work)));
  while (turns.length < 10) turns.push(await nextTurn(''));
  await jobs;
  expect(turns.filter(Boolean)).toEqual(['ab', 'aaaa', 'bbbb', 'aaaa', 'bbbb']);
});

test('callers during a run share the next one, which starts even if that run fails', async () => {
  const runs: { resolve(value: string): void; reject(error: Error): void }[] = [];
  const read = shareRuns(() => new Promise<string>((resolve, reject) => runs.push({ resolve, reject })));
  const first = read();
  await nextTurn();
  const later = Array.from({ length: 50 }, read);
  await nextTurn();
  expect(runs).toHaveLength(1);
  runs[0].reject(new Error('failed'));
  await expect(first).rejects.toThrow('failed');
  await nextTurn();
  runs[1].resolve('fresh');
  expect(new Set(await Promise.all(later))).toEqual(new Set(['fresh']));
  expect(runs).toHaveLength(2);
});

test("a family's lines stay together, though they leave the builder in pieces", () => {
  const sections: string[][] = [[], []];
  const out = new ExpositionBuilder((section, text) => sections[section].push(text));
  const models = Array.from({ length: 1000 }, (_, index) => index);
  for (const index of models) {
    const labels = formatLabels({ model: `m"${index}` });
    out.counter('runs', 'Runs.', labels, index);
    out.histogram('rows', 'Rows.', labels, { bounds: [1, 2], counts: [3, 4], count: 8, sum: 20 });
  }
  out.end();
  const rows = (model: string) => [
    `rows_bucket{${model},le="1"} 3`,
    `rows_bucket{${model},le="2"} 7`,
    `rows_bucket{${model},le="+Inf"} 8`,
    `rows_sum{${model}} 20`,
    `rows_count{${model}} 8`,
  ];
  expect(sections.flat().join('').split('\n')).toEqual([
    '# HELP runs Runs.',
    '# TYPE runs counter',
    ...models.map((index) => `runs{model="m\\"${index}"} ${index}`),
    '# HELP rows Rows.',
    '# TYPE rows histogram',
    ...models.flatMap((index) => rows(`model="m\\"${index}"`)),
    '',
  ]);
  expect(Math.max(...sections.flat().map(({ length }) => length))).toBeLessThan(10_000);
});

/** A response whose client reads only if `isReading`. */
class Scraper extends EventEmitter {
  receivedBytes = 0;
  isReading = false;
  isDestroyed = false;

  writeHead() {}

  write(chunk: Buffer, onWritten: () => void) {
    this.receivedBytes += chunk.length;
    this.emit('write');
    if (this.isReading) onWritten();
  }

  end() {
    this.emit('close');
  }

  destroy() {
    this.isDestroyed = true;
    this.emit('close');
  }
}

test('scrapers share a text until the last has left, and those that do not read hold at most 64 MiB', async () => {
  const texts: ArrayBuffer[] = [];
  const released: number[] = [];
  const sender = new MetricsScrapeResponder({
    read: async () => texts[texts.push(new ArrayBuffer(8 << 20)) - 1],
    release: (text) => released.push(texts.indexOf(text)),
  });
  const scrape = (isReading = false) => {
    const scraper = Object.assign(new Scraper(), { isReading });
    return Object.assign(scraper, { begun: once(scraper, 'write'), sent: sender.send(scraper) });
  };
  const [oldest, reader] = [Array.from({ length: 20 }, () => scrape()), scrape(true)];
  await reader.sent;
  expect([texts.length, reader.receivedBytes, released]).toEqual([1, 8 << 20, []]);
  await scrape(true).sent;
  expect(released).toEqual([1]);

  const all = [...oldest];
  const addStalled = () => all[all.push(scrape()) - 1].begun;
  for (let count = 0; count < 7; count++) await addStalled();
  expect(all.filter(({ isDestroyed }) => isDestroyed)).toEqual([]);
  await addStalled();
  expect(all.filter(({ isDestroyed }) => isDestroyed)).toEqual(oldest);
  expect(released).toEqual([1, 0]);
});
