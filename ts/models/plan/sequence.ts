/** Converts `sequence_batching` to the Rust engine's `SequencePlan`. */

import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { wireType, zeros } from '../../config/datatypes.js';
import { controlType } from '../../config/hidden-tensors.js';
import {
  at,
  type ModelConfig,
  type ModelSequenceBatchingControl,
  type ModelSequenceBatchingState,
} from '../../config/schema.js';
import type { ConstantTensor, ModelPlan, SchedulingPlan, SequenceFlagInput, SequencePlan } from '../../native/addon.js';
import { findFile } from '../../repository/files.js';

type PlanTensors = Pick<ModelPlan, 'inputs' | 'outputs'>;

/** The initial value of each of a sequence's states, without a batch axis. */
export async function readInitialStates(
  config: ModelConfig,
  folder: string,
  report: DiagnosticCollector,
): Promise<ConstantTensor[]> {
  const states = await Promise.all(
    config.sequence_batching?.state.map((state) => readInitialState(config, state, folder, report)) ?? [],
  );
  return states.filter((state) => state !== undefined);
}

async function readInitialState(
  config: ModelConfig,
  state: ModelSequenceBatchingState,
  folder: string,
  report: DiagnosticCollector,
): Promise<ConstantTensor | undefined> {
  const {
    input_name,
    output_name,
    data_type,
    dims,
    initial_state: [initial, ...others],
  } = state;
  const fail = (problem: string, fix?: string) =>
    report.error(
      'invalid-state',
      at(initial ?? state),
      `state '${input_name}' of model '${config.name}' ${problem}`,
      fix,
    );
  if (!input_name || !output_name || data_type === 'TYPE_INVALID' || dims.length === 0)
    return fail('needs an input_name, an output_name, a data_type and dims');
  if (others.length > 0) return fail('has more than one initial_state');
  if (initial && initial.data_type !== data_type) return fail(`is ${data_type}, but starts as ${initial.data_type}`);
  const shape = (initial?.dims ?? dims.map((size) => (size === -1n ? 1n : size))).map(Number);
  const fits = (size: number, axis: number) => size >= 0 && [-1, size].includes(Number(dims[axis]));
  if (shape.length !== dims.length || !shape.every(fits))
    return fail(`has dims [${dims}], but starts as [${shape}]`, 'give initial_state fixed dims that fit');
  const tensor = { name: input_name, datatype: wireType(data_type), shape };
  if (initial?.data_file === undefined) {
    const bytes = zeros(data_type, shape);
    return bytes ? { ...tensor, bytes } : fail('is too large');
  }
  const file = await findFile(join(folder, 'initial_state'), initial.data_file, at(initial, 'data_file'), report);
  return file === undefined ? undefined : { ...tensor, bytes: await readFile(file) };
}

export function planSequence(
  config: ModelConfig,
  tensors: PlanTensors,
  initial: ConstantTensor[],
): SequencePlan | undefined {
  const { sequence_batching: batching, max_batch_size } = config;
  if (!batching) return undefined;
  const indexOf = (side: keyof PlanTensors, name: string) => tensors[side].findIndex((tensor) => tensor.name === name);
  /** The full shape of an input as the model takes it: with the batch axis, and without `shape` if it is a scalar. */
  const shaped = (input: number, shape: number[]) => [
    ...(max_batch_size > 0 ? [1] : []),
    ...(tensors.inputs[input]?.dims.length ? shape : []),
  ];
  const controls = batching.control_input.flatMap(({ name, control }) =>
    control.map((it) => ({ control: it, name, input: indexOf('inputs', name), flag: it.kind.split('_').at(-1) })),
  );
  const flags = controls
    .filter(({ flag }) => flag !== 'CORRID')
    .map(({ control, name, input, flag }) => {
      const tensor = { name, datatype: wireType(controlType(control)), shape: shaped(input, [1]) };
      const [off, on] = [0, 1].map((index) => ({ ...tensor, bytes: controlValue(control, index) }));
      return { flag, input, off, on } as SequenceFlagInput;
    });
  return {
    slots: countSlots(config),
    maxIdleMicroseconds: batching.max_sequence_idle_microseconds,
    // A sequence keeps its row only if the READY control lets the model tell an empty row from a request. A decoupled
    // model would start a stream for an empty row, which nobody could end.
    fixesRows:
      !batching.oldest && !config.model_transaction_policy?.decoupled && flags.some(({ flag }) => flag === 'READY'),
    isIterative: batching.iterative_sequence,
    flags,
    idInput: controls.find(({ flag }) => flag === 'CORRID')?.input,
    states: initial.map((tensor, index) => {
      const input = indexOf('inputs', tensor.name);
      const output = indexOf('outputs', batching.state[index]?.output_name ?? '');
      return { input, output, initial: { ...tensor, shape: shaped(input, tensor.shape) } };
    }),
  };
}

/** The preferred sizes and queue delay of a sequence model, which replace those of `dynamic_batching`. */
export function planSequenceDelay(config: ModelConfig): Partial<SchedulingPlan> {
  const { oldest, direct } = config.sequence_batching ?? {};
  if (oldest)
    return { preferredSizes: oldest.preferred_batch_size, maxDelayMicroseconds: oldest.max_queue_delay_microseconds };
  if (!direct?.minimum_slot_utilization) return {};
  const slots = countSlots(config);
  const sizes = Array.from({ length: slots }, (_, index) => index + 1);
  return {
    preferredSizes: sizes.filter((size) => Math.fround(size / slots) >= Math.fround(direct.minimum_slot_utilization)),
    maxDelayMicroseconds: direct.max_queue_delay_microseconds,
  };
}

function countSlots({ sequence_batching, max_batch_size }: ModelConfig): number {
  return Math.max(sequence_batching?.oldest?.max_candidate_sequences || max_batch_size, 1);
}

function controlValue(control: ModelSequenceBatchingControl, index: number): Uint8Array {
  const { int32_false_true: integers, fp32_false_true: floats, bool_false_true: booleans } = control;
  if (booleans.length > 0) return Uint8Array.of(Number(booleans[index]));
  return new Uint8Array(
    (integers.length > 0 ? Int32Array.from(integers) : Float32Array.from(floats)).buffer,
    4 * index,
    4,
  );
}
