/**
 * Hidden tensors, which the server exchanges with a model and callers never see: sequence controls, state, batch
 * inputs.
 */

import type { DiagnosticCollector, Location } from '../base/diagnostic.js';
import { suggest } from '../base/suggest.js';
import type { Signature, TensorPlan } from '../native/addon.js';
import { configType, wireType } from './datatypes.js';
import { at, type DataType, type ModelConfig, type ModelSequenceBatchingControl } from './schema.js';

interface ServerManagedTensor {
  name: string;
  type: DataType;
  dims: number[];
  location: Location | undefined;
}

export function controlType(control: ModelSequenceBatchingControl): DataType {
  if (control.kind === 'CONTROL_SEQUENCE_CORRID') return control.data_type;
  return control.int32_false_true.length > 0
    ? 'TYPE_INT32'
    : control.fp32_false_true.length > 0
      ? 'TYPE_FP32'
      : 'TYPE_BOOL';
}

function listHidden({
  sequence_batching,
  batch_input,
  output,
}: ModelConfig): Record<'inputs' | 'outputs', ServerManagedTensor[]> {
  const { control_input = [], state = [] } = sequence_batching ?? {};
  const controls = control_input.flatMap((input) =>
    input.control.map((it) => ({ name: input.name, type: controlType(it), dims: [1], location: at(input, 'name') })),
  );
  const states = (field: 'input_name' | 'output_name') =>
    state.map((it) => ({ name: it[field], type: it.data_type, dims: it.dims.map(Number), location: at(it, field) }));
  const derived = batch_input.flatMap((it) =>
    it.target_name.map((name) => ({ name, type: it.data_type, dims: [-1], location: at(it, 'target_name') })),
  );
  return {
    inputs: [...controls, ...states('input_name'), ...derived],
    // A state that is also listed as an output is returned to the caller, and so is not hidden.
    outputs: states('output_name').filter(({ name }) => !output.some((listed) => listed.name === name)),
  };
}

/** Checks the hidden tensors against the model file, and describes them for a `ModelPlan`, where they come last. */
export function planHidden(
  config: ModelConfig,
  signature: Signature | null,
  report: DiagnosticCollector,
): Record<'inputs' | 'outputs', TensorPlan[]> {
  const hidden = listHidden(config);
  const plan = (side: 'input' | 'output') =>
    hidden[`${side}s`].map(({ name, type, dims, location }, index, all): TensorPlan => {
      const fail = (problem: string, fix: string) =>
        report.error('invalid-tensor', location, `${side} '${name}' of model '${config.name}' ${problem}`, fix);
      const declared = signature?.[`${side}s`] ?? [];
      const model = declared.find((it) => it.name === name);
      if ([...config[side], ...all.slice(0, index)].some((it) => it.name === name))
        fail('is named twice', 'the server supplies it, so name it only here');
      else if (signature && !model)
        fail(
          'is not in its file',
          suggest(
            name,
            declared.map((it) => it.name),
          ),
        );
      else if (model?.datatype && configType(model.datatype) !== type)
        fail(`is ${configType(model.datatype)} in its file, but ${type} here`, "give it the file's type");
      const isScalar = dims.join() === '1' && model?.dims?.length === (config.max_batch_size > 0 ? 1 : 0);
      return { name, datatype: wireType(type), dims: isScalar ? [] : dims, isShape: false, isHidden: true };
    });
  return { inputs: plan('input'), outputs: plan('output') };
}

/**
 * A model file's signature without the hidden tensors. Ragged tensors lose their dims, since the file has them
 * flattened.
 */
export function visibleSignature(config: ModelConfig, signature: Signature | null): Signature | null {
  if (!signature) return null;
  const hidden = listHidden(config);
  const flat = {
    inputs: config.input.filter((it) => it.allow_ragged_batch && config.max_batch_size > 0).map(({ name }) => name),
    outputs: config.batch_output.flatMap(({ target_name }) => target_name),
  };
  const visible = (side: 'inputs' | 'outputs') =>
    signature[side]
      .filter(({ name }) => !hidden[side].some((it) => it.name === name))
      .map((tensor) => (flat[side].includes(tensor.name) ? { ...tensor, dims: undefined } : tensor));
  return { ...signature, inputs: visible('inputs'), outputs: visible('outputs') };
}
