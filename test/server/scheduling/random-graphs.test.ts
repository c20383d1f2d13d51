import { expect, test } from 'vitest';
import { seeded } from '../../../benches/workload.js';
import { ROW_SHAPE, randomGraph } from '../../support/random-graphs.js';
import { serve } from '../../support/repository.js';

const GRAPHS = Number(process.env.RANDOM_GRAPHS ?? 150);
const BURSTS = 20;

test('with no config, random graphs give every caller its lone answer, and the sound ones batch', {
  timeout: 600_000,
}, async ({ annotate }) => {
  const below = seeded(Number(process.env.RANDOM_GRAPHS_SEED ?? 13));
  const graphs = Array.from({ length: GRAPHS }, () => randomGraph(below));
  const files = Object.fromEntries(graphs.map(({ file }, index) => [`m${index}/1/model.onnx`, file]));
  const { server, stats } = await serve(files, { modelControlMode: 'explicit' });

  const request = (scale: number) => {
    const data = Float32Array.from({ length: 24 }, () => (scale * (below(2001) - 1000)) / 1000);
    return { inputs: { x: { data, shape: [1, ...ROW_SHAPE] } } };
  };
  // Traffic that shows nothing comes first.
  const waves = [
    [0, 0, 0, 0],
    [1e-3, 1e-3, 1e-3, 1e-3],
    [1, 1, 1, 1],
    [30, 0.1, 1, 5],
  ].map((scales) => scales.map(request));
  const wrong = new Set<string>();
  let batching = 0;
  for (const [index, { isSound, nodes }] of graphs.entries()) {
    const name = `m${index}`;
    const answer = async (it) => (await server.infer(name, it)).outputs.y.data;
    await server.load(name);
    for (const wave of waves) {
      const alone = [];
      for (const each of wave) alone.push(await answer(each));
      const answers = await Promise.all(Array(16).fill(wave).flat().map(answer));
      const isRight = (values, caller: number) => {
        const expected = alone[caller % wave.length];
        const bound = 1e-4 * Math.max(1, ...expected.map(Math.abs));
        return values.every((value: number, at: number) => Math.abs(value - expected[at]) <= bound);
      };
      if (!answers.every(isRight)) wrong.add(`${name}: ${JSON.stringify(nodes)}`);
    }
    // A graph this small often ends before the next request comes, so a batch may take many bursts to form.
    const hasBatched = () => stats(name).then((it) => it.execution_count < it.inference_count);
    for (let burst = 0; isSound && burst < BURSTS && !(await hasBatched()); burst++)
      await Promise.all(Array(128).fill(waves[2][0]).map(answer));
    if (isSound && (await hasBatched())) batching++;
    await server.unload(name);
  }

  const sound = graphs.filter(({ isSound }) => isSound).length;
  await annotate(`${batching} of ${sound} sound graphs batched, and ${GRAPHS - sound} graphs mixed rows`);
  expect([...wrong]).toEqual([]);
  expect(Math.min(sound, GRAPHS - sound)).toBeGreaterThan(GRAPHS / 4);
  expect(batching).toBeGreaterThanOrEqual(0.9 * sound);
});
