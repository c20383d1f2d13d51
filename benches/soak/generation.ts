/** The soak's language model. Each prompt repeats words of its own, so only its own context gives its answer. */

import { readFile } from 'node:fs/promises';
import { setTimeout } from 'node:timers/promises';
import { messageOf } from '../../ts/base/errors.js';
import { createClient } from '../../ts/client/node.js';
import type { Client } from '../../ts/client/types.js';
import { chatModelFile } from '../language-model.js';
import { parameter } from '../synthetic.js';
import { pick, type Random } from '../workload.js';
import type { Ledger } from './ledger.js';
import type { ModelFiles } from './repository.js';

const NAME = 'language';
/** Each is one token after a space. */
const WORDS = 'sea ship light river stone bird wind town road night tree house rain field fire bread song'.split(' ');
const PHRASE_WORDS = 4;
const CALLERS = 4;
const CANCELLED_ONE_IN = 3;
const MOST_MS_TO_CANCEL = 300;
const MOST_MS_BETWEEN = 4000;

/** The template passes a message through. The cache is so small that requests wait for it, and evict each other. */
export async function languageModel(): Promise<ModelFiles> {
  const config = parameter('threads', '1') + parameter('cache_tokens', '96') + parameter('max_sequences', '3');
  return {
    name: NAME,
    config,
    files: { 'model.gguf': await readFile(await chatModelFile()), 'chat_template.jinja': '{{ messages[0].content }}' },
  };
}

/** Streams chats, and cancels some, until `signal` aborts. */
export async function generateText(port: number, ledger: Ledger, below: Random, signal: AbortSignal): Promise<void> {
  const client = createClient(`http://127.0.0.1:${port}`, { retries: 0 });
  const call = async (_: unknown, caller: number) => {
    while (!signal.aborted) {
      await chat(client, `chat ${caller}`, ledger, below);
      await setTimeout(below(MOST_MS_BETWEEN), undefined, { signal }).catch(() => {});
    }
  };
  await Promise.all(Array.from({ length: CALLERS }, call));
  await client.close();
}

async function chat(client: Client, id: string, ledger: Ledger, below: Random): Promise<void> {
  const words = new Set<string>();
  while (words.size < PHRASE_WORDS) words.add(` ${pick(WORDS, below)}`);
  const phrase = [...words];
  const answers = phrase.map((word) => [...Buffer.from(word)]);
  const isCancelled = below(CANCELLED_ONE_IN) === 0;
  void ledger.expect(id, { model: NAME, transport: 'chat', answers, isCancelled });
  const messages = [{ role: 'user', content: `${`\n-${phrase.join('')}`.repeat(5 + below(3))}\n-` }] as const;
  const signal = isCancelled ? AbortSignal.timeout(below(MOST_MS_TO_CANCEL)) : undefined;
  try {
    const request = { messages, temperature: 0, max_tokens: answers.length, stream: true } as const;
    for await (const { choices } of client.chat(NAME, request, { signal }))
      ledger.answer(id, Buffer.from(choices[0]?.delta.content ?? ''));
    ledger.end(id);
  } catch (error) {
    if (signal?.aborted) ledger.leave(id);
    else ledger.end(id, messageOf(error));
  }
}
