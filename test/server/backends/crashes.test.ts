/** Crashes in native code that runs in the server: the command comes back, and the library says which model it was. */

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { scale } from '../../support/onnx.js';
import { LOOPBACK, launch, NEREID, script, startCommand, succeed } from '../../support/process.js';
import { echo, folder, model, parameter, rowJson } from '../../support/repository.js';
import { childrenOf, ISOLATED, readProc, workersOf } from '../../support/workers.js';

/** It is kept in the server, where its graph would otherwise have it isolated. */
const DIVIDE = model(
  'divide',
  readFileSync(join(import.meta.dirname, '../../fixtures/faults/divide_ints/1/model.onnx')),
  `instance_group { count: 1 } ${parameter('nereid.isolation', 'none')}`,
);
const DOUBLE = model('double', scale(2));
const LEAST = -(2 ** 31);

const operands = (a: number, b: number) => ({
  inputs: Object.entries({ a, b }).map(([name, value]) => ({ name, datatype: 'INT32', shape: [1], data: [value] })),
});

function javascript(execute: string) {
  const tensors = { inputs: { x: { datatype: 'FP32', dims: [1] } }, outputs: { y: { datatype: 'FP32', dims: [1] } } };
  return { 'm/1/model.js': `export default { ...${JSON.stringify(tensors)}, maxBatchSize: 1, ${execute} };` };
}

const start = (files, ...flags: string[]) => startCommand([...NEREID, `--model-repository=${folder(files)}`, ...flags]);
const STARTED_TWICE = /try it[\s\S]*try it/;

describe.runIf(process.platform === 'linux' && process.arch === 'x64')('after a crash', () => {
  test('the command comes back with its pid, ports and loaded models, and only that model isolated', async () => {
    const files = { ...DIVIDE, ...DOUBLE, ...echo('unloaded'), ...echo('apart', { config: ISOLATED }) };
    const flags = [
      '--model-control-mode=explicit',
      '--load-model=divide',
      '--load-model=unloaded',
      '--log-format=json',
    ];
    const { child, call, get, metricsUrl, printed, ended } = await start(files, ...flags);
    for (const change of ['double/load', 'apart/load', 'unloaded/unload'])
      await call(`/v2/repository/models/${change}`);
    const niceness = () => readProc(child.pid, 'stat').split(' ')[18];
    const [before, oldChildren] = [niceness(), childrenOf(child.pid)];
    const divide = (a: number, b: number) => call('/v2/models/divide/infer', operands(a, b));

    await expect(divide(LEAST, -1)).rejects.toThrow('fetch failed');
    await printed(/"level":"error".*SIGFPE while model 'divide' was running; the server is starting again/);
    await printed(STARTED_TWICE);
    expect(await get('/v2/health/ready')).toEqual({ ready: true });
    expect((await fetch(metricsUrl)).status).toBe(200);
    const ready = (await call('/v2/repository/index', { ready: true })).body.map(({ name }) => name);
    expect([ready, workersOf(child.pid).length, niceness()]).toEqual([['apart', 'divide', 'double'], 2, before]);
    expect(childrenOf(child.pid).filter((pid) => oldChildren.includes(pid))).toEqual([]);

    expect((await divide(LEAST, -1)).body.error).toContain('worker process was killed by SIGFPE');
    expect((await divide(7, 2)).body.outputs[0].data).toEqual([3]);
    child.kill('SIGTERM');
    expect((await ended).code).toBe(0);
  });

  test('traffic shares that a call set still hold', async () => {
    const versions = { ...model('m', scale(1), parameter('nereid.traffic', '1=0, 2=100')), 'm/2/model.onnx': scale(2) };
    const { call, printed } = await start(
      { ...DIVIDE, ...versions },
      '--model-control-mode=explicit',
      '--load-model=*',
    );
    await printed(/try it/);
    await call('/v2/repository/models/m/traffic', { shares: { 1: 100 } });
    await expect(call('/v2/models/divide/infer', operands(LEAST, -1))).rejects.toThrow('fetch failed');
    await printed(STARTED_TWICE);
    expect((await call('/v2/models/m/infer', rowJson(1, 1))).body.model_version).toBe('1');
  });

  test("a JavaScript model's is traced to it too", async () => {
    const crashing = javascript("execute() { process.kill(process.pid, 'SIGSEGV'); for (;;); }");
    const { call, printed } = await start({ ...crashing, ...DOUBLE });
    await expect(call('/v2/models/m/infer', rowJson(1))).rejects.toThrow('fetch failed');
    await printed(/SIGSEGV while model 'm' was running/);
    await printed(STARTED_TWICE);
    expect((await call('/v2/models/m/infer', rowJson(1))).body.error).toContain('killed by SIGSEGV');
  });

  test.each([
    ['a runtime', (library: string) => [model('m', scale(2)), `--runtime-path=onnxruntime=${library}`]],
    [
      'an addon',
      (library: string) => [{ 'm/1/model.js': `process.dlopen({ exports: {} }, ${JSON.stringify(library)});` }],
    ],
  ])('as %s is imported is traced to its model, whose load alone then fails', async (_, using) => {
    const source = '__attribute__((constructor)) static void crash(void) { *(volatile int *)0 = 0; }';
    const cwd = folder({ 'crash.c': source });
    await succeed(['cc', '-shared', '-fPIC', '-o', 'libonnxruntime.so', 'crash.c'], { cwd });
    const [files, ...flags] = using(join(cwd, 'libonnxruntime.so'));
    const repository = `--model-repository=${folder({ ...files, ...echo('other') })}`;
    const { printed } = launch([...NEREID, repository, '--exit-on-error=false', ...flags, ...LOOPBACK]);
    await printed(/SIGSEGV while model 'm' was running; the server is starting again/);
    await printed(/worker process was killed by SIGSEGV.* during the load/);
    await printed(/starting again[\s\S]*successfully loaded 'other'/);
  });

  test("WebAssembly's own traps stay exceptions", async () => {
    // A module with one page of memory, and a function `f` that reads at address -1.
    const bytes = '0061736d010000000105016000017f030201000503010001070501016600000a09010700417f2802000b';
    const reading = `execute: () => new WebAssembly.Instance(new WebAssembly.Module(Buffer.from('${bytes}', 'hex'))).exports.f()`;
    const { call } = await start(javascript(reading));
    expect((await call('/v2/models/m/infer', rowJson(1))).body.error).toContain('memory access out of bounds');
  });

  test('that no model was running for, the command ends by the signal', async () => {
    const { child, ended } = await start(echo('m'));
    child.kill('SIGSEGV');
    expect(await ended).toMatchObject({ code: 'SIGSEGV', output: expect.not.stringContaining('was running') });
  });

  test('the library names the model, and leaves the process to end', async () => {
    const program = `
      const server = await createServer({ modelRepository: ${JSON.stringify(folder({ ...DIVIDE, ...DOUBLE }))} });
      const one = (value) => ({ data: Int32Array.of(value), shape: [1] });
      await server.infer('divide', { inputs: { a: one(${LEAST}), b: one(-1) } });`;
    expect(await launch(script(program)).ended).toMatchObject({
      code: 'SIGFPE',
      output: expect.stringMatching(/^nereid: SIGFPE while model 'divide' was running; .*nereid.isolation/),
    });
  });
});
