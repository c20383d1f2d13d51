import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { version } from '../../../package.json';
import { FULL_OLD_MANIFEST, manifest, OLD_MANIFEST, objectsIn } from '../../support/deploy.js';
import { listenWith } from '../../support/peers.js';
import { launch, NEREID, succeed } from '../../support/process.js';
import { folder } from '../../support/repository.js';

async function kserve(args: string[], content?: string | Uint8Array) {
  const cwd = folder(content === undefined ? {} : { 'old.yaml': content });
  const { code, stdout, output } = await launch([...NEREID, 'kserve', ...args], { cwd }).ended;
  return { code, stdout, objects: objectsIn(stdout), said: output.replace(stdout, '') };
}

const convert = (content: string | Uint8Array) => kserve(['old.yaml'], content);

const [RUNTIME] = manifest('kserve/runtime.yaml');

const model = (storageUri: string, more = {}) => ({
  modelFormat: { name: 'triton' },
  runtime: RUNTIME.metadata.name,
  protocolVersion: 'v2',
  storageUri,
  ...more,
});

const service = (metadata: object, spec: object) => ({
  apiVersion: 'serving.kserve.io/v1beta1',
  kind: 'InferenceService',
  metadata,
  spec,
});

describe('for a storage URI', () => {
  test('it names the service after the repository', async () => {
    const uri = 's3://bucket/team/Model_Repository/';
    expect(await kserve([uri])).toMatchObject({ code: 0, said: '' });
    expect((await kserve([uri])).objects).toEqual([
      service({ name: 'model-repository' }, { predictor: { model: model(uri) } }),
    ]);
  });

  test("a GPU selects the GPU tag of the runtime's image", async () => {
    const flags = '--name=no --namespace=ml --gpus=2 --min-replicas=0 --max-replicas=3 --service-account=reader';
    const gpu = { runtimeVersion: `${version}-gpu`, resources: { limits: { 'nvidia.com/gpu': 2 } } };
    const predictor = { minReplicas: 0, maxReplicas: 3, serviceAccountName: 'reader', model: model('pvc://c/m', gpu) };
    expect((await kserve(['pvc://c/m', ...flags.split(' ')])).objects).toEqual([
      service({ name: 'no', namespace: 'ml' }, { predictor }),
    ]);
    expect(RUNTIME.spec.containers[0].image.split(':')[1]).toBe(version);
  });

  test.for([
    ['', 'name one storage URI'],
    ['gs://', 'names no repository'],
    ['gs://bucket/2024', "'2024' cannot name an InferenceService; pass --name"],
    ['as://account/container', 'blob.core.windows.net'],
    ['gs://b/m --min-replicas=3 --max-replicas=2', 'is less than --min-replicas=3'],
    ['./models', 'does not exist'],
    ['old.yaml --gpus=1', '--gpus goes with a storage URI'],
  ])('`%s` is refused', async ([args, message]) => {
    const result = await kserve(args.split(' ').filter(Boolean));
    expect(result).toMatchObject({ code: 1, stdout: '', said: expect.stringContaining(message) });
  });
});

