/** A user deploys a Torch-TensorRT model from its own folder, and Triton says "Magic tag does not match". */

import { join } from 'node:path';
import { expect, test } from 'vitest';
import { TORCH_TENSORRT } from '../../support/plans.js';
import { launch, NEREID } from '../../support/process.js';
import { folder } from '../../support/repository.js';

const TENSORS = `
max_batch_size: 1
input [ { name: "input__0", data_type: TYPE_INT32, dims: [ 128 ] }, { name: "input__1", data_type: TYPE_INT32, dims: [ 128 ] } ]
output { name: "output__0", data_type: TYPE_FP32, dims: [ 2 ] }`;

test.each([
  ['model.pt', 'platform: "tensorrt_plan"'],
  ['model.pt', 'platform: "tensorrt_plan" default_model_filename: "model.pt"'],
  ['model.plan', 'platform: "tensorrt_plan"'],
])('%s under %s is named for what it is, with no GPU or TensorRT here', async (name, platform) => {
  const root = folder({
    [`sentiment/1/${name}`]: TORCH_TENSORRT,
    'sentiment/config.pbtxt': `name: "sentiment" ${platform} ${TENSORS}`,
  });
  const { code, output } = await launch([...NEREID, `--model-repository=${join(root, 'sentiment')}`]).ended;
  expect(code).toBe(1);
  expect(output).toContain("this path is a model's folder, not a repository, so only that model is served");
  expect(output).toContain(
    `${name} is a TorchScript archive with engines inside, as Torch-TensorRT saves, not a TensorRT plan`,
  );
  expect(output).toMatch(/help: the PyTorch backend serves it: .*write `platform: "pytorch_libtorch"`/);
});
