/** Converts a completed config to a `ModelPlan`, the form in which the Rust engine takes a model's settings. */

import { DEFAULT_HANG_SECONDS } from '../../backends/isolation/settings.js';
import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { wireType } from '../../config/datatypes.js';
import { planHidden, visibleSignature } from '../../config/hidden-tensors.js';
import { listInstances } from '../../config/instances.js';
import { configToJson } from '../../config/json.js';
import { at, create, type ModelQueuePolicy, type TensorConfig } from '../../config/schema.js';
import type { ModelPlan, QueuePlan, SchedulingPlan, TensorPlan } from '../../native/addon.js';
import { planBatching } from './batching.js';
import type { ModelMetadataAndConfig } from './description.js';
import { planGenerateOutputs } from './generate.js';
import { planFirstResponseBounds } from './metrics.js';
import { planBounds, planPadding } from './padding.js';
import { planClaims } from './rate-limit.js';
import { planSequence, planSequenceDelay } from './sequence.js';
import type { ModelPlanInputs } from './source.js';
import { sharesThreads } from './threads.js';
import { findTokenTensors } from './tokens.js';

export function makePlan(source: ModelPlanInputs, report: DiagnosticCollector): ModelPlan {
  const { config, version, labels, fixedBatch, ensemble } = source;
  const signature = visibleSignature(config, source.signature);
  const padding = planPadding(config, source.settings.padding, report);
  const tensor = (written: TensorConfig, side: 'inputs' | 'outputs'): TensorPlan => {
    const rank = signature?.[side].find(({ name }) => name === written.name)?.dims?.length;
    const isShape = written.is_shape_tensor;
    const isScalar = rank === (config.max_batch_size > 0 && !isShape ? 1 : 0);
    const reshape = isScalar ? [] : written.reshape?.shape.map(Number);
    return {
      name: written.name,
      datatype: wireType(written.data_type),
      dims: written.dims.map(Number),
      reshape,
      isShape,
      ...padding[side].get(written.name),
    };
  };
  const inputIndex = (name: string | undefined) => config.input.findIndex((input) => input.name === name);
  const tokens = findTokenTensors(source);
  const perTokenOutputs = ensemble?.perTokenOutputs ?? tokens?.outputs ?? [];
  const splits = maySplit(source, report);
  const inputs = config.input.map((input) => ({
    ...tensor(input, 'inputs'),
    optional: input.optional,
    isRagged: input.allow_ragged_batch && config.max_batch_size > 0,
  }));
  const outputs = config.output.map((output, index) => {
    const scatter = config.batch_output.find(({ target_name }) => target_name.includes(output.name));
    const scatteredLike = scatter && inputIndex(scatter.source_input[0]);
    const isPerToken = perTokenOutputs.includes(output.name);
    return { ...tensor(output, 'outputs'), labels: labels[index], scatteredLike, isPerToken };
  });
  const hidden = planHidden(config, source.signature, report);
  const tensors = { inputs: [...inputs, ...hidden.inputs], outputs: [...outputs, ...hidden.outputs] };
  const batchInputs = config.batch_input.flatMap(({ target_name, source_input, kind }) =>
    target_name.map((name) => ({
      input: tensors.inputs.findIndex((input) => input.name === name),
      source: inputIndex(source_input[0]),
      kind,
    })),
  );
  const metadata = ({ name, datatype, dims, isShape }: TensorPlan) => ({
    name,
    datatype,
    shape: config.max_batch_size > 0 && !isShape ? [-1, ...dims] : dims,
  });
  const description = {
    version: String(version),
    platform: config.platform || config.backend,
    inputs: inputs.map(metadata),
    outputs: outputs.map(metadata),
    optionalInputs: inputs.filter(({ optional }) => optional).map(({ name }) => name),
    maxBatchSize: config.max_batch_size,
    splits,
    chat: source.chat,
    config: configToJson(config),
  } as ModelMetadataAndConfig;
  return {
    name: config.name,
    version,
    maxBatchSize: config.max_batch_size,
    splits,
    ...tensors,
    ...planGenerateOutputs(source, report),
    scheduling: planScheduling(source, report),
    sequence: planSequence(config, tensors, source.initialStates),
    ensemble: ensemble?.plan,
    isStateful: ensemble?.isStateful ?? Boolean(config.sequence_batching),
    isDecoupled: config.model_transaction_policy?.decoupled ?? false,
    trustsOutputs: source.backend.trustsOutputs ?? false,
    batchInputs,
    lengthBounds: planBounds(config, source.settings.padding),
    tokens: tokens && { inputs: tokens.inputs.map(inputIndex), mask: inputIndex(tokens.mask) },
    skipsMaskedTokens: Boolean(source.backend.paddingInput),
    fixedBatch,
    caches: mayCache(source, report),
    claims: planClaims(config, source.server.rateLimit, report),
    isNative: !source.isIsolated && !source.backend.detectsHangs,
    sharesThreads: sharesThreads(source),
    instancesToWarm: listInstances(config.instance_group).length,
    hangSeconds: source.settings.hangSeconds ?? DEFAULT_HANG_SECONDS,
    firstResponseBounds: planFirstResponseBounds(config, source.server.metrics, report),
    keepsSamples: source.server.metrics.summaryLatencies,
    description: JSON.stringify(description),
  };
}

