/** An array that is handed to user code is all of its buffer, so that `.buffer` shows nothing of another request. */

import { createClient } from 'nereid-server/client';
import { expect, onTestFinished, test } from 'vitest';
import { batchesOf, echo, row, serve } from '../../support/repository.js';

const whole = (array: ArrayBufferView) => [...new Uint8Array(array.buffer)];
const bytes = (data: Uint8Array) => ({
  inputs: { x: { data: [data], shape: [1, 1] } },
  outputs: { y: { binary: true } },
});

test.each(['library', 'http', 'ws'])('the outputs of a shared batch, through %s', async (way) => {
  const config = batchesOf(2);
  const files = { ...echo('numbers', { type: 'UINT8', config }), ...echo('strings', { type: 'BYTES', config }) };
  const { server, url } = await serve(files);
  const caller = way === 'library' ? server : createClient(url.replace('http', way));
  onTestFinished(() => caller.close());
  const sent = [Uint8Array.of(1, 2), Uint8Array.of(3, 4)];
  const numbers = sent.map((data) => caller.infer('numbers', { inputs: { x: { data, shape: [1, 2] } } }));
  const strings = sent.map((data) => caller.infer('strings', bytes(data)));
  expect((await Promise.all(numbers)).map(({ outputs }) => whole(outputs.y.data))).toEqual(sent.map(whole));
  expect((await Promise.all(strings)).map(({ outputs }) => whole(outputs.y.data[0]))).toEqual(sent.map(whole));
});

test("a script's inputs, and the outputs that it keeps in one array of its own", async () => {
  const { server } = await serve({});
  const [tensor, reused, seen] = [{ datatype: 'UINT8', dims: [-1] }, new Uint8Array(8), []];
  const execute = ({ x }) => {
    seen.push(whole(x.data));
    reused.set(x.data);
    return { y: reused.subarray(0, x.data.length) };
  };
  await server.register('m', { inputs: { x: tensor }, outputs: { y: tensor }, execute });
  const sent = [[1, 2, 3, 4], [5], [6, 7]];
  const answers = sent.map((data) => server.infer('m', { inputs: { x: { data, shape: [data.length] } } }));
  expect((await Promise.all(answers)).map(({ outputs }) => whole(outputs.y.data))).toEqual(sent);
  expect(seen).toEqual(sent);
});

test('a cached answer, whatever its first caller does to it', async () => {
  const files = echo('m', { config: `${batchesOf(2)} response_cache { enable: true }` });
  const { server } = await serve(files, { responseCacheByteSize: 1 << 20 });
  for (const { outputs } of await Promise.all([server.infer('m', row(1)), server.infer('m', row(2))]))
    outputs.y.data.fill(9);
  // Alone, it would wait for a batch unless it were cached.
  expect(new Float32Array((await server.infer('m', row(2))).outputs.y.data.buffer)).toEqual(Float32Array.of(2));
});
