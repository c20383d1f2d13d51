/** The tensors of a `llama` model, which are those of Triton's vLLM backend. */

import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { suggest } from '../../base/suggest.js';
import { at, create, type ModelConfig, type TensorConfig } from '../../config/schema.js';

type Tensor = Pick<TensorConfig, 'name' | 'data_type' | 'dims'>;

/** Each comes only if the input `return_NAME` is true. */
const OPTIONAL_OUTPUTS: Tensor[] = [
  { name: 'finish_reason', data_type: 'TYPE_STRING', dims: [-1n] },
  { name: 'cumulative_logprob', data_type: 'TYPE_FP32', dims: [-1n] },
  { name: 'logprobs', data_type: 'TYPE_STRING', dims: [-1n] },
  { name: 'num_input_tokens', data_type: 'TYPE_UINT32', dims: [1n] },
  { name: 'num_output_tokens', data_type: 'TYPE_UINT32', dims: [-1n] },
];
const OUTPUTS: Tensor[] = [{ name: 'text_output', data_type: 'TYPE_STRING', dims: [-1n] }, ...OPTIONAL_OUTPUTS];

const FLAGS = ['stream', 'exclude_input_in_output', ...OPTIONAL_OUTPUTS.map(({ name }) => `return_${name}`)];
const INPUTS: Tensor[] = [
  { name: 'text_input', data_type: 'TYPE_STRING', dims: [1n] },
  { name: 'sampling_parameters', data_type: 'TYPE_STRING', dims: [1n] },
  ...FLAGS.map((name): Tensor => ({ name, data_type: 'TYPE_BOOL', dims: [1n] })),
];

/** Reports what a config says that the backend cannot follow. It may list any of the tensors, or none. */
export function checkTensors(config: ModelConfig, report: DiagnosticCollector): void {
  const check = (written: TensorConfig[], known: Tensor[]) => {
    for (const tensor of written) {
      const { name, data_type } = tensor;
      const wanted = known.find((other) => other.name === name)?.data_type;
      if (wanted === data_type) continue;
      const problem = wanted ? `'${name}' must be ${wanted}` : `the llama backend has no tensor '${name}'`;
      const names = known.map((other) => other.name);
      report.error('invalid-config', at(tensor, 'name'), problem, wanted ? 'leave it out' : suggest(name, names));
    }
  };
  check(config.input, INPUTS);
  check(config.output, OUTPUTS);
  const unsuited = config.max_batch_size > 0 ? 'max_batch_size' : config.sequence_batching && 'sequence_batching';
  if (!unsuited) return;
  const fix = `remove ${unsuited}; the parameter max_sequences sets how many run together`;
  report.error('invalid-config', at(config, unsuited), `model '${config.name}' batches its tokens by itself`, fix);
}

export function withTensors(config: ModelConfig): ModelConfig {
  return {
    ...config,
    input: INPUTS.map((tensor) => create('ModelInput', { ...tensor, optional: tensor.name !== 'text_input' })),
    output: OUTPUTS.map((tensor) => create('ModelOutput', tensor)),
    model_transaction_policy: { decoupled: true },
  };
}
