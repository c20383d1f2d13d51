import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { scale } from './onnx.js';
import { script, startCommand, succeed } from './process.js';
import { folder, model } from './repository.js';

export const NO_PYTHON_ENVIRONMENT = { VIRTUAL_ENV: '' };

/** An environment whose PATH has only these commands. */
export async function withOnly(...commands: string[]) {
  const bin = folder();
  for (const command of commands)
    symlinkSync((await succeed(['sh', '-c', `command -v ${command}`])).trim(), join(bin, command));
  return { ...NO_PYTHON_ENVIRONMENT, PATH: bin, NEREID_CACHE_DIR: folder() };
}

export async function expectCommandToServe(command: string[], options) {
  const repository = folder(model('double', scale(2)));
  const { post, child, ended } = await startCommand([...command, `--model-repository=${repository}`], options);
  const reply = await post('double', { inputs: [{ name: 'x', datatype: 'FP32', shape: [1, 2], data: [1, 2] }] });
  expect((await reply.json()).outputs[0].data).toEqual([2, 4]);
  child.kill('SIGTERM');
  const { code, output } = await ended;
  expect(code).toBe(0);
  return output;
}

export async function installAndUse(source: string, env) {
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
