/** Nereid against other servers, on one TorchScript model. */

import { compare } from '../compare.js';
import { MODEL } from '../peers/setups.js';
import { contenderOf, startTunedServers } from '../peers/tuning.js';
import { medianOf, type Row } from '../report.js';
import type { Run } from '../suite.js';

const NEREID_WIRES = ['HTTP binary', 'HTTP JSON', 'gRPC'] as const;
const SWEEP_CALLERS = [1, 4, 16, 64, 128];

export async function peers(run: Run): Promise<void> {
  const { peers, nereid, workload } = await startTunedServers(run);
  const tunedServers = [...peers, ...NEREID_WIRES.map((wire) => ({ ...nereid, wire }))];
  const contenders = tunedServers.map((tuned) => contenderOf(tuned, workload));
  run.show({
    title: `**${MODEL}**, TorchScript, ${workload.callers} callers. CPU is that of all a server's processes`,
    columns: ['rowsPerSecond', 'rateRatio', 'p99Ms', 'cpuMicrosecondsPerRow'],
    rows: await compare(contenders, run),
  });
}

export async function sweep(run: Run): Promise<void> {
  const { peers, nereid, workload } = await startTunedServers(run);
  const tunedServers = [nereid, ...peers];
  const levels: Row[][] = [];
  for (const callers of SWEEP_CALLERS) {
    const contenders = tunedServers.map((tuned) => contenderOf(tuned, { ...workload, callers }, `: ${callers}`));
    levels.push(await compare(contenders, { ...run, seconds: run.seconds / 2 }));
  }
  const curves = tunedServers.map(({ name, wire }, index) => ({
    name: `${name}, ${wire}`,
    rows: levels.map((rows) => rows[index] as Row),
  }));
  run.show({
    title: `**${MODEL}**, by the number of callers`,
    columns: ['rowsPerSecond', 'p50Ms', 'p99Ms'],
    rows: curves.flatMap(({ rows }) => rows),
  });
  const point = (row: Row, level: number) => ({
    x: medianOf(row, 'rowsPerSecond'),
    y: medianOf(row, 'p99Ms'),
    note: `callers: ${SWEEP_CALLERS[level]}`,
  });
  run.plot({
    title: `${MODEL}, with ${SWEEP_CALLERS.join(', ')} callers`,
    x: { label: 'Requests a second', scale: 'linear' },
    y: { label: 'p99 latency, ms', scale: 'log' },
    series: curves.map(({ name, rows }) => ({ name, points: rows.map(point) })),
  });
}
