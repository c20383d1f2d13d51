/** The process in which one form of a model is served. It does what `ServingProcess` asks, and ends with its parent. */

import { messageOf } from '../../base/errors.js';
import type { ServerOptions } from '../../options/options.js';
import type { InferRequest } from '../../protocol/types.js';
import type { Outputs } from '../bench/agreement.js';
import { openLocal } from '../bench/local.js';
import { type BenchModelInfo, openBenchModel } from '../bench/model.js';
import type { LoadLevelResult } from '../bench/results.js';
import { LoadGenerator } from '../bench/runner.js';
import type { BenchTarget } from '../bench/target.js';
import { countRows, withVersionAndOutputs } from '../bench/workload.js';

let target: BenchTarget;
let entry: BenchModelInfo;
let timed: InferRequest[] = [];

const SILENT = { begin() {}, end() {} };

const methods = {
  /** Loads the entry, and describes it and the converted model within it. */
  async open(
    options: ServerOptions,
    name: string,
    network: string,
  ): Promise<{ entry: BenchModelInfo; network: BenchModelInfo }> {
    target = await openLocal(options);
    const converted = await openBenchModel(target, network, undefined);
    entry = name === network ? converted : await openBenchModel(target, name, undefined);
    return { entry, network: converted };
  },

  async answer(model: string, request: InferRequest): Promise<Outputs> {
    const sent = model === entry.name ? withVersionAndOutputs(request, entry, target) : request;
    return (await target.infer(model, sent)).outputs;
  },

  async setTimedRequests(requests: InferRequest[]): Promise<void> {
    timed = requests.map((request) => withVersionAndOutputs(request, entry, target));
  },

  measure(level: number, seconds: number, timeoutSeconds: number): Promise<LoadLevelResult> {
    const send = async (index: number, signal: AbortSignal) => {
      const request = timed[index % timed.length] as InferRequest;
      await target.infer(entry.name, request, signal);
      return countRows(entry, request);
    };
    const schedule = { mode: 'concurrency' as const, levels: [level], isDefault: false, seconds, timeoutSeconds };
    return new LoadGenerator(target, entry, { send }, schedule, SILENT).measure(level, '');
  },
};

export type ServingMethods = typeof methods;

/** The answer to one call. */
export interface ServingReply {
  value?: unknown;
  error?: string;
}

process.on('message', async ({ method, args }: { method: keyof ServingMethods; args: unknown[] }) => {
  const reply: ServingReply = await (methods[method] as (...args: unknown[]) => Promise<unknown>)(...args).then(
    (value) => ({ value }),
    (error) => ({ error: messageOf(error) }),
  );
  process.send?.(reply);
});
process.on('disconnect', () => process.exit());
