/** The text generation example, on the real distilgpt2. */

import { cpSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { NEREID, ROOT, startCommand, succeed } from '../support/process.js';
import { generate } from '../support/python.js';
import { folder, settled } from '../support/repository.js';
import { openSocket } from '../support/socket.js';

const EXAMPLE = join(ROOT, 'examples/text-generation');

test("distilgpt2 streams transformers' tokens over a WebSocket, and a cancel stops it", async ({ annotate }) => {
  const root = folder();
  const models = join(root, 'models');
  cpSync(join(EXAMPLE, 'models'), models, { recursive: true });
  symlinkSync(join(ROOT, 'node_modules'), join(root, 'node_modules'));
  await generate('../examples/text-generation/export_distilgpt2.py', [models], { folder: models });
  const { url, stats } = await startCommand([...NEREID, `--model-repository=${models}`]);

  for (const prompt of ['The lighthouse keeper', '안녕하세요 안녕하세요 🌊']) {
    const ask = [join(ROOT, 'node_modules/.bin/tsx'), join(EXAMPLE, 'ask.ts'), prompt, url.replace('http', 'ws')];
    const expected = JSON.parse(await generate('runtimes/generation.py', [prompt]));
    // The example holds back a character that the last token leaves unfinished.
    expect(await succeed(ask)).toBe(`${expected.replace(/\s?\uFFFD$/, '')}\n`);
  }

  const steps = async () => (await stats('distilgpt2')).execution_count;
  const [before, { send, next }] = [await steps(), await openSocket(url)];
  const inputs = [{ name: 'prompt', datatype: 'BYTES', shape: [1], data: ['One, two, three,'] }];
  send({ id: 'a', model_name: 'generate', inputs, parameters: { max_tokens: 1000 } });
  let received = 0;
  for (; received < 5; received++) expect((await next()).outputs).toHaveLength(1);
  send({ cancel: 'a' });
  while (!(await next()).final) received++;
  await expect.poll(async () => (await stats('generate')).inference_stats.fail.count, { timeout: 60_000 }).toBe(1);
  const ran = (await settled(steps)) - before;
  await annotate(`${received} tokens were received, and ${ran} of 1000 made`);
  expect(ran).toBeLessThanOrEqual(received + 3);
});
