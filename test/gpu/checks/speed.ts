/** One round of `npm run bench -- --gpu`. A wrong answer fails it. Speed depends on the host, so that is only reported. */

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Device, NETWORKS } from '../../../benches/networks.js';
import type { Figure, Spread } from '../../../benches/report.js';
import { showNumber } from '../../../ts/tools/bench/text.js';
import type { Check } from '../check.js';
import { COPIER_NEEDS } from '../copiers.js';
import { scratch } from '../harness.js';

const BENCH = fileURLToPath(new URL('../../../benches/main.js', import.meta.url));

/** Each is a row's rate over that of its table's first row, on an H100. */
const AIMS = [
  { label: 'library', row: /^Nereid, library$/, ratio: 0.9 },
  { label: 'HTTP', row: /^Nereid, HTTP binary, \d+ HTTP threads$/, ratio: 0.85 },
  { label: 'gRPC', row: /^Nereid, gRPC$/, ratio: 0.85 },
  { label: 'one caller', row: /^Nereid$/, ratio: 2.5 },
];

interface Suite {
  error?: string;
  tables: { rows: ({ name: string } & Partial<Record<Figure, Spread>>)[] }[];
}

async function runSuite(name: string, device: Device): Promise<Suite> {
  const file = join(await scratch(), 'bench.json');
  const mode = device === 'cuda' ? ['--gpu', '--seconds=2'] : ['--rehearse', '--seconds=0.2'];
  const args = [BENCH, ...mode, '--rounds=1', `--only=${name}`, `--json=${file}`];
  spawnSync(process.execPath, args, { stdio: 'inherit' });
  const report = await readFile(file, 'utf8').catch(() => assert.fail('the benchmark did not start'));
  const [suite] = JSON.parse(report).suites as [Suite];
  assert.ok(!suite.error, suite.error);
  return suite;
}

export function speed(model: (typeof NETWORKS)[number]): Check {
  return {
    name: `${model}-speed`,
    claim: 'answers are right under load',
    seconds: 130,
    computes: true,
    runsAlone: true,
    ...COPIER_NEEDS.pytorch,
    async run(device) {
      const suite = await runSuite(model, device);
      const figures = AIMS.map(({ label, row, ratio: aim }) => {
        const { rows = [] } = suite.tables.find(({ rows }) => rows.some(({ name }) => row.test(name))) ?? {};
        const ratio = rows.find(({ name }) => row.test(name))?.rateRatio?.median;
        assert.ok(ratio, `the benchmark has no figure for ${label}`);
        const judged = device === 'cuda' ? ` (${ratio >= aim ? 'meets' : 'MISSES'} ${aim})` : '';
        return `${label} ${ratio.toFixed(2)}× of ${rows[0]?.name}${judged}`;
      });
      return { detail: figures.join('; '), data: suite.tables };
    },
  };
}

export const ingestSpeed: Check = {
  name: 'ingest-speed',
  claim: "a pulled model's vectors are right during an ingest",
  seconds: 130,
  computes: true,
  runsAlone: true,
  needs: ['onnxruntime', 'python:torch', 'python:onnx'],
  async run(device) {
    const { tables } = await runSuite('ingest', device);
    const show = (table: number, figure: Figure) => {
      const value = tables[table]?.rows[0]?.[figure]?.median;
      assert.ok(value, `the benchmark has no figure for ${figure}`);
      return showNumber(value);
    };
    const queries = `a query takes ${show(1, 'loneMs')} ms alone, and at most ${show(1, 'maxMs')} ms meanwhile`;
    return { detail: `${show(0, 'rowsPerSecond')} texts a second; ${queries}`, data: tables };
  },
};
