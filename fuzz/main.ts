/** `npm run fuzz -- [--seconds=N] [TARGET...]`: runs the targets at once, each until its time is up or it has a finding. */

import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { copyFileSync, mkdirSync, openSync, readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { PACKAGE_ROOT } from '../ts/base/package.js';
import { TARGETS as NODE_TARGETS } from './explore.js';

const RUST_TARGETS = ['bodies', 'messages', 'files'];

/** What `cargo fuzz --sanitizer none` passes, all of which stable Rust takes. */
const COVERAGE_FLAGS = [
  '-Cpasses=sancov-module',
  ...['level=4', 'inline-8bit-counters', 'pc-table', 'trace-compares'].map(
    (option) => `-Cllvm-args=-sanitizer-coverage-${option}`,
  ),
];

process.chdir(PACKAGE_ROOT);
const BUILD_FOLDER = resolve(process.env.CARGO_TARGET_DIR ?? 'target');

/** Builds the Rust fuzzer, and returns the path of its program. */
function buildRust(): string {
  // So that it is built on the versions that the server is.
  copyFileSync('Cargo.lock', 'fuzz/Cargo.lock');
  // With a target named, the flags do not reach build scripts.
  const host = execFileSync('rustc', ['--print=host-tuple'], { encoding: 'utf8' }).trim();
  const env = { ...process.env, RUSTFLAGS: COVERAGE_FLAGS.join(' '), CARGO_TARGET_DIR: BUILD_FOLDER };
  const build = ['build', '--release', '--manifest-path=fuzz/Cargo.toml', `--target=${host}`];
  execFileSync('cargo', build, { env, stdio: 'inherit' });
  return join(BUILD_FOLDER, host, 'release/nereid-libfuzzer');
}

async function run(name: string, seconds: string, libFuzzer: string): Promise<void> {
  const folder = join(BUILD_FOLDER, 'fuzz', name);
  const corpus = join(folder, 'corpus');
  const log = join(folder, 'log');
  mkdirSync(corpus, { recursive: true });
  const [command = '', ...args] = RUST_TARGETS.includes(name)
    ? [libFuzzer, corpus, `-max_total_time=${seconds}`, '-timeout=60', `-artifact_prefix=${folder}/`]
    : [process.execPath, '--import=tsx', 'fuzz/node-target.ts', name, seconds, folder];
  const env = { ...process.env, FUZZ_TARGET: name, FUZZ_CORPUS: corpus };
  const [status] = await once(spawn(command, args, { env, stdio: ['ignore', 'ignore', openSync(log, 'w')] }), 'exit');
  const summary = /^Done .*/m.exec(readFileSync(log, 'utf8'))?.[0];
  console.log(`${name}: ${status === 0 ? summary : `failed; its log and input are in ${folder}`}`);
  if (status !== 0) process.exitCode = 1;
}

const ALL = [...RUST_TARGETS, ...NODE_TARGETS];
const { values, positionals } = parseArgs({
  options: { seconds: { type: 'string', default: '60' } },
  allowPositionals: true,
});
const names = positionals.length > 0 ? positionals : ALL;
if (!/^[1-9]\d*$/.test(values.seconds) || !names.every((name) => ALL.includes(name))) {
  console.error(`Usage: npm run fuzz -- [--seconds=N] [${ALL.join('|')}]...`);
  process.exit(2);
}
const libFuzzer = names.some((name) => RUST_TARGETS.includes(name)) ? buildRust() : '';
await Promise.all(names.map((name) => run(name, values.seconds, libFuzzer)));
