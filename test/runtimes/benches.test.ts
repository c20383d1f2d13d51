/** Keeps `npm run bench` working. The other servers are left out, and no time is judged. */

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { succeed } from '../support/process.js';
import { folder } from '../support/repository.js';

/**
 * Left out: `jpeg` and `rerank`, which export real models, `queries`, which repeats the work of `ingest`, `triton`,
 * which needs h2load, and `generation`, which needs llama-server and idle cores.
 */
const BENCH = [process.execPath, 'dist/benches/main.js', '--only=^(?!jpeg|rerank|queries|triton|generation)'];

test('each cheap suite runs, checks replies in every row, and writes JSON and a plot', async () => {
  const [json, plot] = [join(folder(), 'results.json'), join(folder(), 'latency.svg')];
  const flags = ['--seconds=0.02', '--rounds=1', '--peers=none', '--pad-buckets=32,128'];
  const printed = await succeed([...BENCH, ...flags, '--json', json, '--plot', plot]);
  expect(printed).toContain('| the scheduler pads, buckets 32,128 |');
  expect(readFileSync(plot, 'utf8')).toMatch(/^<svg.*Nereid/s);

  const { formatVersion, suites } = JSON.parse(readFileSync(json, 'utf8'));
  expect(formatVersion).toBe(1);
  for (const { name, tables, skipped } of suites) {
    expect(skipped, name).toEqual([]);
    expect(tables, name).not.toEqual([]);
    for (const row of tables.flatMap(({ rows }) => rows)) expect(row.checked.min, row.name).toBeGreaterThan(0);
  }
});
