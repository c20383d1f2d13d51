/** The retrieval example, with the models that its README pulls. */

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { NEREID, ROOT, succeed } from '../support/process.js';
import { folder } from '../support/repository.js';

const EXAMPLE = join(ROOT, 'examples/retrieval');

test('one server embeds, reranks and answers', async () => {
  const repository = folder();
  for (const [, model] of readFileSync(join(EXAMPLE, 'README.md'), 'utf8').matchAll(/ pull (\S+)/g))
    await succeed([...NEREID, 'pull', model, `--model-repository=${repository}`]);
  const ask = [join(ROOT, 'node_modules/.bin/tsx'), join(EXAMPLE, 'ask.ts'), 'When does the ferry leave on Sundays?'];
  expect(await succeed([...ask, repository])).toMatch(/10:40.*\n\nSource: On Sundays/s);
});
