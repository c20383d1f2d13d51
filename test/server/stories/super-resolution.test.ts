/** A user serves a super-resolution plan in a container. TensorRT is a stand-in here; test/gpu runs the real one. */

import { describe, expect, test } from 'vitest';
import { plan, tensor } from '../../support/plans.js';
import { useSimulatedGpu } from '../../support/simulated-gpu.js';

const { start, run } = useSimulatedGpu();

const PLAN = plan(
  `upsample ${tensor('input', 'input', [1, 3, 540, 960])} ${tensor('output', 'output', [1, 3, 1080, 1920])}`,
);

const CONFIG = `
platform: "tensorrt_plan"
max_batch_size: 1
input [ { name: "input", data_type: TYPE_FP32, dims: [ 3, 540, 960 ] } ]
output [ { name: "output", data_type: TYPE_FP32, dims: [ 3, 1080, 1920 ] } ]
dynamic_batching { }
`;

const FILES = { 'sr/config.pbtxt': CONFIG, 'sr/1/model.plan': PLAN, 'sr/2/model.plan': PLAN };

describe.runIf(process.platform === 'linux')('super-resolution', () => {
  test('the repository and flags work as written: 6 MB go in, and 25 MB come out', async () => {
    const { post, get, printed } = await start(FILES, ['--strict-model-config=false']);
    await printed(/pool of 67108864 bytes.*pinned memory pool has 268435456 bytes.*\| sr +\| 2 +\| READY/s);
    const json = JSON.stringify({
      inputs: [
        { name: 'input', datatype: 'FP32', shape: [1, 3, 540, 960], parameters: { binary_data_size: 6_220_800 } },
      ],
      parameters: { binary_data_output: true },
    });
    // Enough frames for graphs to take over.
    for (let frame = 0; frame < 12; frame++) {
      const pixels = new Float32Array(3 * 540 * 960).map((_, index) => index * (frame + 1));
      const headers = { 'Inference-Header-Content-Length': String(json.length), 'Accept-Encoding': 'identity' };
      const response = await post('sr', Buffer.concat([Buffer.from(json), Buffer.from(pixels.buffer)]), { headers });
      const large = new Float32Array(
        (await response.arrayBuffer()).slice(Number(response.headers.get('Inference-Header-Content-Length'))),
      );
      expect(large).toHaveLength(3 * 1080 * 1920);
      expect([large[2], large[1920 + 3], large.at(-1)]).toEqual([pixels[1], pixels[1], pixels.at(-1)]);
    }
    for (const pool of (await get('/v2/models/stats')).memory_pools) expect(pool.miss_count).toBe(0);
  });

  test('the plan needs no config', async () => {
    const { get } = await start({ 'sr/1/model.plan': PLAN });
    expect(await get('/v2/models/sr/config')).toMatchObject({ max_batch_size: 1, input: [{ dims: [3, 540, 960] }] });
  });

  test.each(['v1', 'final'])('a version folder named %s is to be renamed', async (name) => {
    const { output } = await run('serve', { 'sr/config.pbtxt': CONFIG, [`sr/${name}/model.plan`]: PLAN });
    expect(output).toMatch(new RegExp(`help: run .mv \\S+/sr/${name} \\S+/sr/1.\n`));
  });
});
