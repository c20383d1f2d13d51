/** The images' steps, and then exactly the arguments that each way of deploying passes to them. */

import { mkdtempSync, readdirSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { DEPLOY, KSERVE_SOURCE, manifest } from '../support/deploy.js';
import { buildImage, readDockerfile, variables } from '../support/image.js';
import { scale } from '../support/onnx.js';
import { NEREID, succeed } from '../support/process.js';
import { folder, model, rowJson } from '../support/repository.js';

const CACHE = '/var/cache/nereid';
const DEFAULT_PORTS = { http: 8000, grpc: 8001, metrics: 8002 };
const KSERVE_PORTS = { http: 8080, grpc: 9000, metrics: 8002 };

const NEGATE = {
  'negate/config.pbtxt': `backend: "python" max_batch_size: 4
    input { name: "x" data_type: TYPE_FP32 dims: 2 } output { name: "y" data_type: TYPE_FP32 dims: 2 }`,
  'negate/1/model.py': `import triton_python_backend_utils as pb
class TritonPythonModel:
    def execute(self, requests):
        inputs = [pb.get_input_tensor_by_name(request, "x").as_numpy() for request in requests]
        return [pb.InferenceResponse([pb.Tensor("y", -x)]) for x in inputs]`,
};

const scratch = mkdtempSync(join(tmpdir(), 'nereid-image-'));
let image: ReturnType<typeof buildImage>;
beforeAll(() => {
  image = buildImage('cpu', { RUNTIMES: 'onnxruntime@1.22.0' }, scratch);
});
afterAll(() => rmSync(scratch, { recursive: true, force: true }));

/** Starts the image, checks its ports and models, and gives a way to ask it more. */
async function expectToServe(args: string[] | undefined, repository: string, ports, writable = [CACHE]) {
  const container = image.run(args, { [repository]: folder({ ...model('double', scale(2)), ...NEGATE }) }, writable);
  const services = { grpc: 'GRPCInferenceService', http: 'HTTPService', metrics: 'Metrics Service' };
  for (const [kind, name] of Object.entries(services))
    expect((await container.printed(new RegExp(`Started ${name} at (\\S+)`)))[1]).toBe(`0.0.0.0:${ports[kind]}`);
  await container.printed(/using ONNX Runtime 1\.22\.0 at \/opt\/nereid\//);

  const curl = (port: number | string, path: string, ...more: string[]) =>
    container.exec(['curl', '--silent', '--show-error', '--fail', `http://127.0.0.1:${port}${path}`, ...more]);
  const infer = async (name: string) =>
    JSON.parse(await curl(ports.http, `/v2/models/${name}/infer`, '-d', JSON.stringify(rowJson(1, 2)))).outputs[0].data;
  expect([await infer('double'), await infer('negate')]).toEqual([
    [2, 4],
    [-1, -2],
  ]);
  return { ...container, curl };
}

async function expectProbesToPass({ curl, exec }, container, metricsPort: string) {
  for (const { httpGet, exec: run } of [container.startupProbe, container.readinessProbe, container.livenessProbe]) {
    if (run) {
      await exec(run.command);
      continue;
    }
    const port = container.ports?.find(({ name }) => name === httpGet.port)?.containerPort ?? httpGet.port;
    expect(await curl(port, httpGet.path)).toMatch(/^\{"(live|ready)":true\}$/);
  }
  expect(await curl(metricsPort, '/metrics')).toContain('nv_inference_request_success');
}

function secondsToExit({ args }): number {
  const seconds = (name: string) => Number(args.find((arg) => arg.startsWith(`--exit-${name}-secs=`)).split('=')[1]);
  return seconds('delay') + seconds('timeout');
}

const writableIn = ({ volumeMounts }) => volumeMounts.filter(({ readOnly }) => !readOnly).map((m) => m.mountPath);

test("story 3's command serves as a user who is not root, and SIGTERM to the first process ends it", async () => {
  const args = ['tritonserver', '--model-repository=/models', '--strict-model-config=false'];
  const container = await expectToServe(args, '/models', DEFAULT_PORTS);
  process.kill(Number(await container.pid()), 'SIGTERM');
  expect(await container.ended).toMatchObject({ code: 0, output: expect.stringContaining('SIGTERM received') });

  expect((await image.run(['id', '-u'], {}, []).ended).stdout).toMatch(/^1000$/m);
  const paths = readdirSync(image.files, { recursive: true, encoding: 'utf8' });
  expect(paths.filter((path) => !(statSync(join(image.files, path)).mode & 0o004))).toEqual([]);
});

test.for([
  ['no arguments', undefined, [CACHE]],
  ['flags alone, and nowhere to cache', ['--model-repository=/models'], []],
  ['trtserver', ['trtserver', '--model-store=/models'], [CACHE]],
])('with %s', async ([, args, writable]) => {
  await expectToServe(args, '/models', DEFAULT_PORTS, writable);
});

test("with the arguments of KServe's own Triton runtime", async () => {
  const flags = '--model-store=/mnt/models --grpc-port=9000 --http-port=8080 --allow-grpc=true --allow-http=true';
  const args = ['tritonserver', ...flags.split(' ')];
  if (KSERVE_SOURCE)
    expect(
      manifest(join(KSERVE_SOURCE, 'config/runtimes/kserve-tritonserver.yaml'))[0].spec.containers[0].args,
    ).toEqual(args);
  await expectToServe(args, '/mnt/models', KSERVE_PORTS);
});

test('as our ClusterServingRuntime', async () => {
  const [{ spec }] = manifest('kserve/runtime.yaml');
  const [container] = spec.containers;
  const started = await expectToServe(container.args, '/mnt/models', KSERVE_PORTS, writableIn(container));
  await expectProbesToPass(started, container, spec.annotations['prometheus.kserve.io/port']);
  expect(secondsToExit(container)).toBeLessThan(30);
});

test('as the plain Deployment', async () => {
  const { metadata, spec } = manifest('kubernetes/deployment.yaml')[0].spec.template;
  const [container] = spec.containers;
  const ports = Object.fromEntries(container.ports.map(({ name, containerPort }) => [name, containerPort]));
  const { mountPath } = container.volumeMounts.find(({ name }) => name === 'models');
  const started = await expectToServe(container.args, mountPath, ports, writableIn(container));
  await expectProbesToPass(started, container, metadata.annotations['prometheus.io/port']);
  expect(secondsToExit(container)).toBeLessThan(spec.terminationGracePeriodSeconds);
});

test('as the Compose service, which its Prometheus can scrape', async () => {
  const config = ['docker-compose', `--file=${join(DEPLOY, 'compose/compose.yaml')}`, 'config', '--format=json'];
  const { services } = JSON.parse(await succeed(config));
  const [host, port] = manifest('compose/prometheus.yml')[0].scrape_configs[0].static_configs[0].targets[0].split(':');
  const { build, command, volumes, healthcheck } = services[host];
  expect(join(build.context, build.dockerfile)).toBe(join(DEPLOY, 'docker/cpu.Dockerfile'));
  expect(readdirSync(volumes[0].source)).toContain('iris');

  const { curl, exec } = await expectToServe(command, volumes[0].target, DEFAULT_PORTS, [volumes[1].target]);
  expect(await curl(port, '/metrics')).toContain('nv_inference_request_success');
  await exec(healthcheck.test.slice(1));
});

test("the GPU image has the CPU image's steps", () => {
  const steps = (name: string) => readDockerfile(name).filter(([keyword]) => keyword !== 'ARG' && keyword !== 'ENV');
  expect(steps('gpu')).toEqual(steps('cpu'));
  expect(variables(readDockerfile('gpu'), 'ENV')).toMatchObject(variables(readDockerfile('cpu'), 'ENV'));
});

test.for(['cpu', 'gpu'])('`nereid install` knows the runtimes of the %s image', async (name) => {
  const known = (await succeed([...NEREID, 'install', '--help'])).match(/(?<=^ {2})\w\S*/gm);
  expect(known).toEqual(expect.arrayContaining(variables(readDockerfile(name), 'ARG').RUNTIMES.split(' ')));
});
