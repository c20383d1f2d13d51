/** Starts a server for one overload test, and monitors its health and memory during the load. */

import { mkdtemp } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import {
  type Clock,
  driveFixedRate,
  type IndexedRequestSender,
  type ThroughputAndLatency,
} from '../../ts/tools/bench/load.js';
import { HttpConnection } from '../clients/http.js';
import { Command, nereidLaunch } from '../command.js';
import { freePorts } from '../ports.js';
import { residentBytes } from '../proc.js';
import { Processes } from '../processes.js';
import type { Figures } from '../report.js';
import { type ModelSource, parameter, row, writeModel, X_TO_Y } from '../synthetic.js';
import { CALLERS, type Callers, type Protocol } from './callers.js';

export interface OverloadSetup {
  scratch: string;
  /** The models to serve, by name. Each returns its input. */
  models: Record<string, ModelSource>;
  protocol: Protocol;
  flags?: string[];
}

/** The timeout of a caller that waits for its answer. */
const PATIENT_MS = 30_000;

const WATCHES_PER_SECOND = 20;
const HEALTH_CHECK = Buffer.from('GET /v2/health/ready HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n');

/** A clock that waits on timers alone. Waking more exactly would take a core from the server. */
const COARSE_CLOCK: Clock = {
  now: () => performance.now(),
  sleepUntil: (time) => setTimeout(Math.ceil(time - performance.now()) + 1),
};

export function identity(delayMs: number, batchSize = 1): ModelSource {
  return {
    config: `backend: "identity" max_batch_size: ${batchSize} ${X_TO_Y} ${parameter('execute_delay_ms', delayMs)}`,
  };
}

/** Sends `rate` requests a second, whether or not earlier ones have been answered. */
export async function openLoop(
  call: IndexedRequestSender,
  rate: number,
  seconds: number,
): Promise<ThroughputAndLatency> {
  const callers = Array(Math.ceil(rate * seconds) + 1).fill(call);
  const load = await driveFixedRate(callers, rate, seconds, COARSE_CLOCK);
  if (load.failed > 0) throw new Error(`${load.failed} requests failed, the first with: ${load.errors[0]?.message}`);
  return load;
}

export class OverloadHarness {
  /** The number of answers that were checked against their requests. Every answer is. */
  checked = 0;
  readonly #server: Command;
  readonly #callers: Callers;
  #serial = 0;

  private constructor(server: Command, callers: Callers) {
    this.#server = server;
    this.#callers = callers;
  }

  static using(setup: OverloadSetup, measure: (harness: OverloadHarness) => Promise<Figures>): Promise<Figures> {
    const { scratch, models, protocol, flags = [] } = setup;
    return Processes.using(async (processes) => {
      const repository = await mkdtemp(join(scratch, 'models-'));
      const ports = await freePorts();
      for (const model of Object.entries({ ...models, neighbour: identity(0) })) await writeModel(repository, ...model);
      const server = processes.own(new Command(nereidLaunch(repository, ports, ...flags), ports));
      await server.ready();
      const callers = await CALLERS[protocol](ports);
      const harness = new OverloadHarness(server, callers);
      return { ...(await measure(harness).finally(callers.close)), checked: harness.checked };
    });
  }

  /** Gives whether the answer came in time, and fails if it is wrong. */
  async call(model: string, timeoutMs: number, length = 4): Promise<boolean> {
    const serial = ++this.#serial;
    const answer = await this.#callers.call(model, row(new Float32Array(length).fill(serial)), timeoutMs);
    if (!answer) return false;
    if (answer.length !== length || answer.some((value) => value !== serial))
      throw new Error(`request ${serial} got a wrong answer`);
    this.checked++;
    return true;
  }

  /** A caller that waits for its answer. */
  patient(model: string, length?: number): () => Promise<number> {
    return async () => {
      if (await this.call(model, PATIENT_MS, length)) return 1;
      throw new Error(`${model} gave no answer in ${PATIENT_MS / 1000} s`);
    };
  }

  /** Runs the load beside health checks and calls to another model, which share its connections. */
  async watch(seconds: number, load: () => Promise<Figures>): Promise<Figures> {
    const { pid, ports } = this.#server;
    const checkHealth = async () => {
      const connection = new HttpConnection(ports.http);
      await connection.send(HEALTH_CHECK, false).finally(() => connection.close());
      return 1;
    };
    const before = residentBytes(pid, 'VmRSS');
    const [figures, health, neighbour, idle] = await Promise.all([
      load(),
      openLoop(checkHealth, WATCHES_PER_SECOND, seconds),
      openLoop(this.patient('neighbour'), WATCHES_PER_SECOND, seconds),
      // Calls that go nowhere, to tell a busy machine from a slow server.
      openLoop(async () => 1, WATCHES_PER_SECOND, seconds),
    ]);
    return {
      ...figures,
      peakGrowthMegabytes: (residentBytes(pid, 'VmHWM') - before) / 1e6,
      healthMaxMs: health.latencyMs?.max,
      neighbourMaxMs: neighbour.latencyMs?.max,
      loadLagMs: idle.latencyMs?.max,
    };
  }
}
