/**
 * A full disk, a kill in the middle of a write, and files that change under a load. TensorRT's, the hub's and
 * the buckets' cases are with their own tests.
 */

import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync, renameSync, rmSync, truncateSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { noRoom, tool, withFileLimit } from '../../support/disk.js';
import { scale } from '../../support/onnx.js';
import { LOOPBACK, launch, NEREID, ROOT, startCommand } from '../../support/process.js';
import { echo, folder, memoryLog, model, parameter, row, rowJson, serve, write } from '../../support/repository.js';

const eventually = (read) => expect.poll(read, { timeout: 20_000 });

test('an install that fails or is killed leaves the earlier one, and the next sweeps up', async () => {
  const cache = folder();
  const runtimes = join(cache, 'v1/runtimes');
  const install = (content: string, last = '') => {
    const pip = `mkdir -p "$7/lib" && printf ${content} > "$7/lib/libonnxruntime.so.1"; ${last}`;
    const env = { NEREID_CACHE_DIR: cache, PATH: `${tool('python3', pip)}:${process.env.PATH}` };
    return launch([...NEREID, 'install', 'onnxruntime'], { env }).ended;
  };
  const state = () => [
    readFileSync(join(runtimes, 'onnxruntime/lib/libonnxruntime.so.1'), 'utf8'),
    readdirSync(runtimes).length,
  ];
  await install('first');
  const { output } = await install('half', 'exit 1');
  expect(output).toMatch(/is free in .*runtimes; if that is too little, make room or set NEREID_CACHE_DIR/);
  expect(state()).toEqual(['first', 1]);
  await install('half', 'kill -9 $PPID');
  expect(state()).toEqual(['first', 2]);
  await install('second');
  expect(state()).toEqual(['second', 1]);
});

test('`init` on a full disk writes nothing', async () => {
  const root = folder({ 'm.onnx': scale(2) });
  const command = withFileLimit([...NEREID, 'init', 'm.onnx', '--model-repository=new/models'], 0);
  expect((await launch(command, { cwd: root }).ended).output).toMatch(noRoom('new/models', '--model-repository'));
  expect(readdirSync(root)).toEqual(['m.onnx']);
});

test.runIf(existsSync('/dev/full')).each([
  ['bench', '--json', '--concurrency=1', '--duration=0.05'],
  ['types', '--output'],
])('`%s` names the full disk that its %s is on', async (command, flag, ...more) => {
  const repository = `--model-repository=${folder(echo('m', { dims: '1' }))}`;
  expect(await launch([...NEREID, command, repository, `${flag}=/dev/full`, ...more]).ended).toMatchObject({
    code: 1,
    output: expect.stringContaining(`/dev/full: its disk is full; make room there, or pass another ${flag}`),
  });
});

test('an environment that meets a full disk or a kill is unpacked again', async () => {
  const [cache, config] = [folder(), parameter('EXECUTION_ENV_PATH', '$$TRITON_MODEL_DIRECTORY/env.tar')];
  const repository = folder({ 'm/1/model.py': '', 'm/config.pbtxt': config, 'm/env.tar': '' });
  const environments = join(cache, 'v1/environments');
  const start = async (tar: string) => {
    const env = {
      NEREID_CACHE_DIR: cache,
      PATH: `${tool('tar', `echo part > "$4/file"; ${tar}`)}:${process.env.PATH}`,
    };
    return (await launch([...NEREID, `--model-repository=${repository}`, ...LOOPBACK], { env }).ended).output;
  };
  expect(await start('echo "tar: file: Cannot write: No space left on device" >&2; exit 2')).toMatch(
    /environments: its disk is full; .*NEREID_CACHE_DIR/,
  );
  expect(readdirSync(environments)).toEqual([]);
  await start('kill -9 $PPID');
  expect(readdirSync(environments)).toHaveLength(1);
  expect(await start('')).toContain('unpacking');
  expect(readdirSync(environments)).toEqual([expect.stringMatching(/^\w+$/)]);
});

