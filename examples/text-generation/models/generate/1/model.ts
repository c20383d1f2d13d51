/** Continues a text with its likeliest tokens, one response for each. */

import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Tokenizer } from '@huggingface/tokenizers';
import { defineModel, NereidError } from 'nereid-server/model';

const END_OF_TEXT = 50256;
const MAX_LENGTH = 1024;
const PAST_DIMS = [6, 2, 12, 64];
const PAST_PER_TOKEN = PAST_DIMS.reduce((product, size) => product * size);

export default defineModel({
  inputs: { prompt: { datatype: 'BYTES', dims: [1] } },
  outputs: { text: { datatype: 'BYTES', dims: [1] } },

  setup: async ({ folder }) => new Tokenizer(JSON.parse(await readFile(join(folder, 'tokenizer.json'), 'utf8')), {}),

  async *stream({ prompt }, { state: tokenizer, infer, parameters }) {
    let tokens = tokenizer.encode(prompt.data[0] ?? '').ids;
    const length = tokens.length + Number(parameters.max_tokens ?? 40);
    if (tokens.length === 0 || !(length <= MAX_LENGTH))
      throw new NereidError('INVALID_ARG', `send a prompt that has, with max_tokens, at most ${MAX_LENGTH} tokens`);
    const past = new Float32Array(length * PAST_PER_TOKEN);
    let unsent: number[] = [];

    for (let seen = 0; seen + tokens.length < length; ) {
      const { outputs } = await infer('distilgpt2', {
        inputs: {
          tokens: { data: tokens, shape: [tokens.length] },
          past: { data: past.subarray(0, seen * PAST_PER_TOKEN), shape: [seen, ...PAST_DIMS] },
        },
      });
      const [logits, added] = [outputs.logits?.data, outputs.added?.data] as [Float32Array, Float32Array];
      past.set(added, seen * PAST_PER_TOKEN);
      seen += tokens.length;
      const next = logits.indexOf(logits.reduce((best, logit) => Math.max(best, logit)));
      if (next === END_OF_TEXT) return;
      tokens = [next];

      // A character may take several tokens.
      unsent.push(next);
      const text = tokenizer.decode(unsent, { clean_up_tokenization_spaces: false });
      if (text.endsWith('\uFFFD')) continue;
      unsent = [];
      yield { text: [text] };
    }
  },
});
