/** Reranking: a cross-encoder that `nereid pull` has exported, with no settings, through `/v1/rerank`. */

import { cp, mkdir, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { compare } from '../compare.js';
import { pausedBetweenTurns, remote } from '../contender.js';
import { download } from '../download.js';
import { Host } from '../host.js';
import { FP32_TOLERANCE, tokenizedTexts } from '../models.js';
import { startInfinity } from '../peers/infinity.js';
import { pull } from '../pull.js';
import { pythonOf, runPython, script, torchEnvironment } from '../python.js';
import { quotients } from '../report.js';
import { type Run, unlessUnavailable } from '../suite.js';
import { INGEST, QUERIES } from '../texts.js';
import { bytesSample, chunks, cycle, type Workload } from '../workload.js';

const RERANKER = 'ms-marco-MiniLM-L6-v2';
const FILES = ['config.json', 'model.safetensors', 'tokenizer.json', 'tokenizer_config.json'];

/** The requests in a pass for each second of a turn, which is about what two cores can answer. */
const REQUESTS_PER_SECOND = 3;

export async function rerank(run: Run): Promise<void> {
  const environment = await torchEnvironment();
  const folder = join(run.scratch, RERANKER);
  const modelRepository = join(run.scratch, 'pulled');
  await mkdir(folder);
  for (const file of FILES) await symlink(await download(`cross-encoder/${RERANKER}`, file), join(folder, file));
  const requestCount = Math.ceil(REQUESTS_PER_SECOND * run.seconds);
  const { workload, withoutTokenTypes } = await rerankWorkload(environment, folder, requestCount);
  await pull(folder, modelRepository, RERANKER, { VIRTUAL_ENV: environment });
  // Infinity runs the same ONNX file.
  await cp(join(modelRepository, `${RERANKER}-onnx/1`), join(folder, 'onnx'), { recursive: true });

  const nereid = await Host.start(run.processes, 'nereid', { modelRepository });
  const infinity = run.peers.test('Infinity') && (await unlessUnavailable(run, 'Infinity', startInfinity(run, folder)));
  // Infinity gives the model no token types, so its scores differ from the library's for the same work.
  const peers = infinity
    ? [pausedBetweenTurns(remote('Infinity', infinity, 'Cohere', withoutTokenTypes), infinity)]
    : [];
  const rows = await compare([remote('Nereid', nereid, 'Cohere', workload), ...peers], run);
  run.show({
    title: `Reranking with **${RERANKER}**: ${INGEST.callers} callers, a query and ${INGEST.textsPerRequest} documents a request`,
    columns: ['rowsPerSecond', 'cpuMicrosecondsPerRow', 'coresUsed'],
    rows,
  });
  const turns = quotients(rows[0], rows[1], 'rowsPerSecond');
  run.aim({ work: "Reranking: documents a second, over Infinity's ONNX engine", turns, atLeast: 2 });
}

/** The queries and paragraphs of the embedding suites. Their right scores are sentence-transformers'. */
async function rerankWorkload(environment: string, folder: string, requestCount: number) {
  const read = async ({ words, maxTokens }: typeof INGEST) =>
    (await tokenizedTexts('paragraphs.py', ...words))
      .filter(({ ids }) => ids.length <= maxTokens)
      .map(({ text }) => text);
  const queries = await read(QUERIES);
  const lists = chunks(await read(INGEST), INGEST.textsPerRequest);
  const requests = Array.from({ length: requestCount }, (_, at) => ({
    query: cycle(queries, at),
    documents: cycle(lists, at),
  }));
  const file = join(folder, 'requests.json');
  await writeFile(file, JSON.stringify(requests));
  const scores: Record<'right' | 'withoutTokenTypes', number[][]> = JSON.parse(
    await runPython(pythonOf(environment), script('reranker.py'), folder, file),
  );
  const sample = (texts: string[]) => bytesSample(texts.map((text) => Buffer.from(text)));
  const expecting = (answers: number[][]): Workload => ({
    models: [RERANKER],
    output: 'score',
    callers: INGEST.callers,
    requests: requests.map(({ query, documents }) => ({ documents: sample(documents), query: sample([query]) })),
    answers: answers.map((list) => Float32Array.from(list)),
    tolerance: FP32_TOLERANCE,
    inWholePasses: true,
  });
  return { workload: expecting(scores.right), withoutTokenTypes: expecting(scores.withoutTokenTypes) };
}
