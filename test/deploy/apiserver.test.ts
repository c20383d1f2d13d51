/** The manifests against a real kube-apiserver. It runs no controller, and none of KServe's webhooks. */

import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Agent, fetch } from 'undici';
import { expect, onTestFinished, test } from 'vitest';
import { unusedPorts } from '../../benches/ports.js';
import {
  FULL_OLD_MANIFEST,
  KSERVE_SOURCE,
  MANIFEST_FILES,
  manifest,
  OLD_MANIFEST,
  objectsIn,
  PATIENTLY,
} from '../support/deploy.js';
import { launch, NEREID, succeed } from '../support/process.js';
import { folder } from '../support/repository.js';

async function startApiServer() {
  const [port, ...etcdPorts] = await unusedPorts(3);
  const [store, peers] = etcdPorts.map((each) => `http://127.0.0.1:${each}`);
  const key = generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey.export({ type: 'pkcs1', format: 'pem' });
  const token = randomUUID();
  const cwd = folder({ 'key.pem': key, 'tokens.csv': `${token},test,1,system:masters\n` });
  const flags = (values: object) => Object.entries(values).map(([name, value]) => `--${name}=${value}`);
  const etcd = flags({
    'listen-client-urls': store,
    'advertise-client-urls': store,
    'listen-peer-urls': peers,
    'initial-advertise-peer-urls': peers,
    'initial-cluster': `default=${peers}`,
  });
  launch(['etcd', ...etcd], { cwd });
  const apiServer = flags({
    'etcd-servers': store,
    'bind-address': '127.0.0.1',
    'advertise-address': '127.0.0.1',
    'endpoint-reconciler-type': 'none',
    'secure-port': port,
    'cert-dir': cwd,
    'token-auth-file': 'tokens.csv',
    'service-account-issuer': 'https://127.0.0.1',
    'service-account-key-file': 'key.pem',
    'service-account-signing-key-file': 'key.pem',
  });
  await launch(['kube-apiserver', ...apiServer], { cwd }).printed(/Serving securely/);

  const dispatcher = new Agent({ connect: { ca: readFileSync(join(cwd, 'apiserver.crt')) } });
  onTestFinished(() => dispatcher.destroy());
  const call = async (path: string, object?: object) => {
    const headers = { Authorization: `Bearer ${token}`, 'Content-Type': 'application/json' };
    const request = { method: object ? 'POST' : 'GET', body: JSON.stringify(object), headers, dispatcher };
    const reply = await fetch(`https://127.0.0.1:${port}${path}`, request);
    return reply.ok ? (reply.headers.get('warning') ?? 'accepted') : (await reply.json()).message;
  };
  await expect.poll(() => call('/api/v1/namespaces/default'), PATIENTLY).toBe('accepted');

  /** Gives 'accepted', or the server's refusal or warning. */
  return (object, { dryRun = true } = {}): Promise<string> => {
    const { apiVersion, kind } = object;
    const scope = /^(Cluster|CustomResource)/.test(kind) ? '' : '/namespaces/default';
    const path = `/${apiVersion === 'v1' ? 'api' : 'apis'}/${apiVersion}${scope}/${kind.toLowerCase()}s`;
    return call(`${path}?fieldValidation=Strict${dryRun ? '&dryRun=All' : ''}`, object);
  };
}

async function readCrds() {
  if (!KSERVE_SOURCE) return JSON.parse(await succeed(['kserve-python', join(import.meta.dirname, 'sdk_crds.py')]));
  return ['inferenceservices', 'clusterservingruntimes'].flatMap((name) =>
    manifest(join(KSERVE_SOURCE, `config/crd/full/serving.kserve.io_${name}.yaml`)),
  );
}

const CRDS = KSERVE_SOURCE ? "KServe's own CRDs" : "CRDs made from KServe's SDK, since KSERVE_SOURCE is not set";

test(`with ${CRDS}, it accepts our manifests and those of \`nereid kserve\`, and refuses broken ones`, async () => {
  const [create, crds] = await Promise.all([startApiServer(), readCrds()]);
  for (const crd of crds) expect(await create(crd, { dryRun: false })).toMatch(/^accepted|^299 /);

  for (const file of MANIFEST_FILES)
    for (const object of manifest(file))
      await expect.poll(() => create(object), { message: file, timeout: 30_000 }).toBe('accepted');

  const cwd = folder({ 'old.yaml': `${OLD_MANIFEST}---\n${FULL_OLD_MANIFEST}` });
  const written = [];
  for (const args of ['old.yaml', 'gs://b/models', 's3://b/m --gpus=1 --max-replicas=3 --service-account=reader'])
    written.push(...objectsIn(await succeed([...NEREID, 'kserve', ...args.split(' ')], { cwd })));
  expect(await Promise.all(written.map((object) => create(object)))).toEqual(Array(4).fill('accepted'));

  const broken = (file: string, from: string, to: string) =>
    create(JSON.parse(JSON.stringify(manifest(file)[0]).replace(from, to)));
  expect(await broken('kserve/canary.yaml', 'storageUri', 'storageURI')).toContain(
    'unknown field "spec.predictor.model.storageURI"',
  );
  expect(await broken('kserve/runtime.yaml', '"version":"8"', '"priority":"high"')).toContain(
    'must be of type integer',
  );
  expect(await broken('kubernetes/deployment.yaml', 'startupProbe', 'startProbe')).toContain('unknown field');
});
