/** Answers a question from notes.txt: QUESTION [REPOSITORY]. */

import { readFile } from 'node:fs/promises';
import { fileURLToPath } from 'node:url';
import { createServer } from 'nereid-server';

const beside = (name: string) => fileURLToPath(new URL(name, import.meta.url));
const [question = 'When does the ferry leave on Sundays?', modelRepository = beside('models')] = process.argv.slice(2);
const notes = (await readFile(beside('notes.txt'), 'utf8')).trim().split(/\r?\n\r?\n/);
const server = await createServer({ modelRepository });

const { embeddings } = await server.embed('all-MiniLM-L6-v2', [question, ...notes]);
const [asked, ...vectors] = embeddings;
// The vectors have unit length, so this is their cosine.
const similarity = (vector?: Float32Array) =>
  vector?.reduce((sum, value, at) => sum + value * (asked?.[at] ?? 0), 0) ?? 0;
const nearest = notes
  .map((note, index) => ({ note, score: similarity(vectors[index]) }))
  .sort((a, b) => b.score - a.score)
  .slice(0, 4)
  .map(({ note }) => note);

const { results } = await server.rerank('ms-marco-MiniLM-L6-v2', question, nearest, { topN: 1 });
const source = results.map(({ document }) => document).join('\n');

const content = `${source}\n\nAnswer in one sentence: ${question}`;
const request = { messages: [{ role: 'user', content }], temperature: 0, max_tokens: 100, stream: true } as const;
for await (const { choices } of server.chat('SmolLM2-135M-Instruct', request))
  process.stdout.write(choices[0]?.delta.content ?? '');
process.stdout.write(`\n\nSource: ${source}\n`);
await server.close();
