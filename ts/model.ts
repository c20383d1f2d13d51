/** `nereid-server/model`: what a model written in JavaScript or TypeScript imports. It loads no addon. */

import type { ModelDefinition, TensorSpecs } from './protocol/model-definition.js';

export { type ErrorCode, NereidError } from './base/errors.js';
export type * from './protocol/model-definition.js';

/**
 * Returns the definition unchanged.
 * Calling it lets TypeScript infer the tensors' types from `inputs` and `outputs`.
 */
export function defineModel<const Inputs extends TensorSpecs, const Outputs extends TensorSpecs, State = undefined>(
  definition: ModelDefinition<Inputs, Outputs, State>,
): ModelDefinition<Inputs, Outputs, State> {
  return definition;
}
