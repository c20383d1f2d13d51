/** The inputs that the commands make up, for models of images. */

import { expect, test } from 'vitest';
import { mockHub } from '../../support/hub.js';
import { onnx } from '../../support/onnx.js';
import { png } from '../../support/png.js';
import { NEREID, startCommand, succeed } from '../../support/process.js';
import { folder, model } from '../../support/repository.js';

const sums = (side: number | string) =>
  onnx({
    inputs: { pixels: ['FP32', ['batch', 3, side, side]] },
    outputs: { logits: ['FP32', ['batch', 3]] },
    nodes: [['logits', 'ReduceSum', ['pixels', 'axes'], { keepdims: 0 }]],
    constants: { axes: [BigInt64Array.of(2n, 3n), [2]] },
  });

test('the request that is printed at the start, and the input of `bench`, are image files', async () => {
  const config = { architectures: ['ViTForImageClassification'], id2label: { 0: 'red', 1: 'green', 2: 'blue' } };
  const files = {
    'model.onnx': sums(2),
    'config.json': JSON.stringify(config),
    'preprocessor_config.json': '{"size": 2}',
  };
  const [{ pull }, repository] = [await mockHub({ 'acme/colour': { files } }), folder()];
  expect((await pull(repository, ['acme/colour']).ended).code).toBe(0);

  const { printed } = await startCommand([...NEREID, `--model-repository=${repository}`]);
  const [command] = await printed(/curl .*(?=\n)/);
  const cwd = folder({ 'photo.jpg': png([[0, 200, 9]]) });
  expect(await succeed(['sh', '-c', command], { cwd, env: { no_proxy: '*' } })).toContain('"label":"green"');

  const flags = [`--model-repository=${repository}`, '--concurrency=1', '--duration=0.05'];
  expect(await succeed([...NEREID, 'bench', 'colour', ...flags])).toContain('image gets a PNG of 640x480');
});

test('no request is made up for pixels of any size', async () => {
  const { printed } = await startCommand([...NEREID, `--model-repository=${folder(model('m', sums('side')))}`]);
  expect((await printed(/curl .*(?=\n)/))[0]).toMatch(/\/v2\/models\/m$/);
});
