import { readFileSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { createClient } from 'nereid-server/client';
import { describe, expect, onTestFinished, test } from 'vitest';
import { scrape } from '../../support/metrics.js';
import { onnx, scale } from '../../support/onnx.js';
import { inferOver, PROTOCOLS } from '../../support/protocols.js';
import {
  diagnose,
  ensemble,
  type Files,
  memoryLog,
  parameter,
  REPEAT,
  repeating,
  row,
  rowJson,
  serve,
  write,
} from '../../support/repository.js';
import { TASK_MODELS } from '../../support/tasks.js';
import { lookupModel } from '../../support/text.js';

const EXPLICIT = { modelControlMode: 'explicit', models: ['*'] } as const;
const traffic = (shares: string) => parameter('nereid.traffic', shares);

/** Version N of `m` multiplies by N, so that an answer shows which version ran. */
function versions(config: string, count = 2): Files {
  const files = Array.from({ length: count }, (_, at) => [`m/${at + 1}/model.onnx`, scale(at + 1)]);
  return { ...Object.fromEntries(files), 'm/config.pbtxt': config };
}

/** How many of `count` calls gave each result. */
async function tally(count: number, call: () => Promise<unknown>) {
  const counts = {};
  for (let sent = 0; sent < count; sent++) {
    const result = String(await call());
    counts[result] = (counts[result] ?? 0) + 1;
  }
  return counts;
}

const factor =
  (server, name = 'm', more = {}) =>
  () =>
    server.infer(name, { ...row(1, 1), ...more }).then(({ outputs }) => outputs.y.data[0]);

const near = (count: number) => expect.toSatisfy((value: number) => Math.abs(value - count) <= 3);

describe('nereid.traffic', () => {
  test.each(PROTOCOLS)('splits the requests over %s that name no version', async (protocol) => {
    const served = await serve(versions(traffic('1=75, 2=25')));
    const counts = await tally(40, () => inferOver(protocol, served, 'm', rowJson(1, 1).inputs));
    expect(counts).toEqual({ 1: near(30), 2: near(10) });
    const metric = await scrape(served.metricsUrl);
    for (const version of ['1', '2']) expect(metric('nv_inference_request_success', { version })).toBe(counts[version]);
  });

  test('each reply names the version that ran, and a request that names one gets it', async () => {
    const { server, call, url } = await serve(versions(traffic('1=50, 2=50, 3=0'), 3));
    for (let sent = 0; sent < 6; sent++) {
      const { body } = await call('/v2/models/m/infer', rowJson(1, 1));
      expect(body.model_version).toBe(String(body.outputs[0].data[0]));
      const reply = await fetch(`${url}/v1/models/m:predict`, { method: 'POST', body: '{"instances": [[1, 1]]}' });
      expect(reply.headers.get('x-model-version')).toBe(String((await reply.json()).predictions[0][0]));
    }
    expect(await tally(20, factor(server))).toEqual({ 1: near(10), 2: near(10) });
    expect(await tally(5, factor(server, 'm', { version: 3 }))).toEqual({ 3: 5 });
  });

  test('a version that the shares leave out gets nothing, and only the latest of those is loaded', async () => {
    const { server } = await serve(versions(traffic('1=100'), 3));
    expect((await server.metadata('m')).versions).toEqual(['1', '3']);
    expect(await tally(10, factor(server))).toEqual({ 1: 10 });
  });

  test("splits an ensemble's steps", async () => {
    const { server } = await serve({
      ...versions(traffic('1=90, 2=10')),
      ...ensemble('e', ['x FP32 2'], ['y FP32 2'], [['m', { x: 'x' }, { y: 'y' }]], 'max_batch_size: 1'),
    });
    expect(await tally(100, factor(server, 'e'))).toEqual({ 1: near(90), 2: near(10) });
  });

  test('steps that call the same model in one request get the same version', async () => {
    const steps = [
      ['m', { x: 'x' }, { y: 'once' }],
      ['m', { x: 'once' }, { y: 'y' }],
    ];
    const { server } = await serve({
      ...versions(traffic('1=50, 2=50')),
      ...ensemble('e', ['x FP32 2'], ['y FP32 2'], steps, 'max_batch_size: 1'),
    });
    expect(await tally(40, factor(server, 'e'))).toEqual({ 1: near(20), 4: near(20) });
  });

  test('so do all the requests of one call of embed', async () => {
    const { server } = await serve({
      ...TASK_MODELS,
      'counts/2/model.onnx': lookupModel('embedding', { good: [2, 0] }, { sums: true }),
      'counts/config.pbtxt': `max_batch_size: 4 ${traffic('1=50, 2=50')}`,
    });
    const distinct = async () => {
      const { embeddings } = await server.embed('vectors', Array(4200).fill('good'));
      return new Set(embeddings.map(([good]) => good)).size;
    };
    expect(await tally(4, distinct)).toEqual({ 1: 4 });
  });

  test('a sequence stays on its version, even once that has no share', async () => {
    const config = `max_batch_size: 4 sequence_batching { max_sequence_idle_microseconds: 600000000 } ${traffic('1=50, 2=50')}`;
    const { server } = await serve(versions(config));
    const send = (id: number, flags = {}) => factor(server, 'm', { sequence: { id, ...flags } })();
    const ids = [1, 2, 3, 4];
    const began = [];
    for (const id of ids) began.push(await send(id, { start: true }));
    expect(new Set(began)).toEqual(new Set([1, 2]));
    expect(await Promise.all(ids.toReversed().map((id) => send(id, { start: true })))).toEqual(began.toReversed());
    await server.setTraffic('m', { 2: 100 });
    for (const flags of [{}, {}, { end: true }])
      expect(await Promise.all(ids.map((id) => send(id, flags)))).toEqual(began);
    expect(await Promise.all(ids.map((id) => send(id, { start: true })))).toEqual([2, 2, 2, 2]);
  });

  test('one call of embed stays on one version, however many requests it makes', async () => {
    const vectors = (good: number) => lookupModel('embedding', { good: [good, 0] }, { sums: true });
    const { server, url } = await serve({
      ...TASK_MODELS,
      'doubles/1/model.onnx': vectors(2),
      'doubles/config.pbtxt': 'max_batch_size: 4',
      'next/config.pbtxt': TASK_MODELS['vectors/config.pbtxt'].replace('"counts"', '"doubles"'),
      'vectors/1/': '',
      'vectors/2/': '',
      'vectors/config.pbtxt': `${TASK_MODELS['vectors/config.pbtxt']} ${traffic('1=50, 2=50')} ${parameter('nereid.version_models', '2=next')}`,
    });
    const client = createClient(url);
    onTestFinished(() => client.close());
    for (const caller of [server, client]) {
      const embed = async (options = {}) => {
        const { modelVersion, embeddings } = await caller.embed('vectors', Array(2100).fill('good'), options);
        expect(new Set(embeddings.map(([good]) => good))).toEqual(new Set([Number(modelVersion)]));
        return modelVersion;
      };
      expect(Object.keys(await tally(4, embed))).toEqual(['1', '2']);
      expect(await tally(2, () => embed({ version: 1 }))).toEqual({ 1: 2 });
    }
  });

  test.each(['1=90,2=10', ' 1 = 90% ; 2 = 10% ', 'v1: 90, v2: 10,', '01=90.0 2=10'])(
    'may be written as "%s"',
    async (text) => {
      const { get } = await serve(versions(traffic(text)));
      expect((await get('/v2/models/m/status')).traffic).toEqual({ 1: 90, 2: 10 });
    },
  );

  test.each([
    [traffic('1=0.9, 2=0.1'), 'must add up to 100, but these add up to 1'],
    [traffic('90/10'), 'takes a percentage for each version, as in "1=90, 2=10"'],
    [traffic('1=110, 2=-10'), 'takes a percentage for each version'],
    [traffic('1=90,5, 2=9,5'), 'takes a percentage for each version'],
    [traffic('1=50, 1=50'), 'names a version twice'],
    [traffic('1=50, 7=50'), "version 7 of model 'm' has a traffic share, but is not loaded"],
    [
      `${traffic('1=50, 2=50')} version_policy { latest { num_versions: 1 } }`,
      "version 1 of model 'm' has a traffic share",
    ],
  ])('%s fails the load', async (config, message) => {
    expect(await diagnose(versions(config))).toMatchObject([
      { severity: 'error', code: 'invalid-parameter', line: 1, message: expect.stringContaining(message) },
    ]);
  });

  test('versions with different tensors cannot share the traffic', async () => {
    const renamed = onnx({
      inputs: { x: ['FP32', ['batch', 2]] },
      outputs: { z: ['FP32', ['batch', 2]] },
      nodes: [['z', 'Identity', ['x']]],
    });
    const [{ message }] = await diagnose({ ...versions(traffic('1=100')), 'm/2/model.onnx': renamed });
    expect(message).toContain("only 1 has output 'y' of TYPE_FP32 [-1, 2]");
  });
});

describe('a change of the shares', () => {
  test('by a call loses no request and loads nothing, and the config shows it', async () => {
    const { logger, log } = memoryLog();
    const { server, url, get } = await serve(versions(traffic('1=100, 2=0')), { ...EXPLICIT, logger });
    const client = createClient(url);
    onTestFinished(() => client.close());
    let isChanging = true;
    const callers = Array.from({ length: 8 }, async () => {
      while (isChanging) await factor(server)();
    });
    for (let share = 10; share <= 100; share += 10) await client.setTraffic('m', { 1: 100 - share, 2: share });
    isChanging = false;
    await Promise.all(callers);
    expect(await tally(10, factor(server))).toEqual({ 2: 10 });
    expect(log().match(/loading: m:/g)).toHaveLength(2);
    expect((await get('/v2/models/m/config')).parameters['nereid.traffic'].string_value).toBe('1=0, 2=100');
  });

  test('by a call does not wait for a reload that an open stream holds up', async () => {
    const files = {
      ...REPEAT,
      'repeat/2/': '',
      'repeat/config.pbtxt': REPEAT['repeat/config.pbtxt'] + traffic('1=100'),
    };
    const { server, root, get } = await serve(files, EXPLICIT);
    const shares = async () => (await get('/v2/models/repeat/status')).traffic;
    const stream = server.stream('repeat', repeating([1, 2], [0, 600_000]));
    await stream.next();
    write(root, { 'repeat/3/': '', 'repeat/config.pbtxt': REPEAT['repeat/config.pbtxt'] + traffic('1=50, 3=50') });
    const reloaded = server.load('repeat');
    await expect.poll(shares).toEqual({ 1: 50, 3: 50 });
    await server.setTraffic('repeat', { 1: 100 });
    expect(await shares()).toEqual({ 1: 100, 3: 0 });
    await stream.return();
    await reloaded;
  });

  test.each(['poll', 'explicit'] as const)(
    'in the config needs no reload in %s mode, and any other edit does',
    async (mode) => {
      const { logger, log } = memoryLog();
      const options = { modelControlMode: mode, models: ['*'], repositoryPollSecs: 0.02, logger };
      const { server, root } = await serve(versions(traffic('1=100, 2=0')), options);
      const loads = () => log().match(/successfully loaded/g).length;
      const edit = async (config: string) => {
        write(root, { 'm/config.pbtxt': config });
        if (mode === 'explicit') await server.load('m');
      };
      await edit(`# The new one is good.\n${traffic('1=0, 2=100')}`);
      await expect.poll(factor(server)).toBe(2);
      expect(loads()).toBe(1);
      await edit(`max_batch_size: 2 ${traffic('1=100, 2=0')}`);
      await expect.poll(loads).toBe(2);
      expect(await factor(server)()).toBe(1);
    },
  );

  test("by a call outlasts a reload, until the config's own shares change or the model is unloaded", async () => {
    const { server, root } = await serve(versions(traffic('1=0, 2=100')), EXPLICIT);
    const afterLoad = () => server.load('m').then(() => tally(8, factor(server)));
    await server.setTraffic('m', { 1: 100 });
    utimesSync(join(root, 'm/2/model.onnx'), 1, 1);
    expect(await afterLoad()).toEqual({ 1: 8 });
    await server.unload('m');
    expect(await afterLoad()).toEqual({ 2: 8 });
    await server.setTraffic('m', { 1: 100 });
    expect(readFileSync(join(root, 'm/config.pbtxt'), 'utf8')).toBe(traffic('1=0, 2=100'));
    write(root, { 'm/config.pbtxt': traffic('1=50, 2=50') });
    expect(Object.keys(await afterLoad())).toEqual(['1', '2']);
  });

  test.each([
    ['m', { shares: { 1: 60, 2: 60 } }, 400, 'add up to 120'],
    ['m', { shares: { 3: 100 } }, 400, 'version 3'],
    ['m', { shares: { 1: '100' } }, 400, 'percentages by version'],
    ['m', { 1: 100 }, 400, "'shares' is missing"],
    ['other', { shares: { 1: 100 } }, 404, 'is not loaded'],
  ])('of %s to %j is refused, and changes nothing', async (name, body, status, message) => {
    const { server, call } = await serve(versions(traffic('1=100')), EXPLICIT);
    const reply = await call(`/v2/repository/models/${name}/traffic`, body);
    expect(reply).toEqual({ status, body: { error: expect.stringContaining(message) } });
    expect(await tally(4, factor(server))).toEqual({ 1: 4 });
  });

  test('over the network needs a mode with model control, and a control key', async () => {
    const change = ({ call }, key: string) =>
      call('/v2/repository/models/m/traffic', { shares: { 2: 100 } }, { authorization: `Bearer ${key}` });
    const apiKeys = { inference: ['for-running-models'], control: ['for-changing-things'] };
    const [fixed, explicit] = await Promise.all(
      [{}, EXPLICIT].map((mode) => serve(versions(traffic('1=100')), { ...mode, apiKeys })),
    );
    expect((await change(fixed, apiKeys.control[0])).body.error).toContain('--model-control-mode=explicit');
    expect((await change(explicit, apiKeys.inference[0])).status).toBe(403);
    expect((await change(explicit, apiKeys.control[0])).status).toBe(200);
  });
});
