/** A user serves a named-entity model over plain JSON, and expects seven padded requests to run as one batch. */

import { expect, test, vi } from 'vitest';
import { DiagnosticCollector } from '../../../ts/base/diagnostic.js';
import { repositoryPaths } from '../../../ts/repository/scan.js';
import { ELEMENT, onnx } from '../../support/onnx.js';
import { NEREID, startCommand } from '../../support/process.js';
import { folder } from '../../support/repository.js';

// Stands in for the container's mount, since a test may not write to /opt.
vi.mock('../../../ts/base/files.js', () => ({ kindOf: async () => 'folder' }));

const [VOCABULARY, TAGS, LENGTH] = [1000, 31, 256];
const logit = (token: number, tag: number) => token + tag / 32;

const NER = onnx({
  inputs: { input_ids: ['INT64', ['batch', 'tokens']], attention_mask: ['INT64', ['batch', 'tokens']] },
  outputs: { logits: ['FP32', ['batch', 'tokens', TAGS]] },
  nodes: [
    ['embedded', 'Gather', ['table', 'input_ids']],
    ['mask', 'Cast', ['attention_mask'], { to: ELEMENT.FP32 }],
    ['column', 'Unsqueeze', ['mask', 'last']],
    ['logits', 'Mul', ['embedded', 'column']],
  ],
  constants: {
    table: [
      Float32Array.from({ length: VOCABULARY * TAGS }, (_, at) => logit(Math.floor(at / TAGS), at % TAGS)),
      [VOCABULARY, TAGS],
    ],
    last: [BigInt64Array.of(2n), [1]],
  },
});

const CONFIG = `
name: "ner"
backend: "onnxruntime"
max_batch_size: 8
input [
  { name: "input_ids", data_type: TYPE_INT64, dims: [ -1 ] },
  { name: "attention_mask", data_type: TYPE_INT64, dims: [ -1 ] }
]
output [
  { name: "logits", data_type: TYPE_FP32, dims: [ -1, 31 ] }
]
`;

const FILES = {
  'ner/1/model.onnx': NER,
  'ner/config.pbtxt': CONFIG,
  'ner/configs/seven.pbtxt': `${CONFIG} dynamic_batching { preferred_batch_size: [ 7 ] max_queue_delay_microseconds: 50000000 }`,
};

async function tag(post, firstToken: number) {
  const ids = Array.from({ length: LENGTH }, (_, at) => (at < 9 ? firstToken + at : 1));
  const mask = ids.map((_, at) => Number(at < 9));
  const response = await post('ner', {
    name: 'ner',
    inputs: [
      { name: 'input_ids', shape: [1, LENGTH], datatype: 'INT64', data: [ids] },
      { name: 'attention_mask', shape: [1, LENGTH], datatype: 'INT64', data: [mask] },
    ],
  });
  const data = ids.flatMap((id, at) => Array.from({ length: TAGS }, (_, index) => logit(id, index) * mask[at]));
  const [output] = (await response.json()).outputs;
  expect({ ...output, data: output.data.map(Math.fround) }).toEqual({
    name: 'logits',
    datatype: 'FP32',
    shape: [1, LENGTH, TAGS],
    data,
  });
}

test('the request works as written', async () => {
  await tag((await startCommand([...NEREID, `--model-repository=${folder(FILES)}`])).post, 100);
});

test('seven of them run as one batch, under a config from configs/', async () => {
  const { post, batches } = await startCommand([
    ...NEREID,
    `--model-repository=${folder(FILES)}`,
    '--model-config-name=seven',
  ]);
  await Promise.all([1, 2, 3, 4, 5, 6, 7].map((caller) => tag(post, caller * 100)));
  expect(await batches('ner')).toEqual({ 7: 1 });
});

test("a mask of another length is the caller's mistake", async () => {
  const { post } = await startCommand([...NEREID, `--model-repository=${folder(FILES)}`]);
  const ones = (name: string, length: number) => ({
    name,
    shape: [1, length],
    datatype: 'INT64',
    data: Array(length).fill(1),
  });
  const response = await post('ner', { inputs: [ones('input_ids', 3), ones('attention_mask', 2)] });
  expect(response.status).toBe(400);
  expect((await response.json()).error).toContain(
    "axis 'tokens' is 3 in input 'input_ids' but 2 in input 'attention_mask'",
  );
});

test('/opt/tritonserver/models is used when no repository is named', async () => {
  expect(await repositoryPaths([], new DiagnosticCollector())).toEqual(['/opt/tritonserver/models']);
});
