/** `nereid-server/model`: what a model written in JavaScript or TypeScript imports. It loads no addon. */

import type { ModelDefinition, TensorSpecs } from './protocol/model-definition.js';

export { type ErrorCode, NereidError } from './base/errors.js';
export type * from './protocol/model-definition.js';

/** Gives the definition back, having let TypeScript derive the tensors' types from it. */
export function defineModel<const Inputs extends TensorSpecs, const Outputs extends TensorSpecs, State = undefined>(
  definition: ModelDefinition<Inputs, Outputs, State>,
): ModelDefinition<Inputs, Outputs, State> {
  return definition;
}
