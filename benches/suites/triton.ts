/** Serving overhead against Triton, as test/conformance/overhead.py measures it. */

import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { pythonCommand } from '../../ts/backends/discovery/python-packages.js';
import { PACKAGE_ROOT } from '../../ts/base/package.js';
import { NEREID_MAIN } from '../command.js';
import { needProc } from '../proc.js';
import { runPython } from '../python.js';
import { type Row, turnsOf } from '../report.js';
import { type Run, Unavailable } from '../suite.js';

const SCRIPT = join(PACKAGE_ROOT, 'test/conformance/overhead.py');
/** Linux counts another process's CPU time in ticks of 10 ms, and a turn must answer some large requests. */
const MIN_SECONDS = 0.5;

export async function triton(run: Run): Promise<void> {
  needProc();
  if (!existsSync(SCRIPT)) throw new Unavailable('it needs a clone of the repository');
  if (spawnSync('h2load', ['--version']).error) throw new Unavailable("it needs nghttp2's h2load and nghttp");
  const command = [process.execPath, NEREID_MAIN].map((word) => JSON.stringify(word)).join(' ');
  const flags = [
    `--seconds=${Math.max(run.seconds, MIN_SECONDS)}`,
    `--turns=${run.rounds}`,
    ...(run.triton ? ['--triton', run.triton] : []),
  ];
  const rows: (Row & { target: number })[] = JSON.parse(
    await runPython(pythonCommand(), SCRIPT, command, '--json', ...flags),
  );
  const peer = run.triton ? 'Triton' : 'estimated Triton';
  run.show({
    title: `Models that do almost nothing, under h2load, against ${peer}`,
    columns: ['cpuMicrosecondsPerRow', 'rowsPerSecond', 'tritonRatio'],
    rows,
  });
  for (const row of rows) {
    const work = `Overhead, ${row.name}: ${peer}'s CPU over Nereid's`;
    run.aim({ work, turns: turnsOf(row, 'tritonRatio'), atLeast: row.target });
  }
}
