/** A Python model that does nothing, against Triton's Python backend on the same interpreter. */

import { copyFile } from 'node:fs/promises';
import { join } from 'node:path';
import { nereidLaunch } from '../command.js';
import { compare } from '../compare.js';
import { remote } from '../contender.js';
import { addModel, echo } from '../models.js';
import { peerEnvironment } from '../peers/environment.js';
import { startCommand } from '../peers/start.js';
import { startTriton } from '../peers/triton.js';
import { freePorts } from '../ports.js';
import { script, torchEnvironment } from '../python.js';
import { quotients } from '../report.js';
import { type Run, unlessUnavailable } from '../suite.js';

const VALUES = 16;
const CALLERS = 16;

export async function python(run: Run): Promise<void> {
  const { config, workload } = echo(VALUES, CALLERS, 'python');
  const repository = join(run.scratch, 'models');
  await addModel(repository, 'echo', config);
  await copyFile(script('echo_model.py'), join(repository, 'echo/1/model.py'));

  const base = await torchEnvironment();
  const withTriton = async () => {
    const environment = await peerEnvironment('pytriton', base);
    return { environment, triton: await startTriton(run, environment, repository) };
  };
  const peer = run.peers.test('PyTriton') ? await unlessUnavailable(run, 'PyTriton', withTriton()) : undefined;
  const { environment = base, triton } = peer ?? {};
  const ports = await freePorts();
  const nereid = await startCommand(nereidLaunch(repository, ports), { ...run, environment, ports });

  const measure = async (callers: number) => {
    const load = { ...workload, callers };
    const theirs = triton ? [remote("Triton's Python backend", triton, 'HTTP JSON', load)] : [];
    const rows = await compare([...theirs, remote('Nereid', nereid, 'HTTP JSON', load)], run);
    const who = callers === 1 ? 'one caller' : `${callers} callers`;
    run.show({
      title: `A Python model that returns its ${VALUES} values, HTTP JSON, ${who}. CPU is that of all a server's processes`,
      columns: ['cpuMicrosecondsPerRow', 'cpuRatio', 'rowsPerSecond', 'p99Ms'],
      rows,
    });
    return rows;
  };
  const rows = await measure(CALLERS);
  await measure(1);
  const turns = quotients(rows.at(-1), rows.at(-2), 'cpuMicrosecondsPerRow');
  run.aim({ work: "A Python model that does nothing: CPU over Triton's Python backend", turns, atMost: 0.5 });
}
