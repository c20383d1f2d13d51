/** Text in, vectors out: a pulled all-MiniLM-L6-v2 with no settings, through `/v1/embeddings`. */

import { join } from 'node:path';
import { type Contender, compare } from '../compare.js';
import { pausedBetweenTurns, remote, type Server } from '../contender.js';
import { DURING_INGEST_TABLE, duringIngest } from '../during-ingest.js';
import { Host } from '../host.js';
import { linkMiniLm } from '../models.js';
import { startInfinity } from '../peers/infinity.js';
import { pull } from '../pull.js';
import { quotients, type Row, turnsOf } from '../report.js';
import { type Run, unlessUnavailable } from '../suite.js';
import { EMBEDDER, INGEST, QUERIES, type TextWorkload, textWorkload } from '../texts.js';

/** Makes a contender of each running server: Nereid, and then Infinity unless it was left out. */
type Embedders = (contenderOf: (name: string, server: Server) => Contender) => Contender[];

/** The requests in a pass for each second of a turn, which is about what two cores can answer. */
const INGEST_REQUESTS_PER_SECOND = 4;
const QUERIES_PER_SECOND = 200;

export async function ingest(run: Run): Promise<void> {
  const texts = await textWorkload(INGEST, INGEST_REQUESTS_PER_SECOND * run.seconds);
  const [, nereid, infinity] = await againstBare(run, 'Ingest', texts, await startEmbedders(run));
  run.aim({ work: 'Ingest: CPU over bare unpadded ONNX Runtime', turns: turnsOf(nereid, 'cpuRatio'), atMost: 1.1 });
  const turns = quotients(nereid, infinity, 'rowsPerSecond');
  run.aim({ work: "Ingest: texts a second, over Infinity's ONNX engine", turns, atLeast: 3.5 });
}

export async function queries(run: Run): Promise<void> {
  const texts = await textWorkload(QUERIES, QUERIES_PER_SECOND * run.seconds);
  const paragraphs = await textWorkload(INGEST, INGEST_REQUESTS_PER_SECOND * run.seconds);
  const embedders = await startEmbedders(run);
  const [, nereid] = await againstBare(run, 'Queries', texts, embedders);
  const work = `Queries from ${QUERIES.callers} callers: CPU over bare`;
  run.aim({ work, turns: turnsOf(nereid, 'cpuRatio'), atMost: 1.1 });

  const contenders = embedders((name, server) => duringIngest(name, server, texts.served, paragraphs.served));
  const rows = await compare(contenders, run);
  run.show({ ...DURING_INGEST_TABLE, rows });
  const turns = turnsOf(rows[0], 'slowdownRatio');
  run.aim({ work: 'The longest query during an ingest, over a lone one', turns, atMost: 30 });
}

async function startEmbedders(run: Run): Promise<Embedders> {
  const folder = join(run.scratch, EMBEDDER);
  const modelRepository = join(run.scratch, 'pulled');
  await linkMiniLm(folder);
  await pull(folder, modelRepository, EMBEDDER);
  const nereid = await Host.start(run.processes, 'nereid', { modelRepository });
  const infinity = run.peers.test('Infinity') && (await unlessUnavailable(run, 'Infinity', startInfinity(run, folder)));
  return (contenderOf) => [
    contenderOf('Nereid', nereid),
    ...(infinity ? [pausedBetweenTurns(contenderOf('Infinity', infinity), infinity)] : []),
  ];
}

async function againstBare(run: Run, title: string, texts: TextWorkload, embedders: Embedders): Promise<Row[]> {
  const { served, bare, description } = texts;
  const host = await Host.start(run.processes, 'bare', { ...bare.model, threads: 1 });
  const contenders = [
    await host.inProcess('bare runtime, unpadded, 1 thread', { ...bare.workload, inWholePasses: true }),
    ...embedders((name, server) => remote(name, server, 'OpenAI', { ...served, inWholePasses: true })),
  ];
  const rows = await compare(contenders, run);
  run.show({
    title: `${title} with **${EMBEDDER}**: ${description}`,
    columns: ['cpuMicrosecondsPerRow', 'cpuRatio', 'rowsPerSecond', 'coresUsed'],
    rows,
  });
  return rows;
}
