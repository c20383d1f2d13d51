/**
 * What `pull` does with the answers of a model's library. A script stands in for Python here, and
 * test/runtimes/export.test.ts has the real one.
 */

import { chmodSync, readdirSync, readFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { expect, test } from 'vitest';
import { mockHub, modules, textModel } from '../../support/hub.js';
import { type Files, folder } from '../../support/repository.js';
import { lookupModel } from '../../support/text.js';

const json = JSON.stringify;
const PACKAGES = ['torch', 'transformers', 'pillow', 'sentence-transformers', 'onnx', 'onnxscript'];
const COMPLETE = json({ python: '3.12.1', ...Object.fromEntries(PACKAGES.map((name) => [name, '100.0'])) });

/** A `python3` that gives these answers. Without `hasPackages`, only a venv that it makes has the libraries. */
function fakePython(answers: Record<string, unknown>, hasPackages = true) {
  const samples = Object.entries(answers).map(([text, answer]) => ({ inputs: { text }, answer }));
  const root = folder({ reference: `${json({ reference: { library: 'library 1.0', samples } })}\n`, calls: '' });
  const bin = folder({
    python3: `#!/bin/sh
case "$1 $2" in
  -c*) if ${hasPackages} || [ -f "$0.installed" ]; then echo '${COMPLETE}'; else echo '{"python": "3.12.1"}'; fi ;;
  '-m venv') mkdir -p "$3/bin" && cp "$0" "$3/bin/python" ;;
  '-m pip') echo "$*" >> ${root}/calls && touch "$0.installed" ;;
  *) echo '{"needsWeights": true}' && read -r _ && cat ${root}/reference ;;
esac
`,
  });
  chmodSync(join(bin, 'python3'), 0o755);
  return { env: { PATH: bin + delimiter + process.env.PATH, NEREID_CACHE_DIR: folder() }, calls: join(root, 'calls') };
}

async function pull(files: Files, env: Record<string, string>, ...flags: string[]) {
  const [hub, repository] = [await mockHub({ 'acme/m': { files: { ...files, 'model.safetensors': 'w' } } }), folder()];
  const { code, output } = await hub.pull(repository, ['acme/m', ...flags], env).ended;
  expect(readdirSync(repository).length > 0).toBe(code === 0);
  return { code, output };
}

const EMBEDDER = textModel(
  lookupModel('last_hidden_state', { good: [3, 0], bad: [0, 4] }),
  { architectures: ['BertModel'] },
  { 'modules.json': modules('Pooling'), '0_Pooling/config.json': json({ pooling_mode: 'max' }) },
);
const CLASSIFIER = textModel(lookupModel('logits', { good: [0, 7] }, { sums: true }), {
  architectures: ['BertForSequenceClassification'],
});
const TAGGER = textModel(lookupModel('logits', { ada: [0, 30] }), {
  architectures: ['BertForTokenClassification'],
  id2label: { 0: 'O', 1: 'B-PER' },
});
const RIGHT = { good: [3, 0], 'good bad': [3, 4.001], 'bad bad bad': [0, 4], paris: [0, 0] };
const WRONG = { good: [3, 0], 'good bad': [0.6, 0.8] };

test('the difference is printed', async () => {
  expect(await pull(EMBEDDER, fakePython(RIGHT).env)).toEqual({
    code: 0,
    output: expect.stringContaining('library 1.0 on 4 inputs, in batches of 1, 3, 4: the largest difference is 1.0e-3'),
  });
});

test.each([
  [EMBEDDER, WRONG, "the answer for 'good bad' is off by 400%"],
  [EMBEDDER, { good: [3, 0, 0] }, 'has 2 values in place of 3 values'],
  // The right scores are 0.00091 and 0.99909. These are close to them, and come from quite other logits.
  [CLASSIFIER, { good: [0.0002, 0.9998] }, 'is off by 356%'],
  [
    TAGGER,
    { 'good ada': [{ entity_group: 'PER', score: 1, start: 0, end: 4 }] },
    "has [PER 'ada' up to 8] in place of [PER 'good' up to 4]",
  ],
])('%#: a mismatch fails the pull', async (files, answers, message) => {
  expect(await pull(files, fakePython(answers).env)).toEqual({ code: 1, output: expect.stringContaining(message) });
});

test.each([
  ['--compare=never', 'not compared with its own library'],
  ['--file=model_int8.onnx', 'warning: model_int8.onnx has less precision than its weights'],
])('a mismatch is accepted with %s', async (flag, message) => {
  const files = { ...EMBEDDER, 'onnx/model_int8.onnx': EMBEDDER['onnx/model.onnx'] };
  expect(await pull(files, fakePython(WRONG).env, flag)).toEqual({ code: 0, output: expect.stringContaining(message) });
});

test("the library is installed for a model's own ONNX file only if asked, and only once", async () => {
  const { env, calls } = fakePython(RIGHT, false);
  expect((await pull(EMBEDDER, env)).output).toContain('pass --compare=always to install it');
  expect(readFileSync(calls, 'utf8')).toBe('');
  const { output } = await pull(EMBEDDER, env, '--compare=always');
  expect(output).toMatch(/python3 lacks torch>=.*\ninstalling torch==.* GB.*compared with library 1\.0/s);
  expect((await pull(EMBEDDER, env)).output).toContain('compared with library 1.0');
  expect(readFileSync(calls, 'utf8')).toMatch(/^-m pip install .*torch==.*\n$/);
});
