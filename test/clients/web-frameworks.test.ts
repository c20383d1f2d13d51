/** The recipes of docs/guides/node-apps.md, with Nereid from its archives. */

import { cpSync, existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createClient } from 'nereid-server/client';
import { afterAll, expect, test } from 'vitest';
import { unusedPorts } from '../../benches/ports.js';
import { version } from '../../package.json';
import { withOnly } from '../support/install.js';
import { scrape } from '../support/metrics.js';
import { launch, logOf, ROOT, succeed } from '../support/process.js';
import { folder, parameter, write } from '../support/repository.js';

const PLATFORM_PACKAGE = `nereid-server-linux-${process.arch}-gnu`;
/** It packs and builds twice, perhaps on two cores that other suites share. */
const TIMEOUT_MS = 15 * 60_000;
const FLOWER = [5.1, 3.5, 1.4, 0.2];
const QUIET = { NEXT_TELEMETRY_DISABLED: '1' };

const GUIDE = readFileSync(join(ROOT, 'docs/guides/node-apps.md'), 'utf8');
const RECIPE = Object.fromEntries(
  [...GUIDE.matchAll(/^```js file=(\S+)\n([\s\S]*?)^```$/gm)].map(([, file, code]) => [file, code]),
);

const DOUBLE = `import { defineModel } from 'nereid-server/model';
  const one = { datatype: 'FP32', dims: [1] } as const;
  export default defineModel({ inputs: { x: one }, outputs: { y: one }, execute: ({ x }) => ({ y: [x.data[0] * 2] }) });`;

/** Models that need a worker thread, a worker process and the TypeScript compiler, one that streams, and a route. */
const SCRIPTS = {
  'model_repository/unending/1/model.js': `export default {
    inputs: { x: { datatype: 'FP32', dims: [1] } },
    outputs: { y: { datatype: 'FP32', dims: [1] } },
    async *stream({ x }, { signal }) {
      yield { y: x };
      await new Promise((resolve) => signal.addEventListener('abort', resolve));
      signal.throwIfAborted();
    },
  };`,
  'model_repository/thread/1/model.ts': DOUBLE,
  'model_repository/isolated/1/model.ts': DOUBLE,
  'model_repository/isolated/config.pbtxt': parameter('nereid.isolation', 'process'),
  'app/double/route.js': `import { nereid } from '../../lib/nereid.js';
    export async function POST(request) {
      const { outputs } = await (await nereid()).infer(await request.json(), { inputs: { x: { data: [2], shape: [1] } } });
      return Response.json(outputs.y.data[0]);
    }`,
};

/** Lays out the packages as `npm install` does, without a registry. */
async function install(modules: string): Promise<void> {
  cpSync(join((await succeed(['scripts/install-js-packages.sh', 'web-frameworks'])).trim(), 'node_modules'), modules, {
    recursive: true,
  });
  const { packages } = JSON.parse(readFileSync(join(ROOT, 'package-lock.json'), 'utf8'));
  for (const [path, { dev }] of Object.entries(packages)) {
    if (path && !dev && existsSync(join(ROOT, path)))
      cpSync(join(ROOT, path), join(modules, '..', path), { recursive: true });
  }
  // The addon is in both of its places, so that one build traces both.
  const packed = folder();
  await succeed(['npm', 'run', 'pack:release', '--', packed]);
  await succeed(['npm', 'pack', `--pack-destination=${packed}`]);
  for (const name of ['nereid-server', PLATFORM_PACKAGE]) {
    mkdirSync(join(modules, name));
    const archive = join(packed, `${name}-${version}.tgz`);
    await succeed(['tar', '-xf', archive, '--strip-components=1', '-C', join(modules, name)]);
  }
}

/** One app with every recipe, which the tests share, since installing it takes a while. */
const cwd = mkdtempSync(join(tmpdir(), 'nereid-test-'));
afterAll(() => rmSync(cwd, { recursive: true }));
let installed: Promise<void>;

function installApp(): Promise<void> {
  write(cwd, { 'package.json': '{ "type": "module" }', ...RECIPE, ...SCRIPTS });
  cpSync(join(ROOT, 'model_repository/iris'), join(cwd, 'model_repository/iris'), { recursive: true });
  installed ??= install(join(cwd, 'node_modules'));
  return installed;
}

