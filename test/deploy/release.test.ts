/** A release, through a registry on loopback that has no upstream. */

import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { unusedPorts } from '../../benches/ports.js';
import { version } from '../../package.json';
import { PATIENTLY } from '../support/deploy.js';
import { tool } from '../support/disk.js';
import { installAndUse, withOnly } from '../support/install.js';
import { launch, ROOT, succeed } from '../support/process.js';
import { folder, write } from '../support/repository.js';

const PLATFORM_PACKAGE = `nereid-server-linux-${process.arch}-gnu`;

const readJson = (...path: string[]) => JSON.parse(readFileSync(join(...path), 'utf8'));

async function startRegistry() {
  const host = `127.0.0.1:${(await unusedPorts(1))[0]}`;
  const packages = { '**': { access: '$all', publish: '$all' } };
  const config = { listen: host, storage: 'storage', max_body_size: '200mb', web: { enable: false }, packages };
  const cwd = folder({ 'config.yaml': JSON.stringify(config), npmrc: `//${host}/:_authToken=anyone` });
  launch(['verdaccio', '--config', join(cwd, 'config.yaml')], { cwd });
  const url = `http://${host}/`;
  await expect.poll(async () => (await fetch(`${url}-/ping`)).ok, PATIENTLY).toBe(true);
  const env = {
    npm_config_registry: url,
    npm_config_userconfig: join(cwd, 'npmrc'),
    npm_config_cache: join(cwd, 'cache'),
    npm_config_update_notifier: 'false',
  };
  return { url, env };
}

/** Not with `npm publish`, which would heed a registry that their own manifests name. */
async function uploadDependencies(url: string): Promise<void> {
  const scratch = folder();
  for (const [path, { dev }] of Object.entries(readJson(ROOT, 'package-lock.json').packages)) {
    if (!path || dev || !existsSync(join(ROOT, path))) continue;
    const manifest = readJson(ROOT, path, 'package.json');
    await succeed(['tar', '-czf', join(scratch, 'archive'), '--transform=s|^\\.|package|', '-C', path, '.']);
    const [archive, file] = [readFileSync(join(scratch, 'archive')), `package-${manifest.version}.tgz`];
    const dist = {
      tarball: `${url}${manifest.name}/-/${file}`,
      shasum: createHash('sha1').update(archive).digest('hex'),
    };
    const body = JSON.stringify({
      name: manifest.name,
      'dist-tags': { latest: manifest.version },
      versions: { [manifest.version]: { ...manifest, dist } },
      _attachments: { [file]: { data: archive.toString('base64'), length: archive.length } },
    });
    const headers = { 'Content-Type': 'application/json' };
    expect((await fetch(url + encodeURIComponent(manifest.name), { method: 'PUT', body, headers })).status).toBe(201);
  }
}

test('`npm install nereid-server` needs no Rust, compiler, Python or other download, and has types', async () => {
  const packed = folder();
  const [registry] = await Promise.all([startRegistry(), succeed(['npm', 'run', 'pack:release', '--', packed])]);
  await uploadDependencies(registry.url);
  expect(readdirSync(packed).sort()).toEqual([`nereid-server-${version}.tgz`, `${PLATFORM_PACKAGE}-${version}.tgz`]);
  for (const archive of readdirSync(packed))
    await succeed(['npm', 'publish', `./${archive}`, `--registry=${registry.url}`], { cwd: packed, env: registry.env });

  const env = { ...(await withOnly('node', 'npm', 'sh')), ...registry.env };
  const cwd = await installAndUse('nereid-server', env);
  const installed = join(cwd, 'node_modules');
  expect(readdirSync(join(installed, 'nereid-server/native'))).toEqual(['binding.d.ts']);
  expect(readdirSync(join(installed, 'nereid-server/dist'))).toEqual(['console', 'ts']);
  expect(readdirSync(join(installed, 'nereid-server'))).not.toContain('benches');
  expect(readJson(installed, PLATFORM_PACKAGE, 'package.json')).toMatchObject({
    os: ['linux'],
    cpu: [process.arch],
    libc: ['glibc'],
  });
  // Its script only looks for the binary that it came with.
  const scripted = Object.entries(readJson(cwd, 'package-lock.json').packages).filter(
    ([, each]) => each.hasInstallScript,
  );
  expect(scripted.map(([path]) => path)).toEqual(['node_modules/bufferutil']);

  const source = `
      import { createServer } from 'nereid-server';
      const { outputs } = await (await createServer()).infer('m', { inputs: { x: { data: [1], shape: [1] } } });
      if (outputs.y?.datatype === 'INT64') outputs.y.data satisfies BigInt64Array;
      // @ts-expect-error
      await createServer({ modelRepo: '.' });`;
  write(cwd, { 'use.ts': source });
  const options = [
    '--noEmit',
    '--strict',
    '--module',
    'nodenext',
    '--typeRoots',
    join(ROOT, 'node_modules/@types'),
    '--types',
    'node',
  ];
  await succeed([join(ROOT, 'node_modules/.bin/tsc'), ...options, 'use.ts'], { cwd });

  // Compressing would take a minute, so this `tar` only lists the bundle's commands.
  const PATH = `${tool('tar', 'ls "$4/nereid/bin" > "$2"')}:${process.env.PATH}`;
  const bundle = [join(installed, '.bin/nereid'), 'bundle', '--output=commands.txt'];
  expect(await succeed(bundle, { cwd, env: { ...env, PATH } })).toContain('leaving out bin/check-gpu and bin/bench');
  expect(readFileSync(join(cwd, 'commands.txt'), 'utf8')).toBe('nereid\nnode\n');

  rmSync(join(installed, PLATFORM_PACKAGE), { recursive: true });
  expect(await launch([join(installed, '.bin/nereid'), 'inspect', 'use.ts'], { cwd, env }).ended).toMatchObject({
    code: 1,
    output: expect.stringContaining(`it comes in ${PLATFORM_PACKAGE}`),
  });
});
