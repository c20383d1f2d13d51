/** ONNX Runtime's CUDA provider keeps a convolution's cuDNN plans for only a few shapes, and is slow to make more. */

import { expect, test } from 'vitest';
import { expectCopy, together } from '../../dist/test/gpu/copiers.js';
import { onnx } from '../support/onnx.js';
import { folder, model } from '../support/repository.js';
import { startOnGpu } from './vendors.js';

const DIMS = ['batch', 1, 4, 4];

const CONVOLUTION = onnx({
  inputs: { x: ['FP32', DIMS] },
  outputs: { y: ['FP32', DIMS], z: ['FP32', DIMS] },
  nodes: [
    ['y', 'Identity', ['x']],
    ['z', 'Conv', ['x', 'weights']],
  ],
  constants: { weights: [Float32Array.of(2), [1, 1, 1, 1]] },
});

test('batches of changing sizes reuse their plans', async () => {
  const config = `max_batch_size: 16 instance_group { kind: KIND_GPU gpus: 0 count: 1 }
    output { name: "y" data_type: TYPE_FP32 dims: [1, 4, 4] }`;
  const { client, gpu, batches } = await startOnGpu(folder(model('m', CONVOLUTION, config)));
  await client.load('m');
  const send = (rows: number) => expectCopy(client, 'm', [rows, 1, 4, 4]);
  // Batches are filled up only once the model has been seen to keep rows apart.
  while (Object.keys(await batches('m')).every((size) => size === '1')) await together(16, () => send(1));

  const sendEachSize = async () => {
    for (let turn = 0; turn < 16; turn++) await send(1 + ((turn * 7) % 16));
  };
  await sendEachSize();
  const before = gpu.read().cudnn_plans;
  expect(before).toBeGreaterThan(0);
  await sendEachSize();
  expect(gpu.read().cudnn_plans).toBe(before);
});
