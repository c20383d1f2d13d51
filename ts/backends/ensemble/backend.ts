/** Checks an ensemble against the models of its steps, and builds the engine's plan for it. */

import type { DiagnosticCollector, Location } from '../../base/diagnostic.js';
import { suggest } from '../../base/suggest.js';
import { sortSteps } from '../../config/ensemble.js';
import { at, type ModelConfig, type ModelEnsemblingStep, type TensorConfig } from '../../config/schema.js';
import { parseVersionModels, VERSION_MODELS, withStepsOf } from '../../config/version-models.js';
import type { Backend, MemberVersionsLookup, ResolvedMemberStep } from '../backend.js';
import { maskedTensors, perTokenTensors } from './padding.js';
import { treatsRowsApart } from './rows.js';

interface ResolvedStep extends ResolvedMemberStep {
  /** The version that the step runs. Undefined leaves it to the model's traffic shares, or else means the latest. */
  version: string | undefined;
}

/** One end of an ensemble tensor: the model and tensor that write it, or that read it. */
interface ModelAndTensorConfig {
  model: ModelConfig;
  tensor: TensorConfig;
}

export const ensemble: Backend = {
  declaresTensors: false,

  configure({ engine, parameters, report }) {
    parameters.read(VERSION_MODELS, 'a model for each version, as in "2=encoder-v2"', parseVersionModels);
    return async ({ config, members, version }) => {
      const steps = sortSteps(withStepsOf(config, version)).flatMap(
        (step) => findMember(config, step, members, report) ?? [],
      );
      if (!report.failed) checkLinks(config, steps, report);
      if (!report.failed) checkStreams(config, steps, report);
      if (report.failed) return undefined;
      const written = steps.flatMap((step) => [...step.written.output_map.values()]);
      const tensors = [...config.input.map(({ name }) => name), ...written];
      const numbered = (map: Map<string, string>) =>
        [...map].map(([key, tensor]): [string, number] => [key, tensors.indexOf(tensor)]);
      const planned = steps.map(({ written, member, version }) => ({
        model: written.model_name,
        version,
        inputs: numbered(written.input_map),
        outputs: numbered(written.output_map),
        // Skipping a stateful step could lose the start or end of its sequence.
        neededInputs: member.isStateful ? [] : member.config.input.flatMap((it) => (it.optional ? [] : it.name)),
        maskedOutputs: maskedTensors({ written, member }, steps).map((tensor) => tensors.indexOf(tensor)),
        isDecoupled: Boolean(member.config.model_transaction_policy?.decoupled),
        isStateful: member.isStateful,
      }));
      const plan = {
        steps: planned,
        outputs: config.output.map(({ name }) => tensors.indexOf(name)),
        maxInFlight: config.ensemble_scheduling?.max_inflight_requests ?? 0,
      };
      return {
        model: engine.runtimes.openEnsemble(),
        config: { ...config, model_transaction_policy: { decoupled: planned.some((step) => step.isDecoupled) } },
        ensemble: {
          plan,
          isStateful: steps.some(({ member }) => member.isStateful),
          hasBuiltInStep: steps.some(({ member }) => member.hasBuiltInStep),
          treatsRowsApart: treatsRowsApart(config, steps),
          perTokenOutputs: steps.flatMap(perTokenTensors),
          labels: config.output.map(({ name }) => inheritedLabels(steps, name)),
        },
      };
    };
  },
};

function findMember(
  config: ModelConfig,
  step: ModelEnsemblingStep,
  members: MemberVersionsLookup,
  report: DiagnosticCollector,
): ResolvedStep | undefined {
  const { model_name: name, model_version } = step;
  const found = members(name);
  if ('problem' in found) {
    const problem = `ensemble ${config.name} contains models that are not available or ambiguous: ${name}: ${found.problem}`;
    return report.error('missing-member', at(step, 'model_name'), problem, found.fix);
  }
  // A version that is left out reads as 0, and is meant as the latest unless there is such a version.
  const version = model_version === -1n || (model_version === 0n && !found.has('0')) ? undefined : `${model_version}`;
  // Traffic shares may send the step to any version. They all have the same tensors, but not the same graph.
  const reachable = [...found].flatMap(([number, member]) => (number === (version ?? number) ? member : []));
  const member = reachable.at(-1);
  const treatsRowsApart = reachable.every((it) => it.treatsRowsApart);
  if (member) return { written: step, member: { ...member, treatsRowsApart }, version };
  const problem = `ensemble '${config.name}' depends on '${name}' whose required version ${version} is not loaded`;
  const fix = `it serves ${[...found.keys()].join(', ')}; write -1 for the latest, or change its version_policy`;
  return report.error('missing-member', at(step, 'model_version'), problem, fix);
}

