/** Small ONNX models that many tests use. */

import { onnx } from '../../benches/onnx.js';

export { ELEMENT, onnx } from '../../benches/onnx.js';

/** y = x × factor */
export function scale(factor: number, dims: (number | string)[] = ['batch', 2]): Uint8Array {
  return onnx({
    inputs: { x: ['FP32', dims] },
    outputs: { y: ['FP32', dims] },
    nodes: [['y', 'Mul', ['x', 'factor']]],
    constants: { factor: [Float32Array.of(factor), []] },
  });
}

/** y = [10, 20, 30][x], which fails for any other index. */
export const LOOKUP = onnx({
  inputs: { x: ['INT64', ['batch', 1]] },
  outputs: { y: ['FP32', ['batch', 1]] },
  nodes: [['y', 'Gather', ['table', 'x']]],
  constants: { table: [Float32Array.of(10, 20, 30), [3]] },
});
