/** Text past a model's limit is covered by windows, or else the reply says that it was cut. */

import { appendFileSync, cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { createClient } from 'nereid-server/client';
import { describe, expect, onTestFinished, test } from 'vitest';
import { grpcClient } from '../../support/grpc.js';
import { pulled, textModel } from '../../support/hub.js';
import { inferOld } from '../../support/old-api.js';
import { ROOT } from '../../support/process.js';
import { folder, parameter, serve, write } from '../../support/repository.js';
import { lookupModel, tokenizerJson } from '../../support/text.js';

const LIMIT = { max_position_embeddings: 8 };
const LONG = 'good '.repeat(7);

const MOOD = textModel(lookupModel('logits', { good: [0, 1], bad: [1, 0] }, { sums: true }), {
  architectures: ['BertForSequenceClassification'],
  ...LIMIT,
});
const TAGGER = lookupModel('logits', { ada: [0, 9], '##m': [0, 9] });

const rows = (...data: string[]) => ({ inputs: { text: { data, shape: [data.length, 1] } } });
const tooLong = expect.stringContaining('row 1: the text has 9 tokens, and max_length is 8');

describe('a text that is cut', () => {
  test('is reported on every protocol, or refused if the caller asks', async () => {
    const { server, url, grpc, call, generate } = await pulled({ 'acme/mood': { files: MOOD } });
    const report = { truncated: true, truncated_rows: '1' };
    const clients = [url, url.replace('http', 'ws')].map((address) => createClient(address));
    onTestFinished(() => void clients.map((client) => client.close()));
    for (const client of [server, ...clients]) {
      const request = { ...rows('bad', LONG), outputs: ['label'] };
      expect((await client.infer('mood', request)).parameters).toEqual(report);
      expect((await client.infer('mood', rows('good '.repeat(6)))).parameters).toBeUndefined();
      await expect(client.infer('mood', { ...request, parameters: { truncate: false } })).rejects.toMatchObject({
        code: 'INVALID_ARG',
        message: tooLong,
      });
    }

    const contents = { bytes_contents: [Buffer.from('bad'), Buffer.from(LONG)] };
    const message = { model_name: 'mood', inputs: [{ name: 'text', datatype: 'BYTES', shape: [2, 1], contents }] };
    const { call: callGrpc } = grpcClient(grpc);
    expect((await callGrpc('ModelInfer', message)).parameters).toMatchObject({
      truncated: { bool_param: true },
      truncated_rows: { string_param: '1' },
    });
    await expect(
      callGrpc('ModelInfer', { ...message, parameters: { truncate: { bool_param: false } } }),
    ).rejects.toMatchObject({ code: 'INVALID_ARGUMENT', message: tooLong });

    const instances = [{ text: 'bad' }, { text: LONG }];
    expect((await call('/v1/models/mood:predict', { instances })).body).toMatchObject(report);
    expect((await call('/v1/models/mood:predict', { instances, parameters: { truncate: false } })).status).toBe(400);

    expect(await generate('mood', { text: 'good', text_pair: LONG })).toMatchObject({ truncated: true });
    expect((await generate('mood', { text: LONG, truncate: false })).error).toContain('max_length is 8');
    expect((await generate('mood', { text: 'good', truncate: 'no' })).error).toContain('takes true or false');
  });

  test('is refused by the old API, whose reply could not report it', async () => {
    const { url } = await pulled({ 'acme/mood': { files: MOOD } });
    const send = (text: string) => {
      const body = Buffer.concat([Buffer.from(Uint32Array.of(text.length).buffer), Buffer.from(text)]);
      const header = `batch_size: 1 input { name: "text" batch_byte_size: ${body.length} } output { name: "label" }`;
      return inferOld(url, 'mood', header, body);
    };
    expect(await send(LONG)).toMatchObject({ code: 'INVALID_ARG', message: expect.stringContaining('row 0') });
    expect(await send('good')).toMatchObject({ code: 'SUCCESS' });
  });

  test('is reported under its own row by a request that runs in parts', async () => {
    const config = `max_batch_size: 2 ${parameter('max_length', 8)} ${parameter('nereid.split', 'true')}`;
    const { server } = await serve({ 'm/1/tokenizer.json': tokenizerJson(), 'm/config.pbtxt': config });
    const { parameters } = await server.infer('m', { ...rows(LONG, '', '', LONG, ''), outputs: ['token_count'] });
    expect(parameters).toEqual({ truncated: true, truncated_rows: '0,3' });
  });

  test('is marked by /v1/embeddings, or refused', async () => {
    const files = textModel(lookupModel('last_hidden_state', {}), { architectures: ['BertModel'], ...LIMIT });
    const { call } = await pulled({ 'acme/m': { files } });
    const embed = (more: object) => call('/v1/embeddings', { model: 'm', input: [LONG, 'bad'], ...more });
    expect((await embed({})).body.data.map(({ truncated }) => truncated)).toEqual([true, undefined]);
    expect(await embed({ truncate: false })).toMatchObject({
      status: 400,
      body: { error: { param: 'input', message: expect.stringContaining('input[0]: the text has 9 tokens') } },
    });
  });
});

describe('entities', () => {
  const files = textModel(TAGGER, {
    architectures: ['BertForTokenClassification'],
    id2label: { 0: 'O', 1: 'I-PER' },
    ...LIMIT,
  });
  const spans = (row: string) => JSON.parse(row).map(({ word, start }) => [word, start]);
  const names = (text: string) => [...text.matchAll(/adam( adam)*/g)].map((match) => [match[0], match.index]);

  test.each(['right', 'left'])(
    'are each found once, wherever windows meet (the model pads on the %s)',
    async (padding_side) => {
      const more = { 'tokenizer_config.json': JSON.stringify({ padding_side }) };
      const { server, generate } = await pulled({ 'acme/names': { files: { ...files, ...more } } });
      const texts = Array.from(
        { length: 14 },
        (_, count) => `${'good '.repeat(count)}adam bad ${'adam '.repeat(5)}bad`,
      );
      texts.push('', 'adam', 'good bad adam paris '.repeat(100));
      const { outputs, parameters } = await server.infer('names', {
        ...rows(...texts),
        parameters: { truncate: false },
      });
      expect(outputs.entities.data.map(spans)).toEqual(texts.map(names));
      expect([outputs.entities.shape, parameters]).toEqual([[texts.length, 1], undefined]);
      expect((await generate('names', { text: `${LONG}adam` })).entities).toMatchObject([{ word: 'adam', start: 35 }]);
    },
  );

  test('have a limit on the windows of one request', async () => {
    const { root } = await pulled({ 'acme/names': { files } });
    appendFileSync(join(root, 'names-tokenizer/config.pbtxt'), parameter('max_request_tokens', 24));
    const { server } = await serve(root);
    expect(spans((await server.infer('names', rows(`${'good '.repeat(14)}adam`))).outputs.entities.data[0])).toEqual([
      ['adam', 70],
    ]);
    for (const texts of [[`${'good '.repeat(15)}adam`], [LONG, LONG], ['good '.repeat(5000)]])
      await expect(server.infer('names', rows(...texts))).rejects.toThrow('raise the parameter max_request_tokens');
  });

  test('an entry without windows, as pull once wrote it, serves and says where it stopped', async () => {
    const root = folder();
    cpSync(join(ROOT, 'test/fixtures/pulled-without-windows'), root, { recursive: true });
    write(root, { 'names-onnx/1/model.onnx': TAGGER, 'names-tokenizer/1/tokenizer.json': tokenizerJson() });
    expect(JSON.parse(readFileSync(join(root, 'names/nereid-pull.json'), 'utf8')).format).toBe(1);
    const { outputs, parameters } = await (await serve(root)).server.infer('names', rows('adam', `adam ${LONG}adam`));
    expect(outputs.entities.data.map(spans)).toEqual([[['adam', 0]], [['adam', 0]]]);
    expect(parameters).toEqual({ truncated: true, truncated_rows: '1' });
  });
});
