/** What a server does with more than it can serve. docs/reference/robustness.md has the method. */

import { showNumber } from '../../ts/tools/bench/text.js';
import { CALLERS, type Protocol } from '../overload/callers.js';
import { BODIES_PER_SECOND, BODY_BYTES, flood } from '../overload/flood.js';
import { identity, OverloadHarness, type OverloadSetup } from '../overload/harness.js';
import { overwhelm, TIMEOUT_MS } from '../overload/impatient.js';
import { needProc } from '../proc.js';
import { type Figure, type Figures, HEADINGS, median, type Row } from '../report.js';
import type { Run } from '../suite.js';
import { chain, costlyIdentity, parameter } from '../synthetic.js';

/** The range that each figure must lie in. */
type Aims = Partial<Record<Figure, { least?: number; most?: number }>>;

/** A load lasts this many of the benchmark's turns. */
const TURNS = 2;
/** A shorter load is over before its queue has settled, and is not judged. */
const LEAST_JUDGED_SECONDS = 4;

/** The models to overload. Each serves about 50 requests a second, so ten times as many are still cheap to send. */
const SUBJECTS: Record<string, OverloadSetup['models']> = {
  'A model that takes 20 ms a request': { subject: identity(20) },
  'A model that takes 80 ms a batch of 4': { subject: identity(80, 4) },
  'The same, as the second step of an ensemble': {
    subject: chain('first', 'second'),
    first: identity(0),
    second: identity(80, 4),
  },
  // One thread, so that the load has a core of its own even on two.
  'An ONNX model that keeps one core busy': {
    subject: {
      config: `max_batch_size: 1 instance_group { count: 1 } ${parameter('intra_op_thread_count', 1)}`,
      files: costlyIdentity(40),
    },
  },
};

const QUEUE_BYTES = 32e6;
const TOTAL_BYTES = 48e6;
const FLOODS = [
  { name: 'one model', models: ['a'], limit: QUEUE_BYTES },
  { name: 'four models', models: ['a', 'b', 'c', 'd'], limit: TOTAL_BYTES },
];
const FLOODED = identity(150);

/** The memory allowed beyond the queues: for connections, buffers in transit, and what allocators and V8 keep. */
const SPARE_MEGABYTES = 100;
const BYSTANDERS: Aims = { healthMaxMs: { most: 1000 }, neighbourMaxMs: { most: 1000 } };
const WATCHED: Figure[] = ['peakGrowthMegabytes', 'healthMaxMs', 'neighbourMaxMs', 'loadLagMs'];

export async function overload(run: Run): Promise<void> {
  needProc();
  for (const [title, models] of Object.entries(SUBJECTS)) await withImpatientCallers(run, title, models);
  await withLargeBodies(run);
}

async function withImpatientCallers(run: Run, title: string, models: OverloadSetup['models']): Promise<void> {
  // The capacity of a model that computes drifts with the machine's speed, so it is judged by a median.
  const repeats = models.subject?.files ? run.rounds : 1;
  const rows: Row[] = [];
  for (const protocol of Object.keys(CALLERS) as Protocol[]) {
    for (const times of [2, 10]) {
      const measure = (harness: OverloadHarness) => overwhelm(harness, 'subject', times, TURNS * run.seconds);
      const turns: Figures[] = [];
      while (turns.length < repeats)
        turns.push(await OverloadHarness.using({ scratch: run.scratch, models, protocol }, measure));
      const name = `${protocol}, ${times}×`;
      rows.push({ name, turns });
      judge(run, `${title}, ${name}`, turns, {
        offeredRatio: { least: 0.9 * times },
        usefulPercent: { least: 90 },
        recoveryMs: { most: 1000 },
        peakGrowthMegabytes: { most: SPARE_MEGABYTES },
      });
    }
  }
  run.show({
    title: `${title}, under callers that leave after ${TIMEOUT_MS} ms`,
    columns: ['capacityPerSecond', 'offeredRatio', 'usefulPercent', 'recoveryMs', ...WATCHED],
    rows,
  });
}

async function withLargeBodies(run: Run): Promise<void> {
  const flags = [`--max-queue-byte-size=${QUEUE_BYTES}`, `--max-total-queue-byte-size=${TOTAL_BYTES}`];
  const rows: Row[] = [];
  for (const protocol of ['HTTP', 'gRPC'] as const) {
    for (const { name: flooded, models: names, limit } of FLOODS) {
      const models = Object.fromEntries(names.map((name) => [name, FLOODED]));
      const figures = await OverloadHarness.using({ scratch: run.scratch, models, protocol, flags }, (harness) =>
        flood(harness, names, TURNS * run.seconds),
      );
      const name = `${protocol}, ${flooded}`;
      rows.push({ name, turns: [figures] });
      judge(run, `Large bodies, ${name}`, [figures], {
        refused: { least: 1 },
        refusalMaxMs: { most: 1000 },
        peakGrowthMegabytes: { most: limit / 1e6 + SPARE_MEGABYTES },
      });
    }
  }
  run.show({
    title: `${BODIES_PER_SECOND} bodies of ${BODY_BYTES / 1e6} MB a second from patient callers, with \`${flags.join(' ')}\``,
    columns: ['rows', 'refused', 'refusalMaxMs', ...WATCHED],
    rows,
  });
}

function judge(run: Run, name: string, turns: Figures[], aims: Aims): void {
  if (TURNS * run.seconds < LEAST_JUDGED_SECONDS) return;
  for (const [figure, { least, most }] of Object.entries({ ...aims, ...BYSTANDERS })) {
    const value = median(turns.map((figures) => figures[figure as Figure] ?? Number.NaN));
    const found = `${name}: ${HEADINGS[figure as Figure]} is ${showNumber(value)}`;
    if (least !== undefined && !(value >= least)) run.miss(`${found}, below ${least}`);
    if (most !== undefined && !(value <= most)) run.miss(`${found}, above ${most}`);
  }
}
