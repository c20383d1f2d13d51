/** A tokenizer and text models small enough to work out by hand. */

import { onnx } from './onnx.js';

/** The tokenizer's tokens. A token's id is its index. */
export const VOCABULARY = ['[UNK]', '[CLS]', '[SEP]', '[PAD]', 'good', 'bad', 'ada', '##m', 'paris'];

export function tokenizerJson(more: object = {}): string {
  const model = {
    type: 'WordPiece',
    unk_token: '[UNK]',
    continuing_subword_prefix: '##',
    max_input_chars_per_word: 100,
  };
  return JSON.stringify({
    version: '1.0',
    pre_tokenizer: { type: 'BertPreTokenizer' },
    post_processor: { type: 'BertProcessing', cls: ['[CLS]', 1], sep: ['[SEP]', 2] },
    model: { ...model, vocab: Object.fromEntries(VOCABULARY.map((token, id) => [token, id])) },
    ...more,
  });
}

/** Gives each token the pair that `vectors` has for it, or zeros. With `sums`, it gives the sum of a text's pairs. */
export function lookupModel(output: string, vectors: Record<string, number[]>, { sums = false } = {}): Uint8Array {
  const table = Float32Array.from(VOCABULARY.flatMap((token) => vectors[token] ?? [0, 0]));
  return onnx({
    inputs: { input_ids: ['INT64', ['batch', 'length']], attention_mask: ['INT32', ['batch', 'length']] },
    outputs: { [output]: ['FP32', sums ? ['batch', 2] : ['batch', 'length', 2]] },
    nodes: [
      ['vectors', 'Gather', ['table', 'input_ids']],
      sums ? [output, 'ReduceSum', ['vectors', 'axis'], { keepdims: 0 }] : [output, 'Identity', ['vectors']],
    ],
    constants: { table: [table, [VOCABULARY.length, 2]], ...(sums && { axis: [BigInt64Array.of(1n), [1]] }) },
  });
}
