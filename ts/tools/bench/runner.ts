/** Puts one model under load, a level at a time. */

import { invalid } from '../../base/errors.js';
import { type Caller, driveClosedLoop, driveFixedRate, type Load } from './load.js';
import { describeLevel, type Mode, type Step } from './results.js';
import type { Subject } from './subject.js';
import type { Target } from './target.js';
import type { Workload } from './workload.js';

export interface Schedule {
  mode: Mode;
  /** Ascending. */
  levels: number[];
  /** The user chose none, so a sweep may end early. */
  isDefault: boolean;
  seconds: number;
  timeoutSeconds: number;
}

export interface Progress {
  begin(what: string): void;
  end(step: Step): void;
}

const WARM_UP_SHARE = 0.2;
/** At a fixed rate, further requests wait here, and their wait is counted. */
const MAX_IN_FLIGHT = 1024;
const SENDER_BOUND_UTILIZATION = 0.9;

export class Runner {
  untimedRequests = 0;
  readonly schedule: Schedule;
  readonly #target: Target;
  readonly #subject: Subject;
  readonly #workload: Workload;
  readonly #progress: Progress;
  /** Runs on from step to step, so that a long file is used to its end. */
  #nextIndex = 0;

  constructor(target: Target, subject: Subject, workload: Workload, schedule: Schedule, progress: Progress) {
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

  async sweep(): Promise<Step[]> {
    const [{ levels, isDefault, seconds }, steps] = [this.schedule, [] as Step[]];
    for (const [index, level] of levels.entries()) {
      const step = await this.measure(level, `step ${index + 1} of ${levels.length}`);
      steps.push(step);
      // More callers would only wait longer.
      if (!step.latencyMs || (isDefault && step.latencyMs.p50 > seconds * 500)) break;
    }
    return steps;
  }

  async measure(level: number, purpose: string): Promise<Step> {
    const { mode, seconds } = this.schedule;
    this.#progress.begin(`${this.#subject.name}, ${purpose}, ${describeLevel(mode, level)}`);
    // At each level, since it opens connections, and the model meets new batch sizes.
    await this.#warmUp(mode, level, seconds * WARM_UP_SHARE);
    const [before, busyBefore] = [await this.#counts(), performance.eventLoopUtilization()];
    const load = await this.#drive(mode, level, seconds);
    const [{ utilization }, after] = [performance.eventLoopUtilization(busyBefore), await this.#counts()];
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

  async #warmUp(mode: Mode, level: number, seconds: number): Promise<Load> {
    const load = await this.#drive(mode, level, seconds);
    this.untimedRequests += load.succeeded + load.failed;
    return load;
  }

  async #drive(mode: Mode, level: number, seconds: number): Promise<Load> {
    const [{ timeoutSeconds }, overdue] = [this.schedule, new AbortController()];
    const { signal } = overdue;
    const late = invalid(`no answer ${timeoutSeconds} s after the step's end, which --timeout sets`);
    const timer = setTimeout(() => overdue.abort(late), (seconds + timeoutSeconds) * 1000);
    const call: Caller = () =>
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
