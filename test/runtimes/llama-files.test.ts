/** Getting llama.cpp and GGUF files: `install`, `--runtime-path`, `pull`, `init` and `doctor`. */

import { chmodSync, cpSync, readdirSync, readFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { expect, test } from 'vitest';
import { installedParts } from '../../dist/ts/backends/llama/release.js';
import { gguf } from '../support/gguf.js';
import { mockHub } from '../support/hub.js';
import { launch, NEREID, succeed } from '../support/process.js';
import { generate } from '../support/python.js';
import { diagnose, folder, serve } from '../support/repository.js';

async function tinyModel(): Promise<Buffer> {
  const root = folder();
  await generate('../benches/python/tiny_language_model.py', [join(root, 'tiny/model.gguf')], { folder: root });
  return readFileSync(join(root, 'tiny/model.gguf'));
}

const complete = async (repository: string, model: string) => {
  const { call } = await serve(repository);
  return (await call('/v1/completions', { model, prompt: 'a', max_tokens: 3, ignore_eos: true })).body.usage;
};
const THREE_TOKENS = { prompt_tokens: 2, completion_tokens: 3, total_tokens: 5 };

test('pull takes the most precise file of a GGUF repository, or the one that is named', async () => {
  const model = await tinyModel();
  const files = {
    'Tiny-Q4_K_M.gguf': model,
    'Tiny-Q8_0.gguf': model,
    'Tiny-IQ4_XS.gguf': model,
    'mmproj-F16.gguf': 'no model',
  };
  const { pull } = await mockHub({ 'owner/Tiny-GGUF': { files } });
  const cases = [
    [['owner/Tiny-GGUF'], 'Tiny-Q8_0.gguf'],
    [['owner/Tiny-GGUF:q4_k_m'], 'Tiny-Q4_K_M.gguf'],
    [['owner/Tiny-GGUF', '--file=Tiny-IQ4_XS.gguf'], 'Tiny-IQ4_XS.gguf'],
  ] as const;
  for (const [args, taken] of cases) {
    const repository = folder();
    const { code, output } = await pull(repository, [...args]).ended;
    expect([code, output], output).toEqual([0, expect.stringContaining('has no chat template')]);
    expect(JSON.parse(readFileSync(join(repository, 'Tiny/nereid-pull.json'), 'utf8'))).toMatchObject({
      format: 1,
      file: taken,
    });
    expect(await complete(repository, 'Tiny')).toEqual(THREE_TOKENS);
  }
  const repository = folder();
  const { code, output } = await pull(repository, ['owner/Tiny-GGUF', '--quantization=Q2_K']).ended;
  expect([code, readdirSync(repository)]).toEqual([1, []]);
  expect(output).toContain('has no GGUF file for Q2_K; pass --file with one of');
});

test.each(['pull', 'init'])('%s takes a GGUF file, and doctor loads it', async (command) => {
  const [source, repository] = [folder({ 'tiny.gguf': await tinyModel() }), folder()];
  await succeed([...NEREID, command, join(source, 'tiny.gguf'), `--model-repository=${repository}`]);
  expect(await complete(repository, 'tiny')).toEqual(THREE_TOKENS);
  expect(await succeed([...NEREID, 'doctor', repository])).toMatch(/llama\.cpp +0\.9\.0/);
});

test('pull quantizes a conversion', async () => {
  const [source, repository] = [folder(), folder()];
  const args = ['seeded', source, 'llama', '{"num_hidden_layers": 1}', '[]'];
  await generate('runtimes/language_models.py', args, { folder: source });
  await succeed([...NEREID, 'pull', source, '--name=tiny', '--quantization=q4_0', `--model-repository=${repository}`]);
  expect(await succeed([...NEREID, 'inspect', join(repository, 'tiny/1/model.gguf')])).toContain('weights in Q4_0');
});

test('a file that llama.cpp cannot serve fails its load with the cause and a fix', async () => {
  const found = await diagnose({
    'future/1/model.gguf': gguf({ 'general.architecture': 'future' }),
    'encoder/1/model.gguf': gguf({ 'general.architecture': 'bert', 'bert.attention.causal': 0 }),
    'batched/1/model.gguf': await tinyModel(),
    'batched/config.pbtxt': 'max_batch_size: 8',
  });
  const errors = found.filter(({ severity }) => severity === 'error').map(({ message, fix }) => `${message}; ${fix}`);
  expect(errors).toEqual([
    expect.stringMatching(/batches its tokens by itself; remove max_batch_size/),
    expect.stringMatching(/generates no text/),
    expect.stringMatching(/unknown model architecture: 'future'.*--runtime-path/),
  ]);
});

test.each(['with', 'without'])("--runtime-path takes the user's own llama.cpp, %s its headers", async (headers) => {
  const [own, { libraries, source }] = [folder(), installedParts()];
  cpSync(libraries, join(own, 'build/bin'), { recursive: true });
  for (const path of headers === 'with' ? ['include', 'ggml'] : [])
    cpSync(join(source, path), join(own, path), { recursive: true });
  const repository = folder({ 'tiny/1/model.gguf': await tinyModel() });
  const env = headers === 'with' ? { NEREID_CACHE_DIR: folder() } : {};
  expect(await succeed([...NEREID, 'doctor', repository, `--runtime-path=llama=${own}`], { env })).toContain(
    `${own}/build/bin/libllama`,
  );
});

test('install refuses a package that does not have the pinned hash', async () => {
  const [bin, cache] = [
    folder({
      npm: '#!/bin/sh\nfor a; do case $a in --pack-destination=*) echo other > "$(echo $a | cut -d= -f2)/a.tgz";; esac; done\n',
    }),
    folder(),
  ];
  chmodSync(join(bin, 'npm'), 0o755);
  const env = { NEREID_CACHE_DIR: cache, PATH: bin + delimiter + process.env.PATH };
  const { code, output } = await launch([...NEREID, 'install', 'llama'], { env }).ended;
  expect([code, readdirSync(join(cache, 'v1/runtimes'))]).toEqual([1, []]);
  expect(output).toContain('does not have the hash that Nereid expects');
});
