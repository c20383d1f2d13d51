/** Pipelines for embedding and reranking, small enough to work out by hand. Both take at most 8 tokens. */

import { onnx } from './onnx.js';
import { type Files, model, parameter } from './repository.js';
import { lookupModel, tokenizerJson, VOCABULARY } from './text.js';

const BATCH = 'max_batch_size: 4\n';
const TEXT = 'input { name: "text" data_type: TYPE_STRING dims: 1 }\n';
const PAIR = 'input { name: "text_pair" data_type: TYPE_STRING dims: 1 optional: true }\n';

function output(name: string, type: string, dims: number): string {
  return `output { name: "${name}" data_type: TYPE_${type} dims: ${dims} }\n`;
}

function steps(...all: [model: string, inputs: string[], outputs: string[]][]): string {
  const map = (side: string) => (name: string) => `${side}_map { key: "${name}" value: "${name}" }`;
  const step = ([name, inputs, outputs]: (typeof all)[number]) =>
    `step { model_name: "${name}" model_version: -1 ${[...inputs.map(map('input')), ...outputs.map(map('output'))].join(' ')} }`;
  return `platform: "ensemble" ensemble_scheduling { ${all.map(step).join('\n')} }`;
}

const TOKENS = ['input_ids', 'attention_mask'];

const TOKENIZER: Files = {
  'tokens/1/tokenizer.json': tokenizerJson(),
  'tokens/config.pbtxt': [
    `backend: "tokenizer" ${BATCH}${TEXT}${PAIR}`,
    output('input_ids', 'INT64', -1),
    output('attention_mask', 'INT32', -1),
    output('token_count', 'INT64', 1),
    parameter('max_length', 8),
    parameter('prompts', '{\\"kind\\": \\"good \\"}'),
  ].join(''),
};

const weights = Float32Array.from(VOCABULARY, (token) => ({ good: 1, bad: -1, paris: 100 })[token] ?? 0);

/**
 * `ranker` scores a pair with 1 for each "good", -1 for each "bad" and 100 for each "paris". `vectors` gives a text its
 * numbers of "good" and of "bad".
 */
export const TASK_MODELS: Files = {
  ...TOKENIZER,
  ...model(
    'sum',
    onnx({
      inputs: { input_ids: ['INT64', ['batch', 'length']] },
      outputs: { scores: ['FP32', ['batch', 1]] },
      nodes: [
        ['each', 'Gather', ['table', 'input_ids']],
        ['scores', 'ReduceSum', ['each', 'axis'], { keepdims: 0 }],
      ],
      constants: { table: [weights, [VOCABULARY.length, 1]], axis: [BigInt64Array.of(1n), [1]] },
    }),
    BATCH,
  ),
  ...model('counts', lookupModel('embedding', { good: [1, 0], bad: [0, 1] }, { sums: true }), BATCH),
  'ranker/config.pbtxt': [
    BATCH + TEXT + PAIR + output('scores', 'FP32', 1),
    steps(['tokens', ['text', 'text_pair'], ['input_ids']], ['sum', ['input_ids'], ['scores']]),
  ].join(''),
  'vectors/config.pbtxt': [
    BATCH + TEXT + output('embedding', 'FP32', 2) + output('token_count', 'INT64', 1),
    steps(['tokens', ['text'], [...TOKENS, 'token_count']], ['counts', TOKENS, ['embedding']]),
  ].join(''),
};
