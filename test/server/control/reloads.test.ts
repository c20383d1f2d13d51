/** Reloads under traffic, on the command in a process of its own so that its memory is its own. */

import { expect, test } from 'vitest';
import { floatsOf, grpcClient, rowMessage } from '../../support/grpc.js';
import { scrape } from '../../support/metrics.js';
import { onnx } from '../../support/onnx.js';
import { NEREID, startCommand } from '../../support/process.js';
import { folder, model, rowJson, write } from '../../support/repository.js';
import { openSocket, rowText } from '../../support/socket.js';

const MIB = 1 << 20;

/** y = x × weights[x], where every weight is `factor`. They take `mebibytes`, so that a model left behind would show. */
function weighty(factor: number, mebibytes: number): Uint8Array {
  const weights = new Float32Array((mebibytes * MIB) / 4).fill(factor);
  return onnx({
    inputs: { x: ['FP32', ['batch', 1]] },
    outputs: { y: ['FP32', ['batch', 1]] },
    nodes: [
      ['index', 'Cast', ['x'], { to: 7 }],
      ['factor', 'Gather', ['weights', 'index']],
      ['y', 'Mul', ['x', 'factor']],
    ],
    constants: { weights: [weights, [weights.length]] },
  });
}

/** Gives `weighty` of any factor. It refills one file, since encoding a new one costs as much as a reload. */
function reusedWeighty(mebibytes: number): (factor: number) => Uint8Array {
  const bytesOf = (...values: number[]) => Buffer.from(Float32Array.from(values).buffer);
  const file = Buffer.from(weighty(1, mebibytes));
  const weightsAt = file.indexOf(bytesOf(1, 1));
  return (factor) => file.fill(bytesOf(factor), weightsAt, weightsAt + mebibytes * MIB);
}

async function start(mebibytes: number) {
  const root = folder(model('m', weighty(1, mebibytes)));
  const started = await startCommand([...NEREID, `--model-repository=${root}`, '--model-control-mode=explicit'], {
    // Or V8 would enlarge its young generation, by up to 48 MiB, at a time of its choosing.
    env: { NODE_OPTIONS: '--max-semi-space-size=1' },
  });
  const control = async (action: string) =>
    expect(await started.call(`/v2/repository/models/m/${action}`)).toMatchObject({ status: 200 });
  const resident = async () => (await scrape(started.metricsUrl))('process_resident_memory_bytes') / MIB;
  return { ...started, root, control, resident };
}

test('200 reloads under HTTP, gRPC and WebSocket traffic lose no request and no memory', async ({ annotate }) => {
  const [warmUps, reloads, mebibytes] = [50, 200, 8];
  const { root, url, grpc, post, stats, control, resident } = await start(mebibytes);
  await control('load');
  const { call } = grpcClient(grpc);
  const ways = {
    http: async () => (x) => post('m', rowJson(x)).then((response) => response.json().then(firstOf)),
    grpc: async () => (x) => call('ModelInfer', rowMessage('m', x)).then((reply) => floatsOf(reply)[0]),
    websocket: () =>
      openSocket(url).then(
        ({ ask }) =>
          (x) =>
            ask(rowText('a', 'm', x)).then(firstOf),
      ),
  };
  const firstOf = (reply) => reply.outputs?.[0].data[0] ?? reply;

  // Each version multiplies by its number. A request may meet any that served while it was on its way.
  let [serving, coming, isDone] = [1, 1, false];
  const [answered, wrong] = [{ http: 0, grpc: 0, websocket: 0 }, []];
  const caller = async (way: string) => {
    for (const send = await ways[way](); !isDone; answered[way]++) {
      const [x, oldest] = [2 ** (answered[way] % 8), serving];
      const y = await send(x).catch((error) => error);
      if (!(y / x >= oldest && y / x <= coming && Number.isInteger(y / x))) wrong.push({ way, x, y, oldest });
    }
  };
  const callers = Object.keys(ways).flatMap((way) => [caller(way), caller(way)]);
  const fileOf = reusedWeighty(mebibytes);
  /** Gives the least memory after the last 25, since the C allocator holds on to a freed block now and then. */
  const reload = async (count: number) => {
    const samples = [];
    for (let left = count; left > 0; left--) {
      write(root, model('m', fileOf(++coming)));
      await control('load');
      serving = coming;
      if (left <= 25) samples.push(await resident());
    }
    return Math.min(...samples);
  };

  // The compiler and the allocators' arenas settle first.
  const [before, after] = [await reload(warmUps), await reload(reloads)];
  isDone = true;
  await Promise.all(callers);
  await annotate(`${JSON.stringify(answered)} requests; ${before.toFixed(0)} MiB before, ${after.toFixed(0)} after`);

  expect(wrong).toEqual([]);
  expect(Math.min(...Object.values(answered))).toBeGreaterThan(reloads);
  expect((await stats('m')).inference_stats).toMatchObject({
    success: { count: answered.http + answered.grpc + answered.websocket },
    fail: { count: 0 },
  });
  // The models that came and went weigh 1,600 MiB. On a busy machine V8's heap is still growing.
  expect(after - before).toBeLessThan(5 * mebibytes);
}, 300_000);

test("an unload returns the model's memory", async () => {
  const { control, resident, post } = await start(128);
  const before = await resident();
  await control('load');
  expect((await post('m', rowJson(1))).status).toBe(200);
  const loaded = await resident();
  await control('unload');
  expect(loaded - before).toBeGreaterThan(128);
  // ONNX Runtime itself stays.
  expect((await resident()) - before).toBeLessThan(48);
});
