/** Which outputs `generate` returns, and which it writes as JSON. */

import { expect, test } from 'vitest';
import { parameter, serve } from '../../support/repository.js';

/** A model that returns its two texts. */
function pair(...parameters: string[]) {
  const tensors = ['input', 'output'].flatMap((side) =>
    [0, 1].map((index) => `${side} { name: "${side.toUpperCase()}${index}" data_type: TYPE_STRING dims: -1 }`),
  );
  return { 'pair/1/': '', 'pair/config.pbtxt': ['backend: "identity"', ...tensors, ...parameters].join('\n') };
}

const ABOUT = { model_name: 'pair', model_version: '1' };
const PATH = '/v2/models/pair/generate';
const TEXTS = { INPUT0: 'a', INPUT1: 'b' };

test('a list in `outputs` chooses the outputs, and a string stays a parameter', async () => {
  const { call } = await serve(pair());
  expect((await call(PATH, { ...TEXTS, outputs: ['OUTPUT1'] })).body).toEqual({ ...ABOUT, OUTPUT1: 'b' });
  expect((await call(PATH, { ...TEXTS, outputs: 'all' })).body).toEqual({ ...ABOUT, OUTPUT0: 'a', OUTPUT1: 'b' });
  expect((await call(PATH, { ...TEXTS, outputs: ['other'] })).body.error).toContain("its outputs are ['OUTPUT0'");
  expect((await call(PATH, { ...TEXTS, outputs: [1] })).status).toBe(400);
});

test('nereid.generate_outputs leaves the others to be asked for', async () => {
  const { call, server } = await serve(pair(parameter('nereid.generate_outputs', 'OUTPUT0')));
  expect((await call(PATH, TEXTS)).body).toEqual({ ...ABOUT, OUTPUT0: 'a' });
  expect((await call(PATH, { ...TEXTS, outputs: 'OUTPUT1' })).body).toEqual({ ...ABOUT, OUTPUT1: 'b' });
  expect(Object.keys((await server.infer('pair', { inputs: TEXTS })).outputs)).toEqual(['OUTPUT0', 'OUTPUT1']);
});

test('nereid.json_outputs writes JSON as it is, and nothing else', async () => {
  const { call, url } = await serve(pair(parameter('nereid.json_outputs', 'OUTPUT0')));
  const texts = (INPUT0: unknown) => ({ INPUT0, INPUT1: '[1]' });
  expect((await call(PATH, texts('{"a": [1]}'))).body).toEqual({ ...ABOUT, OUTPUT0: { a: [1] }, OUTPUT1: '[1]' });
  expect((await call(PATH, texts(['1', '"two"']))).body.OUTPUT0).toEqual([1, 'two']);
  for (const text of ['1, "model_name": "other"', 'NaN', ''])
    expect(await call(PATH, texts(text))).toEqual({
      status: 500,
      body: { error: expect.stringContaining('not JSON') },
    });

  const stream = await fetch(`${url}${PATH}_stream`, { method: 'POST', body: JSON.stringify(texts('[1,\n\n2]')) });
  expect(await stream.text()).toMatch(/^data: .*"OUTPUT0":\[1,2\].*\n\n$/);
});

test.each(['nereid.generate_outputs', 'nereid.json_outputs'])('%s must name outputs', async (key) => {
  await expect(serve(pair(parameter(key, 'OUTPUT2')))).rejects.toThrow(`${key} names 'OUTPUT2'`);
});
