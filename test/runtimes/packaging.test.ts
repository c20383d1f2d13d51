/** Each way of getting Nereid or a runtime onto a machine, from an empty folder. */

import { cpSync, mkdirSync, readdirSync, statSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { scale } from '../support/onnx.js';
import { launch, NEREID, ROOT, script, startCommand, succeed } from '../support/process.js';
import { folder, model } from '../support/repository.js';

const NO_PYTHON_ENVIRONMENT = { VIRTUAL_ENV: '' };

/** An environment whose PATH has only these commands. */
async function withOnly(...commands: string[]) {
  const bin = folder();
  for (const command of commands)
    symlinkSync((await succeed(['sh', '-c', `command -v ${command}`])).trim(), join(bin, command));
  return { ...NO_PYTHON_ENVIRONMENT, PATH: bin, NEREID_CACHE_DIR: folder() };
}

async function expectCommandToServe(command: string[], options) {
  const repository = folder(model('double', scale(2)));
  const { post, child, ended } = await startCommand([...command, `--model-repository=${repository}`], options);
  const reply = await post('double', { inputs: [{ name: 'x', datatype: 'FP32', shape: [1, 2], data: [1, 2] }] });
  expect((await reply.json()).outputs[0].data).toEqual([2, 4]);
  child.kill('SIGTERM');
  const { code, output } = await ended;
  expect(code).toBe(0);
  return output;
}

async function installAndUse(source: string, env) {
  const cwd = folder({ 'package.json': '{ "type": "module" }', ...model('model_repository/double', scale(2)) });
  await succeed(['npm', 'install', '--no-audit', '--no-fund', source], { cwd, env });
  await expectCommandToServe([join(cwd, 'node_modules/.bin/nereid')], { cwd, env });
  const program = script(`
    const server = await createServer({ modelRepository: 'model_repository' });
    await server.listen({ httpAddress: '127.0.0.1', httpPort: 0 });
    const { outputs } = await server.infer('double', { inputs: { x: { data: Float32Array.of(1, 2), shape: [1, 2] } } });
    console.log(outputs.y.data.join());
    await server.close();`);
  expect(await succeed(program, { cwd, env })).toBe('2,4\n');
  return cwd;
}

describe('the command and the library serve, and a script ends by itself', () => {
  test('from `npm pack`, with no Rust, compiler or Python, and with types', async () => {
    const packed = folder();
    await succeed(['npm', 'pack', '--pack-destination', packed]);
    const cwd = await installAndUse(join(packed, readdirSync(packed)[0]), await withOnly('node', 'npm', 'sh'));

    const source = `
      import { createServer } from 'nereid-server';
      const { outputs } = await (await createServer()).infer('m', { inputs: { x: { data: [1], shape: [1] } } });
      if (outputs.y?.datatype === 'INT64') outputs.y.data satisfies BigInt64Array;
      // @ts-expect-error
      await createServer({ modelRepo: '.' });`;
    cpSync(folder({ 'use.ts': source }), cwd, { recursive: true });
    const options = [
      '--noEmit',
      '--strict',
      '--module',
      'nodenext',
      '--typeRoots',
      join(ROOT, 'node_modules/@types'),
      '--types',
      'node',
    ];
    await succeed([join(ROOT, 'node_modules/.bin/tsc'), ...options, 'use.ts'], { cwd });
  });

  test('from a git URL', async () => {
    // The working tree, so that what is tested is what is about to be committed.
    const cwd = folder();
    for (const file of (await succeed(['git', 'ls-files', '--cached', '--others', '--exclude-standard']))
      .trim()
      .split('\n')) {
      mkdirSync(dirname(join(cwd, file)), { recursive: true });
      if (statSync(join(ROOT, file), { throwIfNoEntry: false })) cpSync(join(ROOT, file), join(cwd, file));
    }
    await succeed(
      ['sh', '-c', 'git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm test'],
      { cwd },
    );
    await installAndUse(`git+file://${cwd}`, NO_PYTHON_ENVIRONMENT);
  });
});

test('a bundle is under 50 MB, and serves, tests and benchmarks with no Node or Rust', async ({ annotate }) => {
  const cwd = folder();
  const env = await withOnly('dirname', 'readlink');
  await succeed([...NEREID, 'bundle', '--output=bundle.tar.xz'], { cwd, env: { NEREID_CACHE_DIR: folder() } });
  const { size } = statSync(join(cwd, 'bundle.tar.xz'));
  await annotate(`${size} bytes, with ONNX Runtime`);
  expect(size).toBeLessThan(50e6);
  await succeed(['tar', '-xf', 'bundle.tar.xz'], { cwd });

  const command = (name: string) => join(cwd, 'nereid/bin', name);
  await expectCommandToServe([command('nereid')], { cwd, env });
  expect(await succeed([command('test-gpu')], { cwd, env })).toContain('not run on a GPU');
  expect(await succeed([command('bench'), '--seconds=1', '--rounds=1'], { cwd, env })).toContain('Nereid, library');
  const bridge = [
    'crates/backend-torch/bridge/bridge.cc',
    'node_modules/node-addon-api/napi.h',
    'node_modules/node-api-headers/include/node_api.h',
  ];
  for (const file of bridge) expect(statSync(join(cwd, 'nereid', file)).size).toBeGreaterThan(0);
});

test('`nereid install` fetches the version asked for, which then serves, and a failed install leaves it', async () => {
  const env = { ...NO_PYTHON_ENVIRONMENT, NEREID_CACHE_DIR: folder() };
  await succeed([...NEREID, 'install', 'onnxruntime@1.22.0'], { env });
  expect((await launch([...NEREID, 'install', 'onnxruntime@0.0.0'], { env }).ended).code).toBe(1);
  expect(readdirSync(join(env.NEREID_CACHE_DIR, 'v1/runtimes'))).toEqual(['onnxruntime']);
  expect(await expectCommandToServe(NEREID, { env })).toContain(`using ONNX Runtime 1.22.0 at ${env.NEREID_CACHE_DIR}`);
});
