/** Inputs that are given as bare strings or bytes, and take their shape from the model. */

import { invalid } from '../base/errors.js';
import type { PlainElement, TensorMetadata } from './types.js';

/** The shape of a text or an image in every built-in step. It stands in where the model's own is not known. */
const USUAL_SHAPE = [-1, 1];

/** Whether `value` is a Uint8Array. It compares class names, since the value may come from another realm. */
export function isBytes(value: unknown): boolean {
  return ArrayBuffer.isView(value) && (value as Uint8Array)[Symbol.toStringTag] === 'Uint8Array';
}

/** The elements of a string, of bytes, or of a list of them. Undefined for any other value. */
export function toElements(value: unknown): PlainElement[] | undefined {
  const elements = Array.isArray(value) ? [...value] : [value];
  return elements.every((element) => typeof element === 'string' || isBytes(element)) ? elements : undefined;
}

/** Copies the bytes among `elements`, so that the caller may reuse its arrays. */
export function copyElements(elements: readonly PlainElement[]): PlainElement[] {
  return elements.map((element) => (typeof element === 'string' ? element : new Uint8Array(element)));
}

/** The shape of `count` elements in the input `name`. A list runs along the first variable axis. */
export function plainShape(name: string, count: number, inputs: readonly TensorMetadata[]): number[] {
  const { datatype, shape } = inputs.find((input) => input.name === name) ?? { datatype: 'BYTES', shape: USUAL_SHAPE };
  if (datatype !== 'BYTES')
    throw invalid(`input '${name}' is ${datatype}, so it must be { data, shape }; only BYTES may be given bare`);
  const free = shape.indexOf(-1);
  const fixed = Math.abs(shape.reduce((product, size) => product * size, 1));
  if (free === -1 ? count !== fixed : count % fixed !== 0)
    throw invalid(`input '${name}' has the shape [${shape.join(', ')}], which a list of ${count} does not fill`);
  return shape.map((size, axis) => (axis === free ? count / fixed : Math.abs(size)));
}
