/** Pulls the tiny seeded models that test/runtimes/saved_models.py saves. */

import { join } from 'node:path';
import { launch, NEREID } from './process.js';
import { generate } from './python.js';
import { folder } from './repository.js';

export const TEXTS = ['Ada', 'met Charles in London', 'the engine weaves patterns as a loom weaves flowers and leaves'];
export const INPUTS = { inputs: { text: { data: TEXTS, shape: [TEXTS.length, 1] } } };

export async function pullSaved(name: string) {
  const [saved, repository] = [folder(), folder()];
  const answers = await generate('runtimes/saved_models.py', [saved, JSON.stringify(TEXTS)], { folder: saved });
  const command = [...NEREID, 'pull', join(saved, name), `--model-repository=${repository}`];
  // With no index, an environment that lacks a package fails the test, and installs nothing.
  const { code, output } = await launch(command, { env: { PIP_NO_INDEX: '1', OMP_NUM_THREADS: '1' } }).ended;
  return { code, output, repository, expected: JSON.parse(answers) };
}
