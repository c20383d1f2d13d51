/**
 * Installs and builds whatever is out of date. It is plain JavaScript because it runs before anything is installed.
 * With `--install-only` it stops after installing, for the linters that need no build.
 * All output goes to stderr, since `npm pack` and `npm start --silent` have their own use for stdout.
 */

import { spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import {
  appendFileSync,
  copyFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { createRequire } from 'node:module';
import { delimiter, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));

/**
 * @param {string} command
 * @param {string[]} args
 */
function run(command, ...args) {
  const env = { ...process.env, PATH: `${resolve('node_modules/.bin')}${delimiter}${process.env.PATH}` };
  const { status, error } = spawnSync(command, args, { stdio: ['ignore', 2, 2], env });
  if (status === 0) return;
  console.error(`error: \`${command} ${args.join(' ')}\` failed${error ? `: ${error.message}` : ''}`);
  process.exit(1);
}

/**
 * @param {string} path
 * @returns {string[]}
 */
function filesUnder(path) {
  if (!statSync(path).isDirectory()) return [path];
  const sources = readdirSync(path).filter((name) => !/^(tests|__pycache__)$|\.generated\./.test(name));
  return sources.sort().flatMap((name) => filesUnder(join(path, name)));
}

/**
 * Runs `make` unless `stamp` holds the hash of `sources`. Contents decide, because a checkout resets files' times.
 * @param {string} stamp
 * @param {string[]} sources
 * @param {() => void} make
 */
function step(stamp, sources, make) {
  const hash = createHash('sha256').update(`${process.platform}-${process.arch}`);
  for (const file of sources.flatMap(filesUnder)) hash.update(file).update(readFileSync(file));
  const digest = hash.digest('hex');
  if (existsSync(stamp) && readFileSync(stamp, 'utf8') === digest) return;
  make();
  writeFileSync(stamp, digest);
}

step('node_modules/nereid.stamp', ['package-lock.json'], () => {
  const justInstalled = process.env.npm_lifecycle_event === 'prepare' && existsSync('node_modules/.bin/napi');
  // No dependency needs its install script, and onnxruntime-node's would download CUDA libraries.
  if (!justInstalled) run('npm', 'ci', '--ignore-scripts', '--include=dev', '--no-dry-run', '--no-audit', '--no-fund');
});

if (process.argv.includes('--install-only')) process.exit();

step('native/build.stamp', ['Cargo.toml', 'Cargo.lock', 'crates', 'proto', 'package-lock.json'], () => {
  if (spawnSync('cargo', ['--version']).error) {
    console.error(
      'error: building Nereid needs Rust, and `cargo` was not found\nhelp: install it from https://rustup.rs',
    );
    process.exit(1);
  }
  console.error('Building the Rust core. The first time takes a few minutes.');
  rmSync('native', { recursive: true, force: true });
  mkdirSync('native');
  run('napi', 'build', '--release', '-p', 'nereid-node', '-o', 'native', '--dts', 'binding.d.ts');
  // The backends' options cross as JSON, which napi-rs does not see, so the addon declares their types itself.
  const addonFile = resolve('native/nereid.node');
  appendFileSync('native/binding.d.ts', createRequire(addonFile)(addonFile).optionTypes());
  const library = process.platform === 'darwin' ? 'libonnxruntime.1.dylib' : 'libonnxruntime.so.1';
  const prebuilt = join('node_modules/onnxruntime-node/bin/napi-v6', process.platform, process.arch, library);
  if (existsSync(prebuilt)) copyFileSync(prebuilt, join('native', library));
});

step(
  'dist/build.stamp',
  ['ts', 'console', 'benches', 'test/gpu', 'proto', 'scripts', 'tsconfig.json', 'native/build.stamp'],
  () => {
    rmSync('dist', { recursive: true, force: true });
    run('tsx', 'scripts/generate-schema.ts');
    run('tsc');
    run('tsx', 'scripts/bundle-entries.ts');
    run('tsx', 'scripts/build-console.ts');
  },
);
