/** What the checks share. The runner removes their folders and ends their processes. */

import assert from 'node:assert/strict';
import { mkdir, mkdtemp, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import type { Device } from '../../benches/networks.js';
import { type Request, relativeError, type Sample, toNumbers } from '../../benches/workload.js';
import { createServer, type ServerOptions } from '../../ts/index.js';

export const MIB = 2 ** 20;

interface Statistics {
  model_stats: [{ inference_count: number; execution_count: number }];
  memory_pools: { type: string; miss_count: number }[];
}

export function scratch(): Promise<string> {
  return mkdtemp(join(tmpdir(), 'models-'));
}

export async function write(file: string, content: string | Uint8Array): Promise<void> {
  await mkdir(dirname(file), { recursive: true });
  await writeFile(file, content);
}

export function showMib(bytes: number): string {
  return `${Math.round(bytes / MIB)} MiB`;
}

export type Served = Awaited<ReturnType<typeof serve>>;

/** Runs `use` on a server, and closes that, so that a crash or a hang at the unload fails the check too. */
export async function withServer<T>(options: ServerOptions, use: (served: Served) => Promise<T>): Promise<T> {
  const served = await serve(options);
  const result = await use(served);
  await served.server.close();
  return result;
}

async function serve(options: ServerOptions) {
  const lines: string[] = [];
  const keep = (line: string) => {
    lines.push(line);
    console.info(line);
  };
  const server = await createServer({ ...options, logger: { debug: keep, info: keep, warn: keep, error: keep } });
  const { httpPort, metricsPort } = await server.listen({ httpAddress: '127.0.0.1', httpPort: 0, metricsPort: 0 });
  const url = `http://127.0.0.1:${httpPort}`;
  /** The first GPU's series of that name. */
  const metric = async (name: string) => {
    const text = await (await fetch(`http://127.0.0.1:${metricsPort}/metrics`)).text();
    const [, uuid, value] = new RegExp(`^${name}{gpu_uuid="(.+)"} (.*)$`, 'm').exec(text) ?? [];
    assert.ok(uuid, `the metrics lack ${name}, which needs NVML (libnvidia-ml.so.1)`);
    return { uuid, value: Number(value) };
  };
  return {
    server,
    url,
    metric,
    usedBytes: async () => (await metric('nv_gpu_memory_used_bytes')).value,
    /** The lines of the log that match. */
    logged: (pattern: RegExp) => lines.filter((line) => pattern.test(line)),
    statistics: async () => (await (await fetch(`${url}/v2/models/stats`)).json()) as Statistics,
    answer: async (model: string, inputs: Request) =>
      toNumbers(Object.values((await server.infer(model, { inputs })).outputs)[0] as Sample),
  };
}

export function expectIndependentRows({ logged }: Served): void {
  const [notice] = logged(/runs each request alone|is batched, as its/);
  assert.ok(!notice, notice);
}

export function expectGraphs({ logged }: Served): void {
  const [notice] = logged(/without CUDA graphs/);
  assert.ok(!notice, notice);
  assert.ok(logged(/trusts a CUDA graph/).length > 0, 'no CUDA graph was captured and trusted');
}

/**
 * Sends the requests all at once, so that they batch, and then one by one, so that a shape recurs and is captured.
 * It gives the errors, in words.
 */
export async function expectAnswers(
  device: Device,
  answer: (request: Request) => Promise<number[]>,
  { requests, answers }: { requests: Request[]; answers: number[][] },
): Promise<string> {
  // A GPU's kernels round FP32 to TF32, and are chosen by the batch size.
  const tolerance = device === 'cuda' ? 1e-2 : 1e-4;
  const [first = [], second = []] = answers;
  assert.ok(!(relativeError(first, second) <= 5 * tolerance), "two rows' answers must differ, or a mix-up would pass");
  const error = async ([row, request]: [number, Request]) => relativeError(await answer(request), answers[row] ?? []);
  // Each wave leaves out one more row, so that neighbours and batch sizes keep changing.
  const errors = await Promise.all(requests.flatMap((_, wave) => [...requests.entries()].slice(wave)).map(error));
  for (const entry of [...requests.entries(), ...requests.entries()]) errors.push(await error(entry));
  const summary = `the largest relative error of ${errors.length} answers is ${Math.max(...errors).toExponential(1)}`;
  assert.ok(Math.max(...errors) <= tolerance, `${summary}, and may be ${tolerance}`);
  return summary;
}
