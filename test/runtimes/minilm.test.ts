import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { download } from '../../benches/download.js';
import { NEREID, startCommand } from '../support/process.js';
import { generate, largestDifference } from '../support/python.js';
import { folder, model } from '../support/repository.js';

test("MiniLM, with no config, gives 64 callers Python's answers, in batches", async ({ annotate }) => {
  const files = await Promise.all(
    ['onnx/model.onnx', 'tokenizer.json'].map((file) => download('Xenova/all-MiniLM-L6-v2', file)),
  );
  const cases = JSON.parse(await generate('runtimes/minilm.py', files));
  const lengths = new Set(cases.map(({ inputs }) => inputs.input_ids.length));
  expect(cases).toHaveLength(256);
  expect(lengths.size).toBeGreaterThan(15);

  const repository = folder(model('minilm', readFileSync(files[0])));
  const { post, stats } = await startCommand([...NEREID, `--model-repository=${repository}`]);
  const differences: number[] = [];
  const waiting = cases.values();
  const caller = async () => {
    for (const { inputs, expected } of waiting) {
      const tensors = Object.entries(inputs).map(([name, data]) => ({
        name,
        datatype: 'INT64',
        shape: [1, data.length],
        data,
      }));
      const [output] = (await (await post('minilm', { inputs: tensors })).json()).outputs;
      expect(output.shape).toEqual([1, inputs.input_ids.length, 384]);
      differences.push(largestDifference(output.data, expected));
    }
  };
  await Promise.all(Array.from({ length: 64 }, caller));

  const { inference_count, execution_count, batch_stats } = await stats('minilm');
  const worst = Math.max(...differences);
  await annotate(`${lengths.size} lengths, ${execution_count} batches, largest difference ${worst}`);
  expect(worst).toBeLessThan(1e-4);
  expect(inference_count).toBe(256);
  expect(batch_stats.at(-1).batch_size).toBeGreaterThan(1);
});