function checkLinks(config: ModelConfig, steps: ResolvedStep[], report: DiagnosticCollector): void {
  const fail = (place: Location | undefined, problem: string, fix?: string) =>
    report.error('invalid-ensemble', place, `in ensemble ${config.name}, ${problem}`, fix);
  const writers = new Map<string, ModelAndTensorConfig>(
    config.input.map((tensor) => [tensor.name, { model: config, tensor: asStepsSee(tensor) }]),
  );
  const link = (name: string, reader: ModelAndTensorConfig, place: Location | undefined) => {
    const writer = writers.get(name);
    const mismatch = writer && compare(writer, reader);
    if (mismatch) fail(place, `ensemble tensor ${name}: ${mismatch}`);
  };

  for (const { written, member } of steps) {
    const model = member.config;
    const names = (side: 'input' | 'output') => model[side].map(({ name }) => name);
    if (model.max_batch_size > 0 && model.max_batch_size < config.max_batch_size && !member.splits) {
      const problem = `ensemble ${config.name} allows maximum batch size ${config.max_batch_size}, but it contains model ${model.name} which only allows maximum batch size to be ${model.max_batch_size}`;
      report.error(
        'invalid-ensemble',
        at(config, 'max_batch_size'),
        problem,
        "lower the ensemble's, or raise the model's",
      );
    }
    for (const [key, name] of written.input_map) {
      const tensor = model.input.find((it) => it.name === key);
      const place = at(written, 'input_map', key);
      if (tensor) link(name, { model, tensor }, place);
      else
        fail(
          place,
          `ensemble tensor ${name} is mapping to non-existing input ${key} in model ${model.name}`,
          suggest(key, names('input')),
        );
    }
    const isMisspelt = [...written.input_map.keys()].some((key) => !names('input').includes(key));
    for (const { name } of model.input.filter((it) => !isMisspelt && !it.optional && !written.input_map.has(it.name)))
      fail(
        at(written),
        `input ${name} in model ${model.name} is not mapped to any ensemble tensors`,
        'add it to input_map',
      );
    for (const [key, name] of written.output_map) {
      const tensor = model.output.find((it) => it.name === key);
      const place = at(written, 'output_map', key);
      if (tensor) writers.set(name, { model, tensor });
      else
        fail(
          place,
          `ensemble tensor ${name} is mapped from non-existing output ${key} in model ${model.name}`,
          suggest(key, names('output')),
        );
    }
  }
  for (const tensor of config.output) link(tensor.name, { model: config, tensor: asStepsSee(tensor) }, at(tensor));
}

/** One of the ensemble's own tensors, whose `dims` are for its callers and whose `reshape` is for its steps. */
function asStepsSee(tensor: TensorConfig): TensorConfig {
  return { ...tensor, dims: tensor.reshape?.shape ?? tensor.dims };
}

/**
 * Refuses a step that reads from two decoupled models. Their streams may differ in length, so one could wait for the
 * other for ever.
 */
function checkStreams(config: ModelConfig, steps: ResolvedStep[], report: DiagnosticCollector): void {
  const sources = new Map<string, ModelEnsemblingStep | undefined>();
  for (const { written, member } of steps) {
    const read = [...new Set([...written.input_map.values()].flatMap((tensor) => sources.get(tensor) ?? []))];
    if (read.length > 1) {
      const names = read.map(({ model_name }) => model_name).join(' and ');
      const problem = `in ensemble ${config.name}, step of model '${written.model_name}' receives inputs originated from different decoupled models: ${names}`;
      report.error(
        'invalid-ensemble',
        at(written),
        problem,
        'have one of them pass on what the step needs of the other',
      );
    }
    const source = member.config.model_transaction_policy?.decoupled ? written : read[0];
    for (const tensor of written.output_map.values()) sources.set(tensor, source);
  }
}

/**
 * Describes how a writer's tensor differs from its reader's, if it does. If only one model batches, shapes may agree
 * with the batch axis or without it.
 */
function compare(writer: ModelAndTensorConfig, reader: ModelAndTensorConfig): string | undefined {
  const full = ({ model, tensor }: ModelAndTensorConfig) =>
    model.max_batch_size > 0 ? [-1n, ...tensor.dims] : tensor.dims;
  const agree = (a: bigint[], b: bigint[]) =>
    a.length === b.length && a.every((size, axis) => size === b[axis] || size === -1n || b[axis] === -1n);
  const both = (show: (end: ModelAndTensorConfig) => string) =>
    [writer, reader].map((end) => `${show(end)} is inferred from model ${end.model.name}`).join(' while ');
  if (writer.tensor.data_type !== reader.tensor.data_type)
    return `inconsistent data type: ${both(({ tensor }) => tensor.data_type)}`;
  if (agree(writer.tensor.dims, reader.tensor.dims) || agree(full(writer), full(reader))) return undefined;
  return `inconsistent shape: ${both((end) => `[${full(end)}]`)}`;
}

function inheritedLabels(steps: ResolvedStep[], tensor: string): string[] | undefined {
  for (const { written, member } of steps) {
    const index = member.config.output.findIndex(({ name }) => written.output_map.get(name) === tensor);
    if (index >= 0) return member.labels[index];
  }
  return undefined;
}
