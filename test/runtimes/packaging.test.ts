/** Ways of getting Nereid or a runtime onto a machine, from an empty folder. test/deploy has releases and images. */

import { cpSync, mkdirSync, readdirSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { expectCommandToServe, installAndUse, NO_PYTHON_ENVIRONMENT, withOnly } from '../support/install.js';
import { launch, NEREID, ROOT, succeed } from '../support/process.js';
import { folder, write } from '../support/repository.js';

/** It builds the addon again, perhaps on two cores that other suites share. */
const BUILD_TIMEOUT_MS = 40 * 60_000;

/**
 * Cargo settings that spare the workspace's own crates minutes of optimization. Dependencies keep their settings, so
 * that their builds in CARGO_TARGET_DIR are reused.
 */
function withoutOptimization(): string {
  const crates = readdirSync(join(ROOT, 'crates'));
  return `[profile.release.package]\n${crates.map((name) => `nereid-${name}.opt-level = 0\n`).join('')}`;
}

test(
  'from a git URL, the command and the library serve, and a script ends by itself',
  async () => {
    // The working tree, so that what is tested is what is about to be committed.
    const cwd = folder();
    for (const file of (await succeed(['git', 'ls-files', '--cached', '--others', '--exclude-standard']))
      .trim()
      .split('\n')) {
      mkdirSync(dirname(join(cwd, file)), { recursive: true });
      if (statSync(join(ROOT, file), { throwIfNoEntry: false })) cpSync(join(ROOT, file), join(cwd, file));
    }
    write(cwd, { '.cargo/config.toml': withoutOptimization() });
    await succeed(
      ['sh', '-c', 'git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm test'],
      { cwd },
    );
    await installAndUse(`git+file://${cwd}`, NO_PYTHON_ENVIRONMENT);
  },
  BUILD_TIMEOUT_MS,
);

test('a bundle is under 50 MB, and serves, checks and benchmarks with no Node or Rust', async ({ annotate }) => {
  const cwd = folder();
  const env = await withOnly('dirname', 'readlink');
  await succeed([...NEREID, 'bundle', '--output=bundle.tar.xz'], { cwd, env: { NEREID_CACHE_DIR: folder() } });
  const { size } = statSync(join(cwd, 'bundle.tar.xz'));
  await annotate(`${size} bytes, with ONNX Runtime`);
  expect(size).toBeLessThan(50e6);
  await succeed(['tar', '-xf', 'bundle.tar.xz'], { cwd });

  const command = (name: string) => join(cwd, 'nereid/bin', name);
  await expectCommandToServe([command('nereid')], { cwd, env });
  expect(await launch([command('check-gpu')], { cwd, env }).ended).toMatchObject({
    code: 1,
    output: expect.stringContaining('there is no GPU to check'),
  });
  const bench = [command('bench'), '--seconds=0.02', '--rounds=1', '--only=overhead|padding'];
  expect(await succeed(bench, { cwd, env })).toMatch(/Nereid, gRPC.*Nereid, library.*Skipped padding/s);
  // AWS's SDK is loaded on demand, and needs packages of its own. The profile fails before any store is asked.
  const profile = join(
    folder({ config: '[default]\ncredential_process = echo no keys today >&2; exit 1\n' }),
    'config',
  );
  const aws = {
    ...env,
    AWS_CONFIG_FILE: profile,
    AWS_SHARED_CREDENTIALS_FILE: profile,
    AWS_EC2_METADATA_DISABLED: 'true',
  };
  const bucket = await launch([command('nereid'), 'types', '--model-repository=s3://127.0.0.1:9/b'], { cwd, env: aws })
    .ended;
  expect(bucket.output).toContain('Command failed: echo no keys today');
  const bridge = [
    'crates/backend-torch/bridge/bridge.cc',
    'node_modules/node-addon-api/napi.h',
    'node_modules/node-api-headers/include/node_api.h',
  ];
  for (const file of bridge) expect(statSync(join(cwd, 'nereid', file)).size).toBeGreaterThan(0);
});

test('`nereid install` fetches the version asked for, which then serves, and a failed install leaves it', async () => {
  const env = { ...NO_PYTHON_ENVIRONMENT, NEREID_CACHE_DIR: folder() };
  await succeed([...NEREID, 'install', 'onnxruntime@1.22.0'], { env });
  expect((await launch([...NEREID, 'install', 'onnxruntime@0.0.0'], { env }).ended).code).toBe(1);
  expect(readdirSync(join(env.NEREID_CACHE_DIR, 'v1/runtimes'))).toEqual(['onnxruntime']);
  expect(await expectCommandToServe(NEREID, { env })).toContain(`using ONNX Runtime 1.22.0 at ${env.NEREID_CACHE_DIR}`);
});
