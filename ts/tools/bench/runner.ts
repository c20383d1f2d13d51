/** Puts one model under load, a level at a time. */

import { invalid } from '../../base/errors.js';
import { driveClosedLoop, driveFixedRate, type IndexedRequestSender, type ThroughputAndLatency } from './load.js';
import type { BenchModelInfo } from './model.js';
import { describeLevel, type LoadLevelResult, type LoadMode } from './results.js';
import type { BenchTarget } from './target.js';
import type { Workload } from './workload.js';

/** The load levels to measure, and for how long. */
export interface LoadSchedule {
  mode: LoadMode;
  /** The concurrencies or rates, in ascending order. */
  levels: number[];
  /** Set if the user chose no levels, in which case a sweep may end early. */
  isDefault: boolean;
  seconds: number;
  timeoutSeconds: number;
}

/** Is told when each step of a benchmark begins and ends. */
export interface ProgressListener {
  begin(what: string): void;
  end(step: LoadLevelResult): void;
}

const WARM_UP_SHARE = 0.2;
/** The most requests in flight at a fixed rate. Further ones wait in the sender, and the wait counts as latency. */
const MAX_IN_FLIGHT = 1024;
const SENDER_BOUND_UTILIZATION = 0.9;

/** Sends a workload to one model, and measures each level of load. */
export class LoadGenerator {
  untimedRequests = 0;
  readonly schedule: LoadSchedule;
  readonly #target: BenchTarget;
  readonly #subject: BenchModelInfo;
  readonly #workload: Pick<Workload, 'send'>;
  readonly #progress: ProgressListener;
  /** The next request to send. It carries over between steps, so that all of a long input file is used. */
  #nextIndex = 0;

  constructor(
    target: BenchTarget,
    subject: BenchModelInfo,
    workload: Pick<Workload, 'send'>,
    schedule: LoadSchedule,
    progress: ProgressListener,
  ) {
    this.#target = target;
    this.#subject = subject;
    this.#workload = workload;
    this.schedule = schedule;
    this.#progress = progress;
  }

  /** Sends one request, and throws with `fix` if it fails. */
  async check(fix: string): Promise<void> {
    const [error] = (await this.#warmUp('concurrency', 1, 0)).errors;
    if (error) throw invalid(`the first request failed: ${error.message}; ${fix}`);
  }

  async sweep(): Promise<LoadLevelResult[]> {
    const { levels, isDefault, seconds } = this.schedule;
    const steps: LoadLevelResult[] = [];
    for (const [index, level] of levels.entries()) {
      const step = await this.measure(level, `step ${index + 1} of ${levels.length}`);
      steps.push(step);
      // More callers would only wait longer.
      if (!step.latencyMs || (isDefault && step.latencyMs.p50 > seconds * 500)) break;
    }
    return steps;
  }

  async measure(level: number, purpose: string): Promise<LoadLevelResult> {
    const { mode, seconds } = this.schedule;
    this.#progress.begin(`${this.#subject.name}, ${purpose}, ${describeLevel(mode, level)}`);
    // Each level has a warm-up, since it opens new connections and gives the model new batch sizes.
    await this.#warmUp(mode, level, seconds * WARM_UP_SHARE);
    const before = await this.#counts();
    const busyBefore = performance.eventLoopUtilization();
    const load = await this.#drive(mode, level, seconds);
    const { utilization } = performance.eventLoopUtilization(busyBefore);
    const after = await this.#counts();
    const runs = after.runs - before.runs;
    const step = {
      level,
      ...load,
      // An ensemble counts each request as a run, whatever batches its members form.
      meanBatchSize:
        runs > 0 && !this.#subject.config?.ensemble_scheduling ? (after.rows - before.rows) / runs : undefined,
      // A fixed rate keeps the thread busy with its own waiting.
      isSenderBound: mode === 'concurrency' && load.failed === 0 && utilization > SENDER_BOUND_UTILIZATION,
    };
    this.#progress.end(step);
    return step;
  }

  async #warmUp(mode: LoadMode, level: number, seconds: number): Promise<ThroughputAndLatency> {
    const load = await this.#drive(mode, level, seconds);
    this.untimedRequests += load.succeeded + load.failed;
    return load;
  }

  async #drive(mode: LoadMode, level: number, seconds: number): Promise<ThroughputAndLatency> {
    const { timeoutSeconds } = this.schedule;
    const overdue = new AbortController();
    const { signal } = overdue;
    const late = invalid(`no answer ${timeoutSeconds} s after the step's end, which --timeout sets`);
    const timer = setTimeout(() => overdue.abort(late), (seconds + timeoutSeconds) * 1000);
    const call: IndexedRequestSender = () =>
      this.#workload.send(this.#nextIndex++, signal).catch((error) => Promise.reject(signal.aborted ? late : error));
    const load =
      mode === 'rate'
        ? driveFixedRate(Array(MAX_IN_FLIGHT).fill(call), level, seconds)
        : driveClosedLoop(Array(level).fill(call), seconds);
    return load.finally(() => clearTimeout(timer));
  }

  async #counts(): Promise<{ rows: number; runs: number }> {
    const versions = await this.#target.statistics(this.#subject.name, this.#subject.version);
    const total = (key: 'inference_count' | 'execution_count') =>
      versions.reduce((sum, it) => sum + Number(it[key] ?? 0), 0);
    return { rows: total('inference_count'), runs: total('execution_count') };
  }
}
