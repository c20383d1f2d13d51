import { chmodSync, copyFileSync, readdirSync, rmSync, statSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { createServer, LoadError } from 'nereid-server';
import { describe, expect, test } from 'vitest';
import { applyFix } from '../../support/fixes.js';
import { scale } from '../../support/onnx.js';
import { ROOT, script, succeed } from '../../support/process.js';
import { diagnose, echo, folder, model, row, rowJson, serve, write } from '../../support/repository.js';

/** A folder with a copy of the packaged ONNX Runtime, which every user can read. */
function publicOnnxRuntime(): string {
  const copies = folder();
  chmodSync(copies, 0o755);
  for (const name of readdirSync(join(ROOT, 'native')).filter((file) => file.startsWith('libonnxruntime'))) {
    copyFileSync(join(ROOT, 'native', name), join(copies, name));
    chmodSync(join(copies, name), 0o755);
  }
  return copies;
}

describe('versions', () => {
  const versions = { 'm/2/model.onnx': scale(2), 'm/3/model.onnx': scale(3), 'm/10/model.onnx': scale(10) };

  test.each([
    ['', ['10']],
    ['version_policy { latest { num_versions: 2 } }', ['3', '10']],
    ['version_policy { latest { num_versions: 5 } }', ['2', '3', '10']],
    ['version_policy { all { } }', ['2', '3', '10']],
    ['version_policy { }', ['2', '3', '10']],
    ['version_policy { specific { versions: [3, 2, 7] } }', ['2', '3']],
  ])('%j serves %j', async (policy, expected) => {
    const { server } = await serve({ ...versions, 'm/config.pbtxt': policy });
    expect((await server.metadata('m')).versions).toEqual(expected);
    for (const version of [...expected, undefined]) {
      const { outputs, modelVersion } = await server.infer('m', { ...row(1, 1), version });
      expect([modelVersion, outputs.y.data[0]]).toEqual([version ?? expected.at(-1), Number(modelVersion)]);
    }
  });

  test('a load is all or nothing', async () => {
    const files = { ...versions, 'm/10/model.onnx': 'not a model', 'm/config.pbtxt': 'version_policy { all { } }' };
    const { server } = await serve(files, { exitOnError: false });
    expect(server.models[0].diagnostics).toMatchObject([{ file: expect.stringContaining('m/10/model.onnx') }]);
    await expect(server.infer('m', { ...row(1, 1), version: 2 })).rejects.toMatchObject({ code: 'UNAVAILABLE' });
  });

  test.each([
    ['alone', {}],
    ['beside a version', { 'm/2/model.onnx': scale(1) }],
  ])('a folder 01, %s, is told of its leading zero', async (_, more) => {
    const found = await diagnose({ 'm/01/model.onnx': scale(1), ...more });
    expect(found).toMatchObject([{ message: expect.stringContaining('no leading zero') }]);
  });

  test('folders that are not plain numbers are skipped, and named', async () => {
    const found = await diagnose({ 'm/v1/model.onnx': scale(1), 'm/final/model.onnx': scale(1), 'm/03/': '' });
    expect(found).toMatchObject([{ code: 'no-version', fix: 'run `mv m/03 m/3 && mv m/v1 m/1 && mv m/final m/4`' }]);
  });
});

describe('layout', () => {
  test('clutter does not stop the server, links are followed, and nothing is written', async () => {
    const root = folder({
      ...model('m', scale(2)),
      '.git/HEAD': '',
      'lost+found/': '',
      'm/.ipynb_checkpoints/': '',
      'notes.txt': '',
    });
    symlinkSync(join(root, 'm'), join(root, 'alias'));
    const snapshot = () =>
      readdirSync(root, { recursive: true }).map((path) => [path, statSync(join(root, path)).mtimeMs]);
    const before = snapshot();
    const { server } = await serve(root);
    await server.infer('alias', row(1, 2));
    expect(server.models).toMatchObject([
      { name: 'alias', diagnostics: [] },
      { name: 'm', diagnostics: [] },
    ]);
    expect(snapshot()).toEqual(before);
  });

  test('several repositories are served together, but a name in two is served from neither', async () => {
    const modelRepository = [folder({ ...echo('a'), ...echo('both') }), folder({ ...echo('b'), ...echo('both') })];
    const { server } = await serve({}, { modelRepository, exitOnError: false });
    expect(server.models.map(({ name, state }) => `${name} ${state}`)).toEqual([
      'a READY',
      'b READY',
      'both UNAVAILABLE',
    ]);
    expect(server.models[2].diagnostics[0].message).toContain('not unique across all model repositories');
  });

  test("a model's own folder is served as that model, under the name in its config", async () => {
    const warnings: string[] = [];
    const logger = { ...console, info() {}, warn: (message: string) => warnings.push(message) };
    const { server } = await serve({ '1/model.onnx': scale(2), 'config.pbtxt': 'name: "sentiment"' }, { logger });
    expect((await server.infer('sentiment', row(1, 2))).outputs.y.data).toEqual(Float32Array.of(2, 4));
    expect(warnings).toEqual([expect.stringContaining("is a model's folder")]);
  });

  test('an ONNX model may be a folder, or have another name', async () => {
    const files = { 'a/1/model.onnx/model.onnx': scale(2), 'b/1/best.onnx': scale(2) };
    expect(
      await diagnose({ ...files, 'b/config.pbtxt': 'backend: "onnxruntime" default_model_filename: "best.onnx"' }),
    ).toEqual([]);
  });

  test('an empty repository is ready, and a missing one is an error', async () => {
    expect(await (await serve({})).get('/v2/health/ready')).toEqual({ ready: true });
    await expect(createServer({ modelRepository: join(folder(), 'absent') })).rejects.toThrow(/absent does not exist/);
  });

  test('a failed model fails the start, or else leaves the server unready and says why to callers', async () => {
    const root = folder({ ...echo('good'), ...model('bad', scale(1), 'max_batch_size: -1') });
    const error = await createServer({ modelRepository: root }).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(LoadError);
    expect(error).toMatchObject({
      models: ['bad'],
      diagnostics: [{ file: join(root, 'bad/config.pbtxt'), line: 1, column: 17 }],
    });

    const { url, post } = await serve(root, { exitOnError: false });
    expect((await fetch(`${url}/v2/health/ready`)).status).toBe(400);
    expect((await (await post('bad', {})).json()).error).toMatch(
      /^Request for unknown model: 'bad' .* must be non-negative/,
    );
    expect(await (await serve(root, { exitOnError: false, strictReadiness: false })).get('/v2/health/ready')).toEqual({
      ready: true,
    });
  });

  test("Kubernetes' links and other systems' litter are no models", async () => {
    const root = folder({ '..2026_01_01/m/1/model.onnx': scale(2), '__MACOSX/m/1/._model.onnx': '', '.DS_Store': '' });
    symlinkSync('..2026_01_01', join(root, '..data'));
    symlinkSync('..data/m', join(root, 'm'));
    write(root, { 'm/1/.DS_Store': '', 'm/._config.pbtxt': '\0', 'm/config.json': '{}' });
    expect((await serve(root)).server.models).toMatchObject([{ name: 'm', state: 'READY', diagnostics: [] }]);
  });

  test.each(['NFC', 'NFD'])('Korean names with spaces work, stored as %s', async (form) => {
    const [name, labels] = ['감성 분석', '레이블.txt'];
    const config = `name: "${name}" output { name: "y" label_filename: "${labels}" }`;
    const files = {
      ...model(name.normalize(form), scale(1), config),
      [`${name}/${labels}`.normalize(form)]: '부정\n긍정',
    };
    const { server, post } = await serve(write(join(folder(), '내 모델'), files));
    expect(server.models).toMatchObject([{ name, diagnostics: [] }]);
    const reply = await post(name, { ...rowJson(1, 2), outputs: [{ name: 'y', parameters: { classification: 1 } }] });
    expect((await reply.json()).outputs[0].data).toEqual(['2.000000:1:긍정']);
  });

  test.each(['m/1/model.onnx', 'm/config.pbtxt', 'm/1'])(
    '%s, as a link to nothing, is named with its target',
    async (link) => {
      const root = folder({ ...model('m', scale(1), 'backend: "onnxruntime"') });
      rmSync(join(root, link), { recursive: true });
      symlinkSync('../blobs/ab12', join(root, link));
      const [first] = await diagnose({}, { modelRepository: root });
      expect(first).toMatchObject({
        code: 'broken-link',
        file: join(root, link),
        message: expect.stringContaining('../blobs/ab12'),
      });
    },
  );

  test.each(['', 'm', 'm/1', 'm/1/model.onnx', 'm/config.pbtxt'])(
    'no permission for %j is named, and the fix opens it',
    async (path) => {
      const root = folder(model('m', scale(1), 'max_batch_size: 2'));
      chmodSync(root, 0o755);
      chmodSync(join(root, path), 0);
      // Root may read anything, so it changes to another user, who may be unable to enter the clone. The first server
      // loads the addon before that, and both take ONNX Runtime from a folder that anyone can read.
      const runtimePaths = { onnxruntime: publicOnnxRuntime() };
      const attempt = async () =>
        JSON.parse(
          await succeed(
            script(`
        const runtimePaths = ${JSON.stringify(runtimePaths)};
        await (await createServer({ modelRepository: 'model_repository', runtimePaths })).close();
        if (process.getuid() === 0) process.setuid(65534);
        const outcome = await createServer({ modelRepository: ${JSON.stringify(root)}, runtimePaths }).catch((error) => error);
        console.log(JSON.stringify(outcome.diagnostics ?? []));
        await outcome.close?.();`),
          ),
        );
      const found = await attempt();
      expect(found).toMatchObject([{ code: 'no-permission', file: join(root, path) }]);
      applyFix(found[0], root);
      expect(await attempt()).toEqual([]);
    },
  );
});

describe('configs and labels', () => {
  test('a named config replaces config.pbtxt, where a model has one', async () => {
    const files = { ...model('a', scale(1), 'max_batch_size: 2'), ...model('b', scale(1), 'max_batch_size: 3') };
    const { get } = await serve({ ...files, 'a/configs/big.pbtxt': 'max_batch_size: 64' }, { modelConfigName: 'big' });
    expect([
      (await get('/v2/models/a/config')).max_batch_size,
      (await get('/v2/models/b/config')).max_batch_size,
    ]).toEqual([64, 3]);
  });

  const labelled = 'output { name: "y" label_filename: "labels.txt" }';
  const utf16 = (text: string) => Buffer.from(`\ufeff${text}`, 'utf16le');
  test.each([
    ['UTF-8', (text: string) => text, []],
    ['CRLF', (text: string) => text.replaceAll('\n', '\r\n'), []],
    ['UTF-8 with a mark', (text: string) => `\ufeff${text}`, ['encoding', 'encoding']],
    ['UTF-16', utf16, ['encoding', 'encoding']],
    [
      'UTF-16 with a byte appended',
      (text: string) => Buffer.concat([utf16(text), Buffer.from('\n')]),
      ['encoding', 'encoding'],
    ],
    ['big-endian UTF-16', (text: string) => utf16(text).swap16(), ['encoding', 'encoding']],
    ['Windows-1252', (text: string) => Buffer.from(text.replaceAll('’', '\x92'), 'latin1'), ['encoding']],
    [
      'a web page',
      (text: string) => text.replaceAll(' ', '\u00a0').replaceAll(/"(.*?)"/g, '“$1”'),
      ['pasted-text', 'curly-quotes', 'pasted-text'],
    ],
  ])('files from %s read the same, and blank lines count', async (_, encode, warnings) => {
    const files = { ...model('m', scale(1, ['batch', 3])), 'm/config.pbtxt': encode(`# é\n${labelled}\n`) };
    const { server } = await serve({ ...files, 'm/labels.txt': encode('café\n\nchef’s hat\n') });
    const { outputs } = await server.infer('m', { ...row(3, 2, 1), outputs: { y: { classification: 3 } } });
    expect(outputs.y.data).toEqual(['3.000000:0:café', '2.000000:1', '1.000000:2:chef’s hat']);
    expect(server.models[0].diagnostics).toMatchObject(warnings.map((code) => ({ severity: 'warning', code })));
  });

  test.each([
    ['a title', 'label\ncat\ndog\n', 'warning', 'label-count'],
    ['JSON', '["cat", "dog"]', 'warning', 'label-count'],
    ['a UTF-8 mark before Windows-1252', Buffer.from('\xef\xbb\xbfcat\nb\xe9b\xe9s', 'latin1'), 'error', 'encoding'],
    ['UTF-16 with no mark', Buffer.from('cat\ndog', 'utf16le'), 'error', 'encoding'],
  ])('labels with %s are not misread in silence', async (_, labels, severity, code) => {
    const files = { ...model('m', scale(1), labelled), 'm/labels.txt': labels };
    expect(await diagnose(files)).toMatchObject([{ severity, code, file: 'm/labels.txt' }]);
  });

  test('a label file must exist, inside the model', async () => {
    expect(await diagnose(model('m', scale(1), labelled))).toMatchObject([
      { code: 'missing-file', line: 1, column: 36 },
    ]);
    const escaping = { ...model('m', scale(1), labelled.replace('labels', '../labels')), 'labels.txt': 'secret' };
    expect(await diagnose(escaping)).toMatchObject([{ code: 'path-escape' }]);
  });
});

test('what would have no effect gets a warning', async () => {
  const files = {
    ...model('m', scale(1)),
    'm/1/config.pbtxt': '',
    ...model('n', scale(1), 'output { name: "y" label_filename: "l" }'),
    'n/l': '\n',
  };
  const warnings: string[] = [];
  const logger = { debug() {}, info() {}, error() {}, warn: (text: string) => warnings.push(text) };
  await diagnose(files, { logger, modelConfigName: 'nope', backendConfig: { onnxruntme: { a: 'b' } } });
  for (const words of [
    'in a version folder is not read',
    'has no labels',
    'no model has configs/nope.pbtxt',
    'did you mean `onnxruntime`',
  ]) {
    expect(warnings.join()).toContain(words);
  }
});
