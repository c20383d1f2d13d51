/** Validates a JavaScript model's definition, and converts it to a config. */

import { invalid } from '../../base/errors.js';
import {
  BOOLEAN,
  checkOptions,
  fields,
  integer,
  isRecord,
  listOf,
  oneOf,
  type ValidationRule,
} from '../../base/rules.js';
import { configType } from '../../config/datatypes.js';
import { create, isWritten, type ModelConfig } from '../../config/schema.js';
import { ARRAYS } from '../../protocol/arrays.js';
import type { ModelDefinition, TensorSpecs } from '../../protocol/model-definition.js';

/** A definition without its functions, so that it can cross threads. */
export interface SerializableModelDefinition {
  inputs: TensorSpecs;
  outputs: TensorSpecs;
  maxBatchSize: number;
  instances: number;
  concurrency: number;
  streams: boolean;
}

const SPEC_RULES = {
  datatype: oneOf(...Object.keys(ARRAYS), 'BYTES'),
  dims: listOf('a list of sizes, with -1 for any', integer(-1)),
  optional: BOOLEAN,
  binary: BOOLEAN,
};

const FUNCTION: ValidationRule = ['a function', (value) => typeof value === 'function'];

const SPECS: ValidationRule = [
  '{ datatype, dims } by name',
  (value) =>
    isRecord(value) &&
    Object.entries(value).every(([name, spec]) =>
      fields(`tensor '${name}'`, SPEC_RULES, ['datatype', 'dims'])[1](spec),
    ),
];

const RULES: Record<keyof ModelDefinition, ValidationRule> = {
  inputs: SPECS,
  outputs: SPECS,
  maxBatchSize: integer(0, 2 ** 31 - 1),
  instances: integer(1, 1024),
  concurrency: integer(1, 2 ** 31 - 1),
  setup: FUNCTION,
  teardown: FUNCTION,
  execute: FUNCTION,
  stream: FUNCTION,
};

export function describe(definition: ModelDefinition): SerializableModelDefinition {
  checkOptions(definition, RULES, "the model's definition");
  const { inputs, outputs, maxBatchSize = 0, instances = 1, execute, stream } = definition;
  if (!inputs || !outputs) throw invalid("the model's definition needs 'inputs' and 'outputs'");
  if (!execute === !stream) throw invalid("the model's definition needs either 'execute' or 'stream'");
  const concurrency = definition.concurrency ?? (stream ? 64 : 1);
  return { inputs, outputs, maxBatchSize, instances, concurrency, streams: Boolean(stream) };
}

/**
 * Fills in a config from a model's definition. What config.pbtxt says wins. `isPlaced` is whether it has an
 * `instance_group`.
 */
export function completeFromDescription(
  config: ModelConfig,
  model: SerializableModelDefinition,
  isPlaced: boolean,
): ModelConfig {
  const tensors = (specs: TensorSpecs) =>
    Object.entries(specs).map(([name, { datatype, dims, optional = false }]) => ({
      described: { name, data_type: configType(datatype), dims: dims.map(BigInt) },
      optional,
    }));
  const { sequence_batching, batch_input } = config;
  const { control_input = [], state = [] } = sequence_batching ?? {};
  const hidden = [
    ...control_input.map(({ name }) => name),
    ...state.flatMap(({ input_name, output_name }) => [input_name, output_name]),
    ...batch_input.flatMap(({ target_name }) => target_name),
  ];
  const visible = (specs: TensorSpecs) => tensors(specs).filter(({ described }) => !hidden.includes(described.name));
  const input = visible(model.inputs).map(({ described, optional }) =>
    create('ModelInput', { ...described, optional }),
  );
  const output = visible(model.outputs).map(({ described }) => create('ModelOutput', described));
  return {
    ...config,
    max_batch_size: isWritten(config, 'max_batch_size') ? config.max_batch_size : model.maxBatchSize,
    input: config.input.length > 0 ? config.input : input,
    output: config.output.length > 0 ? config.output : output,
    instance_group: config.instance_group.map((group) => (isPlaced ? group : { ...group, count: model.instances })),
    ...(model.streams && { model_transaction_policy: { decoupled: true } }),
  };
}
