/** Two replicas behind Traefik, which knows of them only by their readiness. */

import { join } from 'node:path';
import { expect, test } from 'vitest';
import { unusedPorts } from '../../benches/ports.js';
import { PATIENTLY } from '../support/deploy.js';
import { floatsOf, grpcClient, rowMessage } from '../support/grpc.js';
import { scrape } from '../support/metrics.js';
import { scale } from '../support/onnx.js';
import { launch, NEREID } from '../support/process.js';
import { client, folder, model, rowJson } from '../support/repository.js';

const CALLERS = 8;
const MOST_CALLS_EACH = 100_000;

interface Ports {
  http: number;
  grpc: number;
  metrics: number;
}

/** It has no retries, so each failure reaches the caller. */
function startProxy(port: number, replicas: Ports[], checkEvery: string) {
  const balance = (scheme: string, kind: 'http' | 'grpc', check: object) => ({
    loadBalancer: {
      servers: replicas.map((ports) => ({ url: `${scheme}://127.0.0.1:${ports[kind]}` })),
      healthCheck: { ...check, interval: checkEvery, timeout: '30s' },
    },
  });
  const routers = {
    http: { rule: 'PathPrefix(`/v2`)', service: 'http' },
    grpc: { rule: 'PathPrefix(`/inference.`)', service: 'grpc' },
  };
  const services = {
    http: balance('http', 'http', { path: '/v2/health/ready' }),
    grpc: balance('h2c', 'grpc', { mode: 'grpc' }),
  };
  const cwd = folder({ 'routes.yaml': JSON.stringify({ http: { routers, services } }) });
  const offline = ['--global.checkNewVersion=false', '--global.sendAnonymousUsage=false'];
  const flags = [
    `--entryPoints.web.address=127.0.0.1:${port}`,
    `--providers.file.filename=${join(cwd, 'routes.yaml')}`,
  ];
  launch(['traefik', ...offline, ...flags], { cwd });
}

/** Its model multiplies by `factor`, by which an answer shows the release that gave it. */
async function startReplica(ports: Ports, factor: number, delaySecs: number) {
  const flags = Object.entries(ports).flatMap(([kind, port]) => [
    `--${kind}-address=127.0.0.1`,
    `--${kind}-port=${port}`,
  ]);
  const repository = `--model-repository=${folder(model('m', scale(factor)))}`;
  const replica = launch([...NEREID, repository, ...flags, `--exit-delay-secs=${delaySecs}`]);
  await replica.printed(/Started Metrics Service/);
  return replica;
}

async function startService(delaySecs: number, checkEvery: string) {
  const [port, ...free] = await unusedPorts(7);
  const ports = [0, 3].map((at) => ({ http: free[at], grpc: free[at + 1], metrics: free[at + 2] }));
  const replicas = await Promise.all(ports.map((each) => startReplica(each, 2, delaySecs)));
  startProxy(port, ports, checkEvery);
  const http = client(`http://127.0.0.1:${port}`);
  await expect.poll(() => http.get('/v2/health/ready'), PATIENTLY).toEqual({ ready: true });
  const grpc = grpcClient(`127.0.0.1:${port}`);
  const calls = {
    async http(x: number) {
      const reply = await http.post('m', rowJson(x, 0));
      if (!reply.ok) throw new Error(`${reply.status} ${await reply.text()}`);
      return (await reply.json()).outputs[0].data[0];
    },
    grpc: async (x: number) => floatsOf(await grpc.call('ModelInfer', rowMessage('m', x, 0)))[0],
  };
  return { ports, replicas, calls };
}

test('both are replaced under load over HTTP and gRPC, and no request fails', async ({ annotate, signal }) => {
  const { ports, replicas, calls } = await startService(4, '250ms');
  const outcomes: Record<string, number> = {};
  let isRolling = true;
  const callers = Object.entries(calls).flatMap(([protocol, call]) =>
    Array.from({ length: CALLERS }, async () => {
      for (let x = 1; x <= MOST_CALLS_EACH && isRolling && !signal.aborted; x++) {
        const outcome = await call(x).then(
          (y) => `${protocol} times ${y / x}`,
          ({ message }) => `${protocol} failed: ${message}`,
        );
        outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;
      }
    }),
  );
  const served = async ({ metrics }: Ports) =>
    (await scrape(`http://127.0.0.1:${metrics}/metrics`))('nv_inference_request_success');
  const serves = (factor: number) =>
    expect.poll(() => Math.min(...['http', 'grpc'].map((by) => outcomes[`${by} times ${factor}`] ?? 0)), PATIENTLY);

  try {
    for (const [index, { child, ended }] of replicas.entries()) {
      await expect.poll(() => served(ports[index]), PATIENTLY).toBeGreaterThan(100);
      child.kill('SIGTERM');
      expect((await ended).code).toBe(0);
      await startReplica(ports[index], 3 + index, 4);
      await serves(3 + index).toBeGreaterThan(100);
    }
  } finally {
    isRolling = false;
    await Promise.all(callers);
  }
  await annotate(JSON.stringify(outcomes));
  const expected = ['grpc', 'http'].flatMap((protocol) => [2, 3, 4].map((factor) => `${protocol} times ${factor}`));
  expect(Object.keys(outcomes).sort()).toEqual(expected);
});

test('with no delay, a replica is gone before the proxy knows, and requests fail', async () => {
  const { replicas, calls } = await startService(0, '1h');
  replicas[0].child.kill('SIGTERM');
  await replicas[0].ended;
  await expect(Promise.all([1, 2, 3, 4].map(calls.http))).rejects.toThrow('502');
});
