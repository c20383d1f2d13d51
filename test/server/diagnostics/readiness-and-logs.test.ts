/** Readiness, and what callers can and cannot do to the log and the metrics. */

import { existsSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { grpcClient, rowMessage } from '../../support/grpc.js';
import { scrape } from '../../support/metrics.js';
import { callOld } from '../../support/old-api.js';
import { LOOPBACK, launch, NEREID, startCommand } from '../../support/process.js';
import { echo, folder, memoryLog, rowJson, serve, write } from '../../support/repository.js';

const QUICK = echo('quick', { config: 'max_batch_size: 1' });
const BROKEN = { 'broken/1/': '', 'broken/config.pbtxt': 'backend: "nothing"' };

const TENSORS = "inputs: { x: { datatype: 'FP32', dims: [1] } }, outputs: { y: { datatype: 'FP32', dims: [1] } }";

/** It loads once there is a file `go` beside its own. */
const SLOW = {
  'slow/1/model.mjs': `import { existsSync } from 'node:fs';
    export default { ${TENSORS}, execute: ({ x }) => ({ y: x }), async setup({ folder, log }) {
      log.info('setting up');
      while (!existsSync(folder + '/../../go')) await new Promise((resolve) => setTimeout(resolve, 20));
    } };`,
};

const status = (url: string, path: string) => async () => (await fetch(url + path)).status;

describe('--listen-before-load', () => {
  const start = (root: string, ...more: string[]) =>
    startCommand([...NEREID, `--model-repository=${root}`, '--listen-before-load=true', ...more]);

  test('is live and serves what has loaded, but is ready only when all has', async () => {
    const root = folder({ ...QUICK, ...SLOW });
    const { url, post } = await start(root);
    await expect.poll(async () => (await post('quick', rowJson(1))).status, { timeout: 30_000 }).toBe(200);
    expect([await status(url, '/v2/health/live')(), await status(url, '/v2/health/ready')()]).toEqual([200, 400]);
    write(root, { go: '' });
    await expect.poll(status(url, '/v2/health/ready'), { timeout: 30_000 }).toBe(200);
  });

  test('ends with 0 on SIGTERM in the middle, and with 1 if a model fails', async () => {
    const { child, ended, printed } = await start(folder(SLOW), '--exit-timeout-secs=1');
    await printed(/setting up/);
    child.kill();
    expect((await ended).code).toBe(0);
    const failing = launch([
      ...NEREID,
      `--model-repository=${folder(BROKEN)}`,
      '--listen-before-load=true',
      ...LOOPBACK,
    ]);
    expect(await failing.ended).toMatchObject({ code: 1, output: expect.stringContaining('--exit-on-error=false') });
  });
});

test('readiness can follow chosen models, whatever the others do', async () => {
  const options = { readyModels: ['quick'], exitOnError: false };
  const { server, url } = await serve({ ...QUICK, ...BROKEN, ...echo('other') }, options);
  const ready = status(url, '/v2/health/ready');
  expect(await ready()).toBe(200);
  await server.unload('other');
  expect(await ready()).toBe(200);
  await server.unload('quick');
  expect(await ready()).toBe(400);
  await server.load('quick');
  expect(await ready()).toBe(200);

  const { logger, log } = memoryLog();
  expect(await status((await serve(QUICK, { readyModels: ['quik'], logger })).url, '/v2/health/ready')()).toBe(400);
  expect(log()).toMatch(/--ready-model.*quick/s);
});

describe("a caller's text", () => {
  const TEXT = 'a"\\} 1\r\nE0101 00:00:00.000000 1 nereid] forged\nSet-Cookie: b\x1b[2J\u202e';
  const LOGGING = {
    'logs/1/model.mjs': `export default { ${TENSORS}, execute({ x }, { id, log }) { log.info(id + ' ends'); return { y: x }; } };`,
  };
  const request = { id: TEXT, inputs: [{ name: 'x', datatype: 'FP32', shape: [1], data: [1] }] };

  test.each(['default', 'json'])('begins no entry and steers no terminal in the %s log', async (format) => {
    const { post, printed } = await startCommand([
      ...NEREID,
      `--model-repository=${folder(LOGGING)}`,
      `--log-format=${format}`,
    ]);
    expect((await (await post('logs', request)).json()).id).toBe(TEXT);
    const { input: output } = await printed(/ ends/);
    expect(output).toContain('forged');
    expect(output).not.toMatch(/^E0101|\u202e|\r/m);
    expect(output).not.toContain('\x1b');
  });

  test('makes no header, and no series or label', async () => {
    const { url, grpc, post, call, metricsUrl } = await serve(QUICK, { modelControlMode: 'lazy', models: ['quick'] });
    const series = async () => (await scrape(metricsUrl)).text.replaceAll(/ \S+$/gm, '');
    const [before, name] = [await series(), encodeURIComponent(TEXT)];
    await post(name, rowJson(1));
    await post(`quick/versions/12345`, rowJson(1));
    await post('quick', { inputs: [{ ...request.inputs[0], name: TEXT }] });
    await call(`/v2/repository/models/${name}/load`, {});
    await call(`/v2/models/${name}/trace/setting`, {});
    await expect(grpcClient(grpc).call('ModelInfer', rowMessage(TEXT, 1))).rejects.toMatchObject({ code: 'NOT_FOUND' });
    const { headers, message } = await callOld(url, `status/${name}`);
    expect([headers.has('set-cookie'), message]).toEqual([false, expect.stringContaining('forged')]);
    const nereids = (text: string) =>
      text.split('\n').filter((line) => /^(nereid|nv_inference)/.test(line) && !/loop/.test(line));
    expect(nereids(await series())).toEqual(nereids(before));
  });
});

test.skipIf(!existsSync('/dev/full'))(
  'a log file on a full disk, or a log that nobody reads, ends nothing',
  async () => {
    const root = folder(QUICK);
    const full = await startCommand([...NEREID, `--model-repository=${root}`, '--log-file=/dev/full']);
    await full.printed(/--log-file cannot be written.*ENOSPC/);
    expect((await full.post('quick', rowJson(1))).status).toBe(200);

    const unread = await startCommand([...NEREID, `--model-repository=${root}`, '--model-control-mode=explicit']);
    unread.child.stdout.destroy();
    expect((await unread.call('/v2/repository/models/quick/load', {})).status).toBe(200);
    expect((await unread.post('quick', rowJson(1))).status).toBe(200);
  },
);
