/** What a large repository adds to a request, to a lazy load and to a scrape of the metrics. */

import { mkdir, symlink } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { showNumber } from '../../ts/tools/bench/text.js';
import { type Contender, compare } from '../compare.js';
import { remote } from '../contender.js';
import { Host } from '../host.js';
import { digits, UNBATCHED } from '../models.js';
import { median, quotients, turnsOf } from '../report.js';
import type { Run } from '../suite.js';
import { cycle, type Workload } from '../workload.js';

/** The models that a turn loads, for each second of its nominal length. */
const LOADS_PER_SECOND = 15;
/** A prime, so that stepping by it visits every model of a repository, far apart. */
const LOAD_STRIDE = 617;
const SCRAPE_GAP_MS = 250;

/** The size of a large repository. Turns too short to time anything only check that a suite works, so they get a small one. */
function manyModels({ seconds }: Run): number {
  return seconds < 0.25 ? 20 : 1000;
}

async function addCopies(run: Run, file: string, length: number) {
  const modelRepository = join(run.scratch, `${length}`);
  const names = Array.from({ length }, (_, at) => `digits${at}`);
  const add = async (name: string) => {
    await mkdir(join(modelRepository, name), { recursive: true });
    // A link, since some file systems take milliseconds to remove each folder.
    await symlink(dirname(file), join(modelRepository, name, '1'));
  };
  await Promise.all(names.map(add));
  return { modelRepository, names };
}

/** Sends one request to each of `models`, one after another. */
function callEach(server: Host, workload: Workload, models: string[]) {
  const requests = models.map((_, at) => cycle(workload.requests, at));
  const load = { ...workload, models, requests, callers: 1, inWholePasses: true };
  return remote('', server, 'HTTP JSON', load).measure(0);
}

async function fetchBytes(port: number | undefined, path: string, method = 'GET'): Promise<Buffer> {
  const response = await fetch(`http://127.0.0.1:${port}${path}`, { method });
  const body = Buffer.from(await response.arrayBuffer());
  if (!response.ok) throw new Error(`${path} answered ${response.status}: ${body}`);
  return body;
}

export async function models(run: Run): Promise<void> {
  const { model, workload } = await digits(run);
  const contenders: Contender[] = [];
  const many = manyModels(run);
  for (const length of [10, many]) {
    const { modelRepository, names } = await addCopies(run, model.file, length);
    const server = await Host.start(run.processes, 'nereid', { modelRepository, backendConfig: UNBATCHED });
    for (const called of new Set([10, length])) {
      const name = `${showNumber(length)} loaded, ${showNumber(called)} called`;
      contenders.push(remote(name, server, 'HTTP JSON', { ...workload, models: names.slice(0, called) }));
    }
  }
  const rows = await compare(contenders, run);
  run.show({
    title: `Copies of **digits**, unbatched, HTTP JSON, called in rotation by ${workload.callers} callers`,
    columns: ['cpuMicrosecondsPerRow', 'cpuRatio', 'rowsPerSecond', 'p99Ms'],
    rows,
  });
  const work = `Traffic over ${showNumber(many)} models: CPU over that of 10`;
  run.aim({ work, turns: turnsOf(rows[2], 'cpuRatio'), atMost: 1.2 });
}

export async function lazy(run: Run): Promise<void> {
  const { model, workload } = await digits(run);
  const contenders: Contender[] = [];
  const many = manyModels(run);
  for (const length of [many, 10 * many]) {
    const { modelRepository, names } = await addCopies(run, model.file, length);
    const server = await Host.start(run.processes, 'nereid', { modelRepository, modelControlMode: 'lazy' });
    let loads = 0;
    const measure = async (seconds: number) => {
      const count = Math.min(length, Math.ceil(LOADS_PER_SECOND * seconds));
      const cold = Array.from({ length: count }, () => cycle(names, LOAD_STRIDE * loads++));
      const figures = await callEach(server, workload, cold);
      for (const name of cold) await fetchBytes(server.ports.http, `/v2/repository/models/${name}/unload`, 'POST');
      return { ...figures, meanMs: 1000 / (figures.rowsPerSecond as number) };
    };
    contenders.push({ name: `among ${showNumber(length)} models`, measure });
  }
  const rows = await compare(contenders, run);
  run.show({
    title: 'The first request to a copy of **digits**, which loads it',
    columns: ['meanMs', 'cpuMicrosecondsPerRow', 'cpuRatio'],
    rows,
  });
  const turns = quotients(rows[1], rows[0], 'meanMs');
  const work = `A lazy load among ${showNumber(10 * many)} models: time over one among ${showNumber(many)}`;
  run.aim({ work, turns, atMost: 1.2 });
}

export async function scrape(run: Run): Promise<void> {
  const { model, workload } = await digits(run);
  const { modelRepository, names } = await addCopies(run, model.file, manyModels(run));
  const server = await Host.start(run.processes, 'nereid', { modelRepository }, { metricsPort: 0 });
  await callEach(server, workload, names);
  // The caller has a process of its own, so that reading the metrics does not delay it.
  const caller = run.processes.own(new Host());
  const alone = { ...workload, models: names.slice(0, 1), callers: 1 };
  const load = await caller.call('prepareRemoteLoad', server.ports, 'HTTP JSON', alone);
  const call = (seconds: number) => caller.call('takeTurn', load, seconds);

  const scrapeFor = async (seconds: number) => {
    const end = performance.now() + 1000 * seconds;
    const times: number[] = [];
    let last: Buffer;
    do {
      await setTimeout(Math.min(SCRAPE_GAP_MS, 250 * seconds));
      const started = performance.now();
      last = await fetchBytes(server.ports.metrics, '/metrics');
      times.push(performance.now() - started);
    } while (performance.now() + SCRAPE_GAP_MS < end);
    return { last, scrapeMs: median(times) };
  };
  const callWhileScraping = async (seconds: number) => {
    const [figures, { last, scrapeMs }] = await Promise.all([call(seconds), scrapeFor(seconds)]);
    // The caller's model has had more than the one request.
    const counted = last.toString().match(/^nv_inference_request_success\{.*\} 1$/gm)?.length ?? 0;
    if (counted !== names.length - 1)
      throw new Error(`the metrics show one request for ${counted} models, and not for ${names.length - 1}`);
    return { ...figures, scrapeMs };
  };
  const watched = (name: string, load: Contender['measure']): Contender => {
    const measure = async (seconds: number) => {
      await server.call('watchLoop');
      return { ...(await load(seconds)), ...(await server.call('stopWatchingLoop')) };
    };
    return { name, measure };
  };
  const contenders = [watched('no scrapes', call), watched(`scrapes ${SCRAPE_GAP_MS} ms apart`, callWhileScraping)];
  const rows = await compare(contenders, run);
  run.show({
    title: `One caller of **digits**, with ${showNumber(names.length)} model versions loaded`,
    columns: ['p50Ms', 'p99Ms', 'maxMs', 'loopDelayMaxMs', 'scrapeMs'],
    rows,
  });
  const work = `The longest that the server's event loop is held during scrapes of ${showNumber(names.length)} versions`;
  run.aim({ work, turns: turnsOf(rows[1], 'loopDelayMaxMs'), unit: 'ms', atMost: 10 });
}