describe('files that come with a load', () => {
  async function start(TMPDIR: string, wrap = (command: string[]) => command) {
    const flags = [`--model-repository=${folder()}`, `--runtime-path=onnxruntime=${join(ROOT, 'native')}`];
    const server = await startCommand(wrap([...NEREID, ...flags, '--model-control-mode=explicit']), {
      env: { TMPDIR },
    });
    const upload = (file: Uint8Array) => {
      const parameters = { config: '{}', 'file:1/model.onnx': Buffer.from(file).toString('base64') };
      return server.call('/v2/repository/models/m/load', { parameters });
    };
    return { ...server, upload };
  }

  test("on a full disk are refused as the server's fault, and the model goes on serving", async () => {
    const temporary = folder();
    const { upload, post } = await start(temporary, withFileLimit);
    await upload(scale(2));
    expect(await upload(new Uint8Array(1 << 16))).toEqual({
      status: 503,
      body: { error: expect.stringMatching(noRoom(temporary, 'TMPDIR')) },
    });
    expect(readdirSync(temporary)).toHaveLength(1);
    expect((await post('m', rowJson(1, 2))).status).toBe(200);
  });

  test('go when their model fails, is replaced or is unloaded, and when the server ends', async () => {
    const temporary = folder();
    const { upload, call, child, ended } = await start(temporary);
    const counts = [];
    const unload = () => call('/v2/repository/models/m/unload');
    for (const step of [scale(2), Buffer.from('junk'), scale(3), undefined, scale(4)]) {
      await (step ? upload(step) : unload());
      counts.push(readdirSync(temporary).length);
    }
    expect(counts).toEqual([1, 1, 1, 0, 1]);
    child.kill('SIGTERM');
    await ended;
    expect(readdirSync(temporary)).toEqual([]);
  });

  test("of a killed server are swept up, a live one's never, and another host's after a day", async () => {
    const temporary = folder({ '.nereid-scratch-far-new/.lock': '', '.nereid-scratch-far-old/.lock': '' });
    utimesSync(join(temporary, '.nereid-scratch-far-old'), 0, 0);
    const [first, second] = await Promise.all([start(temporary), start(temporary)]);
    await first.upload(scale(2));
    const [firsts, ...others] = readdirSync(temporary).filter((name) => name !== '.nereid-scratch-far-new');
    expect(others).toEqual([]);

    utimesSync(join(temporary, firsts), 0, 0);
    await second.upload(scale(2));
    expect(readdirSync(temporary)).toContain(firsts);

    utimesSync(join(temporary, firsts), new Date(), new Date());
    first.child.kill('SIGKILL');
    await first.ended;
    await second.upload(scale(3));
    expect(readdirSync(temporary)).not.toContain(firsts);
    expect(readdirSync(temporary)).toContain('.nereid-scratch-far-new');
  });

  test('are still there for a thread that is replaced', async () => {
    const { server } = await serve({}, { modelControlMode: 'explicit' });
    const pair = "{ datatype: 'FP32', dims: [1, 1] }";
    const source = `export default { inputs: { x: ${pair} }, outputs: { y: ${pair} },
      execute: ({ x }) => (x.data[0] === 13 ? process.exit(3) : { y: x.data }) };`;
    await server.load('m', { config: {}, files: { '1/model.js': Buffer.from(source) } });
    await expect(server.infer('m', row(13))).rejects.toThrow('its thread stopped');
    expect((await server.infer('m', row(1))).outputs.y.data[0]).toBe(1);
  });
});

test('a trace file on a full disk stays whole, costs no request, and starts anew once it is removed', async () => {
  const file = join(folder(), 'trace.json');
  const flags = [`triton,file=${file}`, 'level=TIMESTAMPS', 'rate=1'].map((value) => `--trace-config=${value}`);
  const repository = `--model-repository=${folder(echo('m', { dims: '1, 1' }))}`;
  const { post, printed } = await startCommand(withFileLimit([...NEREID, repository, ...flags]));
  const send = async (id: string) => expect((await post('m', { id, ...rowJson(1) })).status).toBe(200);
  const ids = async () => JSON.parse(readFileSync(file, 'utf8')).flatMap(({ request_id }) => request_id ?? []);

  await send('first');
  await eventually(ids).toEqual(['first']);
  for (let count = 0; count < 30; count++) await send('more');
  await printed(noRoom(file, '--trace-config'));
  await eventually(ids).toContain('first');
  rmSync(file);
  await eventually(() => send('last').then(ids)).toContain('last');
});

describe('a model that changes while it loads', () => {
  const VERSIONS = { ...model('m', scale(2), 'version_policy { all {} }'), 'm/2/model.onnx': scale(2) };
  const factor = async (server) => (await server.infer('m', row(1, 1))).outputs.y.data[0];

  /** `change` is called once, between the checks of the next load's second version and its runtime's reading it. */
  async function start(options: object) {
    const hook = { change: undefined as (() => unknown) | undefined };
    const info = (line: string) => {
      if (line !== 'loading: m:2') return;
      hook.change?.();
      hook.change = undefined;
    };
    return { hook, ...(await serve(VERSIONS, { ...options, logger: { ...memoryLog().logger, info } })) };
  }

  test.each([
    ['deleted', (root: string) => rmSync(join(root, 'm'), { recursive: true })],
    ['cut off', (root: string) => truncateSync(join(root, 'm/2/model.onnx'), 30)],
  ])('by being %s fails, while the old one serves, and loads once it is back', async (_, change) => {
    const { server, root, hook } = await start({ modelControlMode: 'explicit', models: ['m'] });
    write(root, { 'm/2/model.onnx': scale(3) });
    hook.change = () => change(root);
    await expect(server.load('m')).rejects.toThrow(/goes on serving[\s\S]*m\/2\/model.onnx/);
    expect(await factor(server)).toBe(2);
    write(root, { ...VERSIONS, 'm/2/model.onnx': scale(4) });
    await server.load('m');
    expect(await factor(server)).toBe(4);
  });

  test('is not taken for unchanged by the next load', async () => {
    const { server, root, hook } = await start({ modelControlMode: 'explicit' });
    hook.change = () => write(root, { 'm/1/model.onnx': scale(5) });
    await server.load('m');
    await server.load('m');
    expect((await server.infer('m', { ...row(1, 1), version: '1' })).outputs.y.data[0]).toBe(5);
  });

  test('under polling is never served as a mix of old and new', async () => {
    const { server, root, hook } = await start({ modelControlMode: 'poll', repositoryPollSecs: 0.05 });
    hook.change = () => write(root, { 'm/1/model.onnx': scale(4), 'm/2/model.onnx': scale(4) });
    const [failed, loaded] = [once(server, 'loadError'), once(server, 'load')];
    renameSync(join(write(root, { '.next': scale(3) }), '.next'), join(root, 'm/2/model.onnx'));
    expect((await failed)[0].diagnostics).toMatchObject([{ code: 'unsettled' }]);
    await loaded;
    expect((await server.infer('m', { ...row(1, 1), version: '1' })).outputs.y.data[0]).toBe(4);
  });
});
