/** The checks of an ensemble's graph that need none of its models. Messages keep Triton's wording. */

import type { DiagnosticCollector, Location } from '../base/diagnostic.js';
import { suggest } from '../base/suggest.js';
import { at, atValue, type ModelConfig, type ModelEnsemblingStep } from './schema.js';
import { versionModelsOf } from './version-models.js';

/** The names of the models that an ensemble's steps call. Empty for other models. */
export function membersOf(config: ModelConfig): string[] {
  const called = config.ensemble_scheduling?.step.map(({ model_name }) => model_name).filter(Boolean) ?? [];
  return [...new Set([...called, ...versionModelsOf(config).values()])];
}

/**
 * An ensemble's steps in topological order. Steps that can never run, for a cycle or a missing tensor, are left out.
 */
export function sortSteps({ input, ensemble_scheduling }: ModelConfig): ModelEnsemblingStep[] {
  const known = new Set(input.map(({ name }) => name));
  const sorted = new Set<ModelEnsemblingStep>();
  const canRun = (step: ModelEnsemblingStep) =>
    !sorted.has(step) && [...step.input_map.values()].every((tensor) => known.has(tensor));
  for (;;) {
    const next = ensemble_scheduling?.step.find(canRun);
    if (!next) return [...sorted];
    sorted.add(next);
    for (const tensor of next.output_map.values()) known.add(tensor);
  }
}

export function validateEnsemble(config: ModelConfig, report: DiagnosticCollector): void {
  const { name, ensemble_scheduling: scheduling } = config;
  if (!scheduling) return;
  const fail: ErrorReporter = (location, problem, fix) => report.error('invalid-ensemble', location, problem, fix);
  const misplaced = [
    [config.instance_group.length, 'instance_group', 'instance group should not'],
    [config.optimization, 'optimization', 'optimization should not'],
    [config.model_warmup.length, 'model_warmup', 'model_warmup can not'],
  ] as const;
  for (const [present, field, words] of misplaced)
    if (present) fail(at(config, field), `${words} be specified for ensemble '${name}'`, "move it to a step's model");
  if (scheduling.step.length === 0) fail(at(scheduling), `must specify 'step' for ensemble '${name}'`);
  scheduling.step.forEach((step, index) => {
    const given = { model_name: step.model_name, input_map: step.input_map.size, output_map: step.output_map.size };
    for (const [field, present] of Object.entries(given))
      if (!present) fail(at(step), `must specify '${field}' in step ${index} of ensemble '${name}'`);
    if (step.model_version < -1n)
      fail(at(step, 'model_version'), `step ${index} of ensemble '${name}' has no such version`, 'the latest is -1');
  });
  if (!report.failed) validateGraph(config, scheduling.step, fail);
}

type ErrorReporter = (location: Location | undefined, problem: string, fix?: string) => void;

function validateGraph(config: ModelConfig, steps: ModelEnsemblingStep[], fail: ErrorReporter): void {
  const { name, input, output } = config;
  const inputs = input.map((tensor) => tensor.name);
  const writers = new Map<string, ModelEnsemblingStep>();
  const read = new Set(steps.flatMap((step) => [...step.input_map.values()]));
  for (const step of steps) {
    for (const [key, tensor] of step.output_map) {
      const location = atValue(step, 'output_map', key);
      if (inputs.includes(tensor))
        fail(location, `ensemble tensor '${tensor}' is an input of ensemble '${name}', so no step can write it`);
      else if (writers.has(tensor))
        fail(location, `ensemble tensor '${tensor}' can appear in an output map only once for ensemble '${name}'`);
      else if (!read.has(tensor) && !output.some((other) => other.name === tensor))
        fail(location, `ensemble tensor '${tensor}' is unused in ensemble '${name}'`, 'read it, or remove this entry');
      writers.set(tensor, step);
    }
  }

  const written = [...inputs, ...writers.keys()];
  let areReadsResolved = true;
  for (const step of steps) {
    for (const [key, tensor] of [...step.input_map].filter(([, it]) => !written.includes(it))) {
      const problem = `ensemble tensor '${tensor}', which '${step.model_name}' reads, is not written in ensemble '${name}'`;
      const swapped = "the key is the model's input, and the value the ensemble's tensor: swap them";
      fail(
        atValue(step, 'input_map', key),
        problem,
        written.includes(key) && key.toLowerCase() !== tensor.toLowerCase() ? swapped : suggest(tensor, written),
      );
      areReadsResolved = false;
    }
  }
  for (const tensor of input.filter((it) => areReadsResolved && !read.has(it.name)))
    fail(
      at(tensor, 'name'),
      `ensemble input '${tensor.name}' for ensemble '${name}' is not used`,
      'map it, or remove it',
    );
  for (const tensor of output.filter((it) => !writers.has(it.name))) {
    const problem = `ensemble output '${tensor.name}' for ensemble '${name}' is not written`;
    fail(at(tensor, 'name'), problem, suggest(tensor.name, [...writers.keys()]));
  }
  const cycle = areReadsResolved ? findCycle(config, writers) : undefined;
  if (cycle) fail(at(config, 'ensemble_scheduling'), `the steps of ensemble '${name}' form a cycle: ${cycle}`);
}

function findCycle(config: ModelConfig, writers: Map<string, ModelEnsemblingStep>): string | undefined {
  const runnable = sortSteps(config);
  const isStuck = (step: ModelEnsemblingStep | undefined) => step && !runnable.includes(step);
  const tensors: string[] = [];
  // Every step that cannot run waits for another, so following those waits must end in a cycle.
  for (let step = config.ensemble_scheduling?.step.find(isStuck); step; step = writers.get(tensors[0] ?? '')) {
    const tensor = [...step.input_map.values()].find((it) => isStuck(writers.get(it))) ?? '';
    const isRepeated = tensors.includes(tensor);
    tensors.unshift(tensor);
    if (isRepeated) return `'${tensors.slice(0, tensors.indexOf(tensor, 1) + 1).join("' → '")}'`;
  }
  return undefined;
}
