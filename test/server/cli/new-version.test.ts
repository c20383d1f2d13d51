import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { mockHub, textModel } from '../../support/hub.js';
import { scale } from '../../support/onnx.js';
import { launch, NEREID } from '../../support/process.js';
import { type Files, folder, model, parameter, row, serve } from '../../support/repository.js';
import { lookupModel, tokenizerJson, VOCABULARY } from '../../support/text.js';

/** Every file under a folder, with its bytes. */
function contents(root: string) {
  const files = readdirSync(root, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  return files.map(({ parentPath, name }) => [join(parentPath, name), readFileSync(join(parentPath, name), 'latin1')]);
}

describe('init --new-version', () => {
  async function addVersion(files: Files, file: Uint8Array, ...flags: string[]) {
    const root = folder(files);
    const before = contents(root);
    const source = join(folder({ 'm.onnx': file }), 'm.onnx');
    const ended = await launch([...NEREID, 'init', source, `--model-repository=${root}`, ...flags]).ended;
    return { ...ended, root, before, config: () => readFileSync(join(root, 'm/config.pbtxt'), 'utf8') };
  }

  test('adds a version that takes no traffic until it is given some', async () => {
    const { code, root, output } = await addVersion(model('m', scale(1)), scale(2), '--new-version');
    expect(code, output).toBe(0);
    const { server } = await serve(root);
    expect((await server.infer('m', row(1, 1))).outputs.y.data[0]).toBe(1);
    expect((await server.infer('m', { ...row(1, 1), version: 2 })).outputs.y.data[0]).toBe(2);
  });

  test("scales the earlier shares, and keeps the config's comments and line ends", async () => {
    const written = (shares: string) =>
      `# Was: string_value: "1=50, 2=50"\r\nparameters [{\r\n  key: "nereid.traffic"\r\n  value: { string_value: "${shares}" } # Careful.\r\n}]`;
    const files = { ...model('m', scale(1), written('1=50, 2=50')), 'm/2/model.onnx': scale(2) };
    const { config, output } = await addVersion(files, scale(3), '--new-version', '--traffic=10%');
    expect(config(), output).toBe(written('1=45, 2=45, 3=10'));
  });

  test.each([
    [
      'other tensors',
      model('m', scale(1)),
      scale(2, ['batch', 3]),
      ['--new-version', '--traffic=100'],
      'cannot share its traffic',
    ],
    [
      'more configs',
      { ...model('m', scale(1)), 'm/configs/fast.pbtxt': '' },
      scale(2),
      ['--new-version'],
      'has more configs',
    ],
    [
      'a policy for one version',
      model('m', scale(1), 'version_policy { latest { num_versions: 1 } }'),
      scale(2),
      ['--new-version'],
      'remove version_policy',
    ],
    [
      'bad shares',
      model('m', scale(1), parameter('nereid.traffic', '1=9')),
      scale(2),
      ['--new-version'],
      'must add up to 100',
    ],
    ['no such model', model('n', scale(1)), scale(2), ['--new-version'], 'name the model with --name'],
    ['only a share', model('m', scale(1)), scale(2), ['--traffic=10'], 'pass --new-version'],
    ['no flag', model('m', scale(1)), scale(2), [], '--new-version to add a version'],
  ])('with %s it says so, and writes nothing', async (_, files, file, flags, message) => {
    const { code, output, root, before } = await addVersion(files, file, ...flags);
    expect({ code, output }).toEqual({ code: 1, output: expect.stringContaining(message) });
    expect(contents(root)).toEqual(before);
  });
});

describe('pull --new-version', () => {
  const classifier = (weights: object, id2label = { 0: 'sad', 1: 'glad' }, more = {}) => ({
    files: textModel(
      lookupModel('logits', weights, { sums: true }),
      { architectures: ['BertForSequenceClassification'], id2label },
      more,
    ),
  });
  const MOOD = { good: [0, 1], bad: [1, 0] };

  async function pullBoth(second: object, ...flags: string[]) {
    const { pull } = await mockHub({ 'acme/mood': classifier(MOOD), 'acme/next': second });
    const root = folder();
    await pull(root, ['acme/mood']).ended;
    const before = contents(root);
    return { root, before, ...(await pull(root, ['acme/next', '--name=mood', '--new-version', ...flags]).ended) };
  }

  test("each request runs one version's tokenizer and model together", async () => {
    // The new model has the two words' ids the other way round, so a mix of versions would answer "sad".
    const swapped = { good: 'bad', bad: 'good' };
    const tokenizer = JSON.parse(tokenizerJson());
    tokenizer.model.vocab = Object.fromEntries(VOCABULARY.map((token, id) => [swapped[token] ?? token, id]));
    const next = classifier({ bad: [0, 2], good: [2, 0] }, undefined, { 'tokenizer.json': JSON.stringify(tokenizer) });
    const { code, output, root } = await pullBoth(next, '--traffic=50');
    expect(code, output).toBe(0);
    const { call, get } = await serve(root);
    expect((await get('/v1/models')).models).toEqual(['mood']);
    const scores = {};
    for (let sent = 0; sent < 12; sent++) {
      const { body } = await call('/v2/models/mood/generate', { text: 'good' });
      expect(body.label).toBe('glad');
      scores[body.model_version] = body.score;
    }
    const sigmoid = (logit: number) => expect.closeTo(1 / (1 + Math.exp(-logit)), 4);
    expect(scores).toEqual({ 1: sigmoid(1), 2: sigmoid(2) });
    expect(JSON.parse(readFileSync(join(root, 'mood-v2/nereid-pull.json'), 'utf8'))).toMatchObject({
      format: 1,
      model: 'acme/next',
    });
  });

  test('a version may have other settings, and run each text alone', async () => {
    const settings = { 'tokenizer_config.json': JSON.stringify({ model_max_length: 4, padding_side: 'left' }) };
    const { code, output, root } = await pullBoth(
      classifier(MOOD, { 0: 'cross', 1: 'happy' }, settings),
      '--traffic=100',
    );
    expect(code, output).toBe(0);
    const { server } = await serve(root);
    const { outputs, parameters } = await server.infer('mood', {
      inputs: { text: [...Array(40).fill('bad'), 'good good bad bad bad'] },
    });
    expect(outputs.label.data).toEqual([...Array(40).fill('cross'), 'happy']);
    expect(parameters.truncated_rows).toBe('40');
  });

  test('a model with other tensors is refused, with both forms', async () => {
    const { code, output, root, before } = await pullBoth({
      files: textModel(lookupModel('last_hidden_state', MOOD), { architectures: ['BertModel'] }),
    });
    expect({ code, output }).toEqual({
      code: 1,
      output: expect.stringMatching(/"embedding".* in place of .*"label"/),
    });
    expect(contents(root)).toEqual(before);
  });
});
