/** The part of a model's status that only a model that is ready has. */

import type { MemberModelInfo } from '../../backends/backend.js';
import type { ServerContext } from '../../backends/context.js';
import { repositoryFlag, shellWord } from '../../base/shell.js';
import { sortSteps } from '../../config/ensemble.js';
import { printConfig } from '../../config/print.js';
import type { ModelConfig } from '../../config/schema.js';
import { withTraffic } from '../../config/traffic.js';
import { withStepsOf } from '../../config/version-models.js';
import type { ModelRecord, ModelRegistry } from '../../models/control/registry.js';
import { deviceName } from '../../models/control/status-table.js';
import { describeModel, type ModelMetadataAndConfig } from '../../models/plan/description.js';
import { findImageInputs } from '../../protocol/sample-values.js';
import type { ServingStatus, StepStatus, StepTimes } from '../../protocol/status.js';
import { printShares } from '../../protocol/traffic.js';
import { generatesText } from '../chat/language-model.js';
import { findEmbeddingInput } from '../tasks/embed.js';
import { findPairTensors } from '../tasks/rerank.js';
import { type AdviceSubject, findBottleneck, findSlowestStep } from './bottleneck.js';

const NO_TIMES: StepTimes = { calls: 0, total_ms: null, queue_ms: null, compute_ms: null };

export async function describeServing(
  record: ModelRecord,
  registry: ModelRegistry,
  context: ServerContext,
): Promise<ServingStatus> {
  const { engine, gpus, settings } = context;
  const { name, status } = record;
  const model = describeModel(engine, name);
  const byVersion = status.versions.map((version) => [version, engine.monitoring.activity(name, version)] as const);
  const [busiest = model.version] = byVersion.toSorted(([, a], [, b]) => a.requests - b.requests).at(-1) ?? [];
  const highest = record.versions?.get(model.version);
  const { config, isStateful } = highest as MemberModelInfo;
  const steps = config.ensemble_scheduling
    ? listSteps(withStepsOf(config, busiest), engine.monitoring.stepTimes(name, busiest))
    : [];
  const shares = engine.models.trafficShares(name);
  const command = (subcommand: string, model = name) =>
    ['nereid', subcommand, shellWord(model), ...settings.modelRepository.map(repositoryFlag)].join(' ');
  const subject = (member: string): AdviceSubject | undefined => {
    const { versions, status } = registry.get(member) ?? {};
    const { config } = [...(versions?.values() ?? [])].at(-1) ?? {};
    return config && status && { config, instances: status.instances, hasGpu: gpus.length > 0, command };
  };
  const described = {
    task: taskOf(model),
    is_decoupled: Boolean(config.model_transaction_policy?.decoupled),
    is_stateful: isStateful,
    max_batch_size: model.maxBatchSize,
    instances: status.instances.map(deviceName),
    inputs: model.inputs.map((input) => ({ ...input, optional: model.optionalInputs.includes(input.name) })),
    outputs: model.outputs,
    config: printConfig(shares ? withTraffic(config, printShares(Object.fromEntries(shares))) : config),
    loaded_ms: record.serving?.since ?? 0,
    version_activity: Object.fromEntries(byVersion),
    history: engine.monitoring.activityHistory(name),
    steps,
    bottleneck:
      steps.length > 0
        ? findSlowestStep(steps, subject)
        : findBottleneck(engine.monitoring.activity(name), subject(name)),
  };
  // This comes last, since the model may be unloaded while it waits.
  return { ...described, image_inputs: await listImageInputs(model, engine) };
}

/** The inputs that lead to the image step, and those of a user's own model that are named for an image. */
async function listImageInputs(model: ModelMetadataAndConfig, engine: ServerContext['engine']): Promise<string[]> {
  const configOf = async (name: string) => JSON.parse(describeModel(engine, name).config);
  const routed = await findImageInputs(JSON.parse(model.config), configOf).catch((): string[] => []);
  const isImage = (name: string) => routed.includes(name) || /^(\w+_)?(image|img)(_?(bytes|file|data))?$/i.test(name);
  return model.inputs.flatMap(({ name, datatype }) => (datatype === 'BYTES' && isImage(name) ? name : []));
}

function taskOf(model: ModelMetadataAndConfig): ServingStatus['task'] {
  if (generatesText(model)) return model.chat.template === undefined ? 'completion' : 'chat';
  if (findEmbeddingInput(model)) return 'embed';
  return 'problem' in findPairTensors(model) ? null : 'rerank';
}

function listSteps(config: ModelConfig, times: readonly StepTimes[]): StepStatus[] {
  const steps = sortSteps(config);
  const has = (map: Map<string, string>, tensors: Iterable<string>) =>
    [...tensors].some((tensor) => [...map.values()].includes(tensor));
  const [inputs = [], outputs = []] = [config.input, config.output].map((side) => side.map(({ name }) => name));
  return steps.map(({ model_name, input_map, output_map }, position) => ({
    model: model_name,
    after: steps.flatMap((other, earlier) => (has(input_map, other.output_map.values()) ? earlier : [])),
    reads_input: has(input_map, inputs),
    writes_output: has(output_map, outputs),
    ...(times[position] ?? NO_TIMES),
  }));
}