async function start(cwd: string, main = 'server.js') {
  const [port] = await unusedPorts(1);
  const env = { ...(await withOnly()), ...QUIET, HOSTNAME: '127.0.0.1', PORT: String(port) };
  const server = launch([process.execPath, main], { cwd, env });
  const url = `http://127.0.0.1:${port}`;
  await expect.poll(() => fetch(`${url}/nowhere`), { timeout: TIMEOUT_MS / 5 }).toBeDefined();
  const post = async (route: string, body: unknown) => {
    const headers = { 'content-type': 'application/json' };
    const reply = await fetch(`${url}/${route}`, { method: 'POST', body: JSON.stringify(body), headers });
    return reply.ok ? reply.json() : `${reply.status} ${await logOf(server)}`;
  };
  return { ...server, url, post };
}

async function expectApi({ url, post }) {
  const inputs = { measurements: { data: Float32Array.from(FLOWER), shape: [1, 4] } };
  const client = createClient(`${url}/models`);
  const { outputs } = await client.infer('iris', { inputs, outputs: { probabilities: { classification: 1 } } });
  await client.close();
  expect(outputs.probabilities.data[0]).toContain('setosa');
  expect(await post('models/v2/models/thread/generate', { x: 2 })).toMatchObject({ y: 4 });

  // The stream never ends by itself, so its first event shows that nothing holds it back.
  const leave = new AbortController();
  const init = { method: 'POST', body: '{"x": 7}', signal: leave.signal };
  const { body, headers } = await fetch(`${url}/models/v2/models/unending/generate_stream`, init);
  expect(Buffer.from((await body.getReader().read()).value).toString()).toContain('"y":7');
  expect(headers.get('server-timing')).toContain('compute;dur=');
  leave.abort();
  const metric = async (name: string, labels: object) => (await scrape(`${url}/metrics`))(name, labels);
  await expect.poll(() => metric('nv_inference_request_failure', { model: 'unending', reason: 'CANCELED' })).toBe(1);
}

test.each(['express', 'fastify', 'hono'])('the recipe for %s serves the API', { timeout: TIMEOUT_MS }, async (name) => {
  await installApp();
  await expectApi(await start(cwd, `${name}.js`));
});

test('a Next.js app builds, and its standalone output serves with nothing beside it', {
  timeout: TIMEOUT_MS,
}, async () => {
  await installApp();
  const build = () => launch([process.execPath, 'node_modules/next/dist/bin/next', 'build'], { cwd, env: QUIET }).ended;
  expect(await build()).toMatchObject({ code: 0, output: expect.not.stringMatching(/warning/i) });
  const app = join(folder(), 'app');
  renameSync(join(cwd, '.next/standalone'), app);

  // What Python models, the C++ bridges, WebSockets and the console need.
  for (const path of [
    'nereid-server/python',
    'nereid-server/crates',
    'nereid-server/dist/console',
    'node-api-headers/include',
    'ws/lib',
  ]) {
    const list = (root: string) => readdirSync(join(root, 'node_modules', path), { recursive: true }).sort();
    expect(list(app)).toEqual(list(cwd));
  }
  const headers = (root: string) =>
    readdirSync(join(root, 'node_modules/node-addon-api')).filter((name) => name.endsWith('.h'));
  expect(headers(app)).toEqual(headers(cwd));

  for (const addon of ['nereid-server/native', PLATFORM_PACKAGE]) {
    const server = await start(app);
    await expectApi(server);
    expect(await server.post('classify', FLOWER)).toEqual({ species: 'setosa' });
    expect(await server.post('double', 'thread')).toBe(4);
    expect(await server.post('double', 'isolated')).toBe(4);
    await logOf(server);
    rmSync(join(app, 'node_modules', addon), { recursive: true });
  }
  expect(await (await start(app)).post('classify', FLOWER)).toMatch(
    /^500 .*is a partial copy.*'\.\/node_modules\/nereid-server\/native\/\*\*\/\*' in `outputFileTracingIncludes`/s,
  );

  write(cwd, { 'next.config.mjs': 'export default {};' });
  expect(await build()).toMatchObject({
    code: 1,
    output: expect.stringContaining("`serverExternalPackages: ['nereid-server']`"),
  });
});