/** Triton refuses a request of too many rows, so by default only a pipeline that it could not load takes one. */
function maySplit({ config, settings, ensemble }: ModelPlanInputs, report: DiagnosticCollector): boolean {
  if (!(settings.splits ?? (ensemble?.hasBuiltInStep && ensemble.treatsRowsApart))) return false;
  const obstacles = {
    'has no batch axis': config.max_batch_size === 0,
    'has sequences': ensemble?.isStateful ?? Boolean(config.sequence_batching),
    'is decoupled': config.model_transaction_policy?.decoupled,
    'has a shape tensor': [...config.input, ...config.output].some(({ is_shape_tensor }) => is_shape_tensor),
  };
  const [obstacle] = Object.entries(obstacles).find(([, isSo]) => isSo) ?? [];
  if (!obstacle || !settings.splits) return !obstacle;
  const problem = `model '${config.name}' cannot split a request, since it ${obstacle}`;
  report.error('invalid-parameter', at(config, 'parameters', 'nereid.split'), problem, 'remove nereid.split');
  return false;
}

function mayCache({ config, server }: ModelPlanInputs, report: DiagnosticCollector): boolean {
  if (!config.response_cache?.enable || config.model_transaction_policy?.decoupled) return false;
  if (server.responseCacheByteSize > 0) return true;
  const problem = `model '${config.name}' asks for the response cache, but the server has none`;
  report.notice('ignored', at(config, 'response_cache'), problem, 'pass --cache-config=local,size=BYTES');
  return false;
}

function planScheduling(source: ModelPlanInputs, report: DiagnosticCollector): SchedulingPlan {
  const { config } = source;
  const batching = config.dynamic_batching ?? create('ModelDynamicBatching');
  return {
    ...planBatching(source, report),
    preferredSizes: batching.preferred_batch_size,
    maxDelayMicroseconds: batching.max_queue_delay_microseconds,
    preserveOrdering: batching.preserve_ordering,
    priorityLevels: batching.priority_levels,
    defaultLevel: batching.priority_levels > 0n ? batching.default_priority_level : 0n,
    defaultQueue: planQueue(batching.default_queue_policy ?? create('ModelQueuePolicy')),
    levelQueues: [...batching.priority_queue_policy].map(([level, policy]) => ({ level, queue: planQueue(policy) })),
    ...planSequenceDelay(config),
  };
}

function planQueue(policy: ModelQueuePolicy): QueuePlan {
  return {
    timeoutMicroseconds: policy.default_timeout_microseconds,
    delayOnTimeout: policy.timeout_action === 'DELAY',
    allowOverride: policy.allow_timeout_override,
    maxSize: policy.max_queue_size,
  };
}