describe('a v1alpha2 manifest', () => {
  const CONVERTED = service(
    { name: 'strings', annotations: { 'serving.kserve.io/deploymentMode': 'Standard' } },
    {
      predictor: { model: model('gs://bucket/repository') },
      canary: [
        {
          trafficPercent: 10,
          predictor: { name: 'canary', model: model('gs://bucket/next', { name: 'kserve-container' }) },
        },
      ],
    },
  );

  test("story 2's keeps both repositories and their shares of the traffic", async () => {
    const { objects, said } = await convert(OLD_MANIFEST);
    expect(objects).toEqual([CONVERTED]);
    expect(said).toContain('KServe 0.20');
  });

  test('each field is carried over, or named', async () => {
    const { objects, said } = await convert(FULL_OLD_MANIFEST);
    const annotations = { 'sidecar.istio.io/inject': 'false' };
    const resources = { limits: { 'nvidia.com/gpu': 1, memory: '8Gi' } };
    const predictor = {
      minReplicas: 2,
      maxReplicas: 5,
      containerConcurrency: 4,
      serviceAccountName: 'reader',
      logger: { url: 'http://logs.default', mode: 'all' },
      batcher: { maxBatchSize: 8 },
      model: model('s3://bucket/repository', { runtimeVersion: `${version}-gpu`, resources }),
    };
    const transformer = { minReplicas: 1, containers: [{ name: 'kserve-container', image: 'tokenize:1' }] };
    expect(objects).toEqual([
      service(
        { name: 'full', namespace: 'default', labels: { reviewed: 'yes' }, annotations },
        { predictor, transformer },
      ),
    ]);
    expect(said.match(/\S+(?= is left out)/g)).toEqual([
      'spec.default.predictor.triton.runtimeVersion',
      'spec.default.explainer',
      'spec.default.predictor.triton.replicas',
    ]);
  });

  test('a canary loses the scaling that KServe would refuse, and says so', async () => {
    const scaling = '  canary:\n    predictor:\n      minReplicas: 3\n      maxReplicas: 4\n      parallelism: 2\n';
    const { objects, said } = await convert(OLD_MANIFEST.replace('  canary:\n    predictor:\n', scaling));
    expect(objects[0].spec.canary[0].predictor).toEqual({
      ...CONVERTED.spec.canary[0].predictor,
      minReplicas: 1,
      containerConcurrency: 2,
    });
    expect(said).toMatch(/maxReplicas is left out.*minReplicas is lowered to 1.*features of Knative/s);
  });

  test('may be among other objects, in a List, in UTF-16, or on standard input', async () => {
    const account = { apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name: 'reader' } };
    const both = `---\n${JSON.stringify(account)}\n---\n${OLD_MANIFEST}---\n`;
    const list = JSON.stringify({ apiVersion: 'v1', kind: 'List', items: [account, ...objectsIn(OLD_MANIFEST)] });
    for (const content of [both, list, Buffer.from(`\ufeff${both.replaceAll('\n', '\r\n')}`, 'utf16le')])
      expect((await convert(content)).objects).toEqual([account, CONVERTED]);
    const file = join(folder({ file: OLD_MANIFEST }), 'file');
    expect(objectsIn(await succeed(['sh', '-c', '"$@" kserve - <"$0"', file, ...NEREID]))).toEqual([CONVERTED]);
  });

  test.for([
    ['tensorrt:', 'sklearn:', 'spec.default.predictor.sklearn is for another server'],
    ['storageUri', 'storageURI', 'spec.default.predictor.tensorrt.storageUri is missing; beside it are storageURI'],
    ['Percent: 10', 'Percent: 110', 'spec.canaryTrafficPercent takes an integer from 0 to 100'],
    ['  canary:', '  other:', 'spec.canaryTrafficPercent needs spec.canary'],
    ['kubeflow.org/v1alpha2', 'kserve.io/v1beta1', 'needs only `runtime: nereid`'],
    ['name: strings', 'name: a: b', 'at line 4'],
  ])('with `%s` as `%s` it is refused', async ([from, to, message]) => {
    const result = await convert(OLD_MANIFEST.replace(from, to));
    expect(result).toMatchObject({ code: 1, stdout: '', said: expect.stringContaining(message) });
  });
});

test.each([
  ['s3://127.0.0.1:9000/b/models', 's3-endpoint'],
  ['s3://key:hunter2@b/models', 'has a password in it'],
  ['as://account/c/models', 'does not read as://'],
])('%s, which KServe cannot read, is refused as an argument and in a manifest', async (uri, words) => {
  for (const { code, said } of [
    await kserve([uri]),
    await convert(OLD_MANIFEST.replace('gs://bucket/repository', uri)),
  ])
    expect([code, said.includes(words), said.includes('hunter2')]).toEqual([1, true, false]);
});

test('beside a canary, a predictor that scaled to zero keeps a replica', async () => {
  const { objects } = await convert(
    OLD_MANIFEST.replaceAll('    predictor:\n', '    predictor:\n      minReplicas: 0\n'),
  );
  expect(objects[0].spec).toMatchObject({ predictor: { minReplicas: 1 }, canary: [{ predictor: { minReplicas: 1 } }] });
});

test("a name leaves room in a DNS label's 63 characters for what KServe adds", async () => {
  const named = (length: number) => kserve(['gs://b/m', `--name=${'a'.repeat(length)}`]);
  expect((await named(53)).code).toBe(0);
  expect(await named(54)).toMatchObject({ code: 1, said: expect.stringContaining("adds '-predictor'") });
  const [old] = objectsIn(OLD_MANIFEST);
  const { said } = await convert(JSON.stringify({ ...old, metadata: { name: 'a'.repeat(47) } }));
  expect(said).toContain("adds '-canary-predictor'; set metadata.name, with up to 46 characters");
});

describe('the runtime', () => {
  test('takes over no service that does not name it', () => {
    expect(RUNTIME.spec.supportedModelFormats.filter(({ autoSelect }) => autoSelect)).toEqual([]);
  });

  test.each([
    [200, 0],
    [503, 1],
  ])('has a liveness probe whose port Knative cannot change: %i exits with %i', async (status, code) => {
    const url = await listenWith(({ url }, response) =>
      response.writeHead(url === '/v2/health/live' ? status : 404).end(),
    );
    const { command } = RUNTIME.spec.containers[0].livenessProbe.exec;
    const probe = command.map((word) => word.replace(/http:\/\/[^/]+/, url));
    expect(await launch(probe).ended).toMatchObject({ code, output: '' });
  });
});
