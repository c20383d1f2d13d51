/** One model's benchmark, from its load to its advice. */

import { availableParallelism } from 'node:os';
import { NereidError } from '../../base/errors.js';
import { advise } from './advise.js';
import type { ModelResult } from './results.js';
import { type Progress, Runner, type Schedule } from './runner.js';
import { openSubject } from './subject.js';
import type { ConfigJson, Target } from './target.js';
import { createWorkload, type WorkloadOptions } from './workload.js';

export interface Plan {
  version: string | undefined;
  workload: WorkloadOptions;
  schedule: Schedule;
  budgetMs: number | undefined;
}

/** A model that cannot be measured gets an `error`, so that the others still are. */
export async function measureModel(target: Target, name: string, plan: Plan, progress: Progress): Promise<ModelResult> {
  const result: ModelResult = { name, platform: '', inputs: [], notes: [], steps: [], untimedRequests: 0 };
  try {
    progress.begin(`${name}, getting ready`);
    const subject = await openSubject(target, name, plan.version);
    const workload = createWorkload(target, subject, plan.workload);
    Object.assign(result, { platform: subject.platform, inputs: workload.inputs, notes: workload.notes });
    const runner = new Runner(target, subject, workload, plan.schedule, progress);
    await runner.check(
      plan.workload.streams.length > 0
        ? 'check the first request of --input-data'
        : 'if the model needs real values or other sizes, pass --input-data=FILE, --string-data, --shape or --batch-size',
    );
    result.steps = await runner.sweep();
    result.untimedRequests = runner.untimedRequests;
    if (plan.budgetMs === undefined) return result;

    const { reload } = target;
    result.advice = await advise({
      runner,
      config: subject.config,
      reload: reload && ((config?: ConfigJson) => reload(name, config)),
      steps: result.steps,
      budgetMs: plan.budgetMs,
      requestRows: workload.mostRows,
      cores: availableParallelism(),
    });
  } catch (error) {
    if (!(error instanceof NereidError)) throw error;
    result.error = error.message;
  }
  return result;
}
