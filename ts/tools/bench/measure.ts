/** One model's benchmark, from its load to its advice. */

import { availableParallelism } from 'node:os';
import { NereidError } from '../../base/errors.js';
import { advise } from './advise.js';
import type { AnswerChecker } from './answer-checker.js';
import { openBenchModel } from './model.js';
import type { ModelBenchResult } from './results.js';
import { LoadGenerator, type LoadSchedule, type ProgressListener } from './runner.js';
import type { BenchTarget, PartialModelConfigJson } from './target.js';
import { createWorkload, type WorkloadOptions } from './workload.js';

/** What to measure, as the flags describe it. */
export interface BenchOptions {
  version: string | undefined;
  workload: WorkloadOptions;
  schedule: LoadSchedule;
  budgetMs: number | undefined;
}

/** Benchmarks one model. A failure goes into the result's `error`, so that the other models are still measured. */
export async function measureModel(
  target: BenchTarget,
  name: string,
  plan: BenchOptions,
  progress: ProgressListener,
  checker: AnswerChecker,
): Promise<ModelBenchResult> {
  const result: ModelBenchResult = { name, platform: '', inputs: [], notes: [], steps: [], untimedRequests: 0 };
  try {
    progress.begin(`${name}, getting ready`);
    const subject = await openBenchModel(target, name, plan.version);
    const workload = createWorkload(target, subject, plan.workload);
    Object.assign(result, { platform: subject.platform, inputs: workload.inputs, notes: workload.notes });
    const runner = new LoadGenerator(target, subject, workload, plan.schedule, progress);
    await runner.check(
      plan.workload.streams.length > 0
        ? 'check the first request of --input-data'
        : 'if the model needs real values or other sizes, pass --input-data=FILE, --string-data, --shape or --batch-size',
    );
    const { agreement, sent } = await checker.check(subject, workload, result.notes);
    result.agreement = agreement;
    result.steps = await runner.sweep();
    result.untimedRequests = runner.untimedRequests + sent;
    if (plan.budgetMs === undefined) return result;

    const { reload } = target;
    result.advice = await advise({
      runner,
      config: subject.config,
      reload: reload && ((config?: PartialModelConfigJson) => reload(name, config)),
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
