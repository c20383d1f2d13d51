/** Finds where a model's time goes, and says what to change. */

import type { ModelConfig } from '../../config/schema.js';
import { formatDuration } from '../../protocol/figures.js';
import type { InstanceDevice } from '../../protocol/model-status.js';
import type { Bottleneck, PeriodStats, StepStatus } from '../../protocol/status.js';

/** A wait below this is not worth advice, even if it is most of a very fast model's time. */
const MIN_NOTABLE_WAIT_MS = 1;

const CODE_BACKENDS = ['python', 'javascript'];
const OPTIMIZED_BACKENDS = ['onnxruntime', 'pytorch', 'tensorflow', 'openvino', 'fil'];

/** The model that advice is about. */
export interface AdviceSubject {
  config: ModelConfig;
  instances: readonly InstanceDevice[];
  /** Whether the machine has a GPU. */
  hasGpu: boolean;
  /** The start of a command line on this server's repository. By default it names the model that callers use. */
  command(subcommand: string, model?: string): string;
}

type StageTimes = Pick<PeriodStats, 'queue_ms' | 'compute_ms'>;

/** The slowest step on an ensemble's critical path. A step beside a slower branch delays no request. */
export function findSlowestStep(
  steps: readonly StepStatus[],
  subjectOf: (model: string) => AdviceSubject | undefined,
): Bottleneck | null {
  const timeOf = (position: number) => steps[position]?.total_ms ?? 0;
  const lengthOf = (path: readonly number[]) => path.reduce((sum, position) => sum + timeOf(position), 0);
  const longest = (paths: number[][]) => paths.reduce((a, b) => (lengthOf(b) > lengthOf(a) ? b : a), []);
  const paths: number[][] = [];
  for (const [position, { after }] of steps.entries())
    paths.push([...longest(after.map((earlier) => paths[earlier] ?? [])), position]);
  const path = longest(paths);
  const [position] = path.toSorted((a, b) => timeOf(b) - timeOf(a));
  const step = steps[position ?? -1];
  const subject = step && subjectOf(step.model);
  if (position === undefined || !step || !subject) return null;
  const share = Math.round((100 * timeOf(position)) / lengthOf(path));
  const time = `${formatDuration(timeOf(position))}, ${share}% of the pipeline's time`;
  const cause = mostlyWaits(step) ? `, and ${formatDuration(step.queue_ms)} of that is spent in its queue` : '';
  const finding = `The bottleneck is the step '${step.model}'. It takes ${time}${cause}.`;
  return { step: position, finding, advice: advise(subject, step) };
}

/** For a single model, only a long wait is worth a sentence. */
export function findBottleneck(times: StageTimes, subject: AdviceSubject | undefined): Bottleneck | null {
  if (!subject || !mostlyWaits(times)) return null;
  const [wait, run] = [times.queue_ms, times.compute_ms].map(formatDuration);
  return {
    step: null,
    finding: `Requests wait ${wait} in the queue, to run for ${run}.`,
    advice: advise(subject, times),
  };
}

function mostlyWaits({ queue_ms, compute_ms }: StageTimes): boolean {
  return (queue_ms ?? 0) > Math.max(compute_ms ?? 0, MIN_NOTABLE_WAIT_MS);
}

function advise(subject: AdviceSubject, times: StageTimes): string {
  if (subject.config.ensemble_scheduling) return 'It is an ensemble too, and its own page names its slowest step.';
  return mostlyWaits(times) ? adviseOnWait(subject, times.queue_ms ?? 0) : adviseOnCompute(subject);
}

function adviseOnWait(subject: AdviceSubject, waitMs: number): string {
  const { config, instances } = subject;
  const delayMs = Number(config.dynamic_batching?.max_queue_delay_microseconds ?? 0) / 1000;
  if (delayMs >= waitMs / 2)
    return `Lower its \`max_queue_delay_microseconds\`, which holds a batch for up to ${formatDuration(delayMs)}.`;
  if (CODE_BACKENDS.includes(config.backend))
    return `Raise \`count\` in its \`instance_group\` from ${instances.length}, so that more requests run at once.`;
  const tune = `Run \`${subject.command('bench', config.name)} --latency-budget=MS\` to find its best batch size and instances.`;
  return `It gets more requests than it can run. ${config.backend === 'llama' ? adviseOnCompute(subject) : tune}`;
}

function adviseOnCompute({ config, instances, hasGpu, command }: AdviceSubject): string {
  if (CODE_BACKENDS.includes(config.backend))
    return 'The time is in its own code: profile `execute`, or replace it with a built-in step.';
  if (config.backend === 'llama') return 'Pull it with `--quantization`, or ask for fewer tokens.';
  if (!OPTIMIZED_BACKENDS.includes(config.backend)) return 'Send it smaller inputs, or give it more instances.';
  const optimize = `Run \`${command('optimize')} --input-data=SAMPLES\` to find a faster format or precision`;
  const leavesGpuUnused = hasGpu && instances.every(({ kind }) => kind === 'cpu');
  return `${optimize}${leavesGpuUnused ? ', or give it `KIND_GPU` in its `instance_group`' : ''}.`;
}
