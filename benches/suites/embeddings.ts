/** Text in, vectors out: a pulled all-MiniLM-L6-v2 with no settings, through `/v1/embeddings`. */

import { join } from 'node:path';
import { type Contender, compare } from '../compare.js';
import { remote, type Server } from '../contender.js';
import { Host } from '../host.js';
import { linkMiniLm } from '../models.js';
import { pull } from '../pull.js';
import type { Row } from '../report.js';
import type { Run } from '../suite.js';
import { EMBEDDER, INGEST, QUERIES, type TextWorkload, textWorkload } from '../texts.js';
import type { Workload } from '../workload.js';

interface Embedder {
  name: string;
  server: Server;
}

/** The requests in a pass for each second of a turn, which is about what two cores can answer. */
const INGEST_REQUESTS_PER_SECOND = 4;
const QUERIES_PER_SECOND = 200;

export async function ingest(run: Run): Promise<void> {
  const texts = await textWorkload(INGEST, INGEST_REQUESTS_PER_SECOND * run.seconds);
  await againstBare(run, 'Ingest', texts, await startEmbedders(run));
}

export async function queries(run: Run): Promise<void> {
  const texts = await textWorkload(QUERIES, QUERIES_PER_SECOND * run.seconds);
  const paragraphs = await textWorkload(INGEST, INGEST_REQUESTS_PER_SECOND * run.seconds);
  const embedders = await startEmbedders(run);
  await againstBare(run, 'Queries', texts, embedders);
  const contenders = embedders.map((embedder) => duringIngest(embedder, texts.served, paragraphs.served));
  run.show({
    title: "One caller's queries, alone and during an ingest",
    columns: ['loneMs', 'p50Ms', 'maxMs', 'slowdownRatio'],
    rows: await compare(contenders, run),
  });
}

async function startEmbedders(run: Run): Promise<Embedder[]> {
  const modelRepository = join(run.scratch, 'pulled');
  const folder = join(run.scratch, EMBEDDER);
  await linkMiniLm(folder);
  await pull(folder, modelRepository, EMBEDDER);
  return [{ name: 'Nereid', server: await Host.start(run.processes, 'nereid', { modelRepository }) }];
}

async function againstBare(run: Run, title: string, texts: TextWorkload, embedders: Embedder[]): Promise<Row[]> {
  const { served, bare, description } = texts;
  const host = await Host.start(run.processes, 'bare', { ...bare.model, threads: 1 });
  const contenders = [
    await host.inProcess('bare runtime, unpadded, 1 thread', { ...bare.workload, inWholePasses: true }),
    ...embedders.map(({ name, server }) => remote(name, server, 'OpenAI', { ...served, inWholePasses: true })),
  ];
  const rows = await compare(contenders, run);
  run.show({
    title: `${title} with **${EMBEDDER}**: ${description}`,
    columns: ['cpuMicrosecondsPerRow', 'cpuRatio', 'rowsPerSecond', 'coresUsed'],
    rows,
  });
  return rows;
}

/** A contender whose turn times one caller's queries on an idle server, and then during an ingest. */
function duringIngest({ name, server }: Embedder, queries: Workload, paragraphs: Workload): Contender {
  const querying = remote(name, server, 'OpenAI', { ...queries, callers: 1 });
  const ingesting = remote(name, server, 'OpenAI', paragraphs);
  const measure = async (seconds: number) => {
    const { p50Ms: loneMs = Number.NaN } = await querying.measure(seconds / 4);
    const [, busy] = await Promise.all([ingesting.measure(seconds), querying.measure(seconds)]);
    const { p50Ms, maxMs = Number.NaN, rows, checked } = busy;
    return { loneMs, p50Ms, maxMs, slowdownRatio: maxMs / loneMs, rows, checked };
  };
  return { name, measure };
}
