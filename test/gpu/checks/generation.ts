/** The llama backend on a GPU. A rehearsal runs it on the CPU. */

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { runPython, script } from '../../../benches/python.js';
import { pythonCommand } from '../../../ts/backends/discovery/python-packages.js';
import type { Check } from '../check.js';
import { scratch, withServer } from '../harness.js';

/** A prompt, with the probability of each token of its greedy answer up to the first near tie. */
interface Reference {
  prompt: string;
  logprobs: number[];
}

/** A GPU rounds its products to 16 bits. */
const TOLERANCE = 0.05;

export const generation: Check = {
  name: 'generation',
  claim: "a GGUF model gives transformers' tokens, alone and batched, with shared prefixes and a cache that runs full",
  seconds: 90,
  computes: true,
  needs: ['llama', 'python:torch', 'python:transformers'],
  async run(device) {
    const modelRepository = await scratch();
    const file = join(modelRepository, 'tiny/1/model.gguf');
    const references: Reference[] = JSON.parse(
      await runPython(pythonCommand(), script('tiny_language_model.py'), file),
    );
    const backendConfig = { llama: { cache_tokens: '400' } };
    const errors = await withServer({ modelRepository, backendConfig }, async ({ server, url }) => {
      assert.equal(server.models[0]?.instances[0]?.kind, device === 'cuda' ? 'gpu' : 'cpu');
      const errorsOf = async ({ prompt, logprobs }: Reference) => {
        const request = {
          model: 'tiny',
          prompt,
          temperature: 0,
          logprobs: 0,
          ignore_eos: true,
          max_tokens: logprobs.length,
        };
        const response = await fetch(`${url}/v1/completions`, { method: 'POST', body: JSON.stringify(request) });
        assert.ok(response.ok, await response.clone().text());
        const { choices } = (await response.json()) as { choices: [{ logprobs: { token_logprobs: number[] } }] };
        return logprobs.map((expected, at) =>
          Math.abs(expected - (choices[0].logprobs.token_logprobs[at] ?? Number.NaN)),
        );
      };
      const alone = [];
      for (const reference of references) alone.push(await errorsOf(reference));
      return [...alone, ...(await Promise.all(references.map(errorsOf)))].flat();
    });
    const largest = Math.max(...errors);
    assert.ok(largest <= TOLERANCE, `a log probability is ${largest} from transformers'`);
    return { detail: `${errors.length} tokens, whose log probabilities are within ${largest.toExponential(1)}` };
  },
};
