/** What the GPU checks share. With `--rehearse`, those that can run on the CPU do so. */

import assert from 'node:assert/strict';
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import type { TestContext } from 'node:test';
import { type Request, relativeError, type Sample, toNumbers } from '../../benches/workload.js';
import { createServer, type ServerOptions } from '../../ts/index.js';
import { createContext } from '../../ts/models/context.js';
import { resolveOptions } from '../../ts/options.js';
import { locate } from '../../ts/runtimes/locate.js';
import type { Runtime } from '../../ts/runtimes/runtime.js';
import { withEngine } from '../../ts/server/create.js';

interface Statistics {
  model_stats: [{ inference_count: number; execution_count: number }];
  memory_pools: { miss_count: number }[];
}

export const rehearsing = process.argv.includes('--rehearse');

// As Nereid sees it, so that a GPU host whose Python lacks torch fails instead of skipping.
const settings = resolveOptions({});
const { gpus } = await withEngine(settings, (engine) => createContext(engine, settings));

export const needsGpu = { skip: (rehearsing || gpus.length === 0) && 'not run on a GPU' };
export const rehearses = rehearsing ? {} : needsGpu;

/** For the runtimes that a GPU host need not have. */
export async function needsGpuAnd(runtime: Runtime): Promise<{ skip: string | false }> {
  const first = needsGpu.skip ? undefined : (await locate(runtime, true).next()).value;
  return {
    skip: needsGpu.skip || (!first?.hasCuda && `not run on a GPU: run \`nereid install ${runtime.gpuPackage}\``),
  };
}

// A GPU's kernels round FP32 to TF32, and are chosen by the batch size.
export const [device, rows, tolerance] = rehearsing ? (['cpu', 2, 1e-4] as const) : (['cuda', 16, 1e-2] as const);

export async function scratch(context: TestContext): Promise<string> {
  const folder = await mkdtemp(join(tmpdir(), 'nereid-gpu-'));
  context.after(() => rm(folder, { recursive: true, force: true }));
  return folder;
}

export async function write(file: string, content: string | Uint8Array): Promise<void> {
  await mkdir(dirname(file), { recursive: true });
  await writeFile(file, content);
}

export async function serve(context: TestContext, options: ServerOptions) {
  const lines: string[] = [];
  const keep = (print?: (line: string) => void) => (line: string) => {
    lines.push(line);
    print?.(line);
  };
  const logger = { debug: keep(), info: keep(console.info), warn: keep(console.warn), error: keep(console.error) };
  const server = await createServer({ ...options, logger });
  context.after(() => server.close());
  const { httpPort, metricsPort } = await server.listen({ httpAddress: '127.0.0.1', httpPort: 0, metricsPort: 0 });
  const url = `http://127.0.0.1:${httpPort}`;
  return {
    server,
    url,
    metricsUrl: `http://127.0.0.1:${metricsPort}/metrics`,
    log: () => lines.join('\n'),
    statistics: async () => (await (await fetch(`${url}/v2/models/stats`)).json()) as Statistics,
    answer: async (model: string, inputs: Request) =>
      toNumbers(Object.values((await server.infer(model, { inputs })).outputs)[0] as Sample),
  };
}

/** Sends the requests all at once, so that they batch, and then one by one, so that a shape recurs and is captured. */
export async function expectAnswers(
  context: TestContext,
  answer: (request: Request) => Promise<number[]>,
  { requests, answers }: { requests: Request[]; answers: number[][] },
): Promise<void> {
  const [first = [], second = []] = answers;
  assert.ok(!(relativeError(first, second) <= 5 * tolerance), "two rows' answers must differ, or a mix-up would pass");
  const error = async ([row, request]: [number, Request]) => relativeError(await answer(request), answers[row] ?? []);
  // Each wave leaves out one more row, so that neighbours and batch sizes keep changing.
  const errors = await Promise.all(requests.flatMap((_, wave) => [...requests.entries()].slice(wave)).map(error));
  for (const entry of [...requests.entries(), ...requests.entries()]) errors.push(await error(entry));
  context.diagnostic(`the largest relative error of ${errors.length} answers is ${Math.max(...errors)}`);
  assert.ok(Math.max(...errors) <= tolerance);
}
