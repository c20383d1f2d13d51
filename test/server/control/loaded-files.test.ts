/** A JavaScript model stays the one that was loaded, whatever is written to its files. */

import { readdirSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { PATIENTLY } from '../../support/python-models.js';
import { type Files, folder, memoryLog, parameter, serve, write } from '../../support/repository.js';

const TENSORS = { inputs: { x: { datatype: 'INT32', dims: [1] } }, outputs: { y: { datatype: 'INT32', dims: [1] } } };
const [CRASH, THROW] = [13, 14];

/** `y` is an expression. */
const source = (y: string, before = '') => `import fs, { writeFileSync } from 'node:fs';
  const beside = (name) => new URL(name, import.meta.url);
  ${before}
  export default { ...${JSON.stringify(TENSORS)}, async execute({ x: { data: [x] } }) {
    if (x === ${CRASH}) process.exit(3);
    if (x === ${THROW}) throw new Error('asked');
    return { y: [${y}] };
  } };`;

async function start(files: Files | string) {
  const { logger, log } = memoryLog();
  const served = await serve(files, { logger });
  const y = async (x = 0) =>
    (await served.server.infer('m', { inputs: { x: { data: Int32Array.of(x), shape: [1] } } })).outputs.y.data[0];
  return { ...served, log, y, crash: () => expect(y(CRASH)).rejects.toThrow() };
}

describe.each(['none', 'process'])('with isolation %s', (isolation) => {
  const CONFIG = { 'm/config.pbtxt': parameter('nereid.isolation', isolation) };

  test('imports, at a restart or in a request, get the sources that were loaded, until a reload', async () => {
    const imports = "import a from './a.js'; import b from '../b.cjs'; import c from './c.ts';";
    const release = (digit: number) => ({
      'm/1/model.js': source(
        `\`${digit}\${a}\${b}\${c}\${x ? (await import('./lazy.mjs')).default : ''}\` * 1`,
        imports,
      ),
      'm/1/a.js': `export default ${digit};`,
      'm/b.cjs': `module.exports = ${digit};`,
      'm/1/c.ts': `export default ${digit} as number;`,
      'm/1/lazy.mjs': `export default ${digit};`,
    });
    const { server, root, log, y, crash } = await start({ ...release(1), ...CONFIG });
    write(root, release(2));
    expect(await y(1)).toBe(11111);
    await crash();
    expect(await y(1)).toBe(11111);
    await expect(y(THROW)).rejects.toThrow('asked');
    await expect.poll(log).toContain(`${root}/m/1/model.js:6`);
    await server.load('m');
    expect(await y(1)).toBe(22222);
  });

  test('a restart that finds other data fails with its name, until a reload', async () => {
    const model = source('weight', "const weight = Number(fs.readFileSync(beside('../weight.txt')));");
    const { server, root, get, log, y, crash } = await start({ 'm/1/model.js': model, 'm/weight.txt': '1', ...CONFIG });
    write(root, { 'm/weight.txt': '22' });
    expect(await y()).toBe(1);
    await crash();
    await expect.poll(log, PATIENTLY).toContain(`${root}/m/weight.txt has changed since the model was loaded; load`);
    expect(await get('/v2/models/m/ready')).toHaveProperty('error');
    await server.load('m');
    expect(await y()).toBe(22);
  });

  test("the model's own writes, other versions, the config and notes do not stop a restart", async () => {
    const writes = `writeFileSync(beside('count'), String(Number(fs.readFileSync(beside('count'))) + 1)),
      await fs.promises.writeFile(beside('next'), 'new'), await fs.promises.rename(beside('next'), beside('state'))`;
    const compile = "(await import('node:child_process')).execSync('date +%N > engine', { cwd: beside('.') });";
    const model = source(`(${writes}, Number(fs.readFileSync(beside('count'))))`, compile);
    const own = { 'm/1/model.js': model, 'm/1/count': '0', 'm/1/state': '', 'm/1/engine': '' };
    const { root, y, crash } = await start({ ...own, 'm/README.md': '', 'm/0/data': '', ...CONFIG });
    write(root, { 'm/README.md': 'notes', 'm/0/data': 'old', 'm/config.pbtxt': '', 'm/1/added': '' });
    expect(await y()).toBe(1);
    await crash();
    expect(await y()).toBe(2);
  });
});

test('a source that is a link stays what it was when the link is moved', async () => {
  const root = folder({ 'm/1/': '', '.old/model.js': source('1'), '.new/model.js': source('22') });
  const link = join(root, 'm/1/model.js');
  symlinkSync(join(root, '.old/model.js'), link);
  const { y, crash } = await start(root);
  rmSync(link);
  symlinkSync(join(root, '.new/model.js'), link);
  await crash();
  expect(await y()).toBe(1);
});

test('with nereid.map_weights, a restart reads the files as they are', async () => {
  const config = parameter('nereid.map_weights', 'true');
  const { root, y, crash } = await start({ 'm/1/model.js': source('1'), 'm/config.pbtxt': config });
  write(root, { 'm/1/model.js': source('22') });
  await crash();
  expect(await y()).toBe(22);
});

test('the copies go with the model, and with nowhere to put them it loads with a warning', async () => {
  const [root, temporary] = [folder({ 'm/1/model.js': source('1') }), folder({ file: '' })];
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv('TMPDIR', temporary);
  const { server } = await start(root);
  expect(readdirSync(temporary)).toHaveLength(2);
  await server.unload('m');
  await expect.poll(() => readdirSync(temporary)).toEqual(['file']);
  vi.stubEnv('TMPDIR', join(temporary, 'file'));
  expect(await server.load('m')).toMatchObject({
    state: 'READY',
    diagnostics: [{ severity: 'warning', message: expect.stringContaining('will follow later writes') }],
  });
});
