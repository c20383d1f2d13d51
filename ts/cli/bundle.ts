/** One archive that serves, checks a GPU and benchmarks on a host with no network, Node or Rust. */

import { existsSync } from 'node:fs';
import { cp, readFile, realpath, rename, stat, writeFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { dirname, join, resolve } from 'node:path';
import { cachePath } from '../base/cache-folder.js';
import { invalid } from '../base/errors.js';
import { kindOf, list } from '../base/files.js';
import { MANIFEST, PACKAGE_ROOT } from '../base/package.js';
import { run } from '../base/subprocess.js';
import { NATIVE_FOLDER } from '../native/addon.js';
import { choice, describeFlags, flag, parseArguments, text } from '../options/arguments.js';
import { RUNTIME_NAMES } from '../options/runtime-names.js';
import { withScratch } from '../repository/scratch.js';

interface BundleFlags {
  output: string;
  runtimes?: Set<string>;
}

const FLAGS = [
  flag('output', text('FILE'), 'Default: nereid-VERSION-PLATFORM.tar.xz', (state: BundleFlags, output) =>
    Object.assign(state, { output }),
  ),
  flag(
    'runtime',
    choice(...RUNTIME_NAMES, 'none'),
    'A runtime to include, as `nereid install` fetched it; may be repeated. Default: onnxruntime',
    (state: BundleFlags, name) => Object.assign(state, { runtimes: new Set(state.runtimes).add(name) }),
  ),
];

export const BUNDLE_HELP = `Usage: nereid bundle [FLAGS]

Writes an archive with Node and Nereid, for a host like this one that has no network, Node or Rust.
There, unpack it and run nereid/bin/nereid. A bundle that is made from a clone of Nereid's repository
also has nereid/bin/check-gpu and nereid/bin/bench.

${describeFlags(FLAGS)}`;

/** The GPU checks and the benchmarks. A clone has them, and the npm package does not. */
const DEVELOPER_TOOLS = {
  folders: ['dist/test/gpu', 'dist/benches', 'benches/python'],
  commands: { 'check-gpu': 'dist/test/gpu/main.js', bench: 'dist/benches/main.js' },
};

/** Most of a bundle is machine code. With xz's filter for x86, a quicker search packs it as well as the default. */
const XZ_FILTERS = process.arch === 'x64' ? '--x86 --lzma2=preset=4,depth=4,dict=8MiB' : '';

/** The parts of AWS's packages that Node never loads: their types, and their modules for bundlers. */
const UNUSED = /^\/dist-(types|es)$/;

export async function bundle(args: readonly string[]): Promise<number> {
  const state: BundleFlags = { output: `nereid-${MANIFEST.version}-${process.platform}-${process.arch}.tar.xz` };
  const [stray] = parseArguments(args, FLAGS, state);
  if (stray !== undefined)
    throw invalid(`unexpected argument '${stray}'; for the archive's name write --output=${stray}`);
  const output = resolve(state.output);
  await withScratch({ parent: dirname(output), elsewhere: 'pass another --output' }, async ({ path: scratch }) => {
    const root = join(scratch, 'nereid');
    await copyPackage(root);
    await copyDeveloperTools(root);
    for (const runtime of state.runtimes ?? ['onnxruntime']) await copyRuntime(runtime, join(root, 'native'));
    console.info('compressing; this takes a minute or so');
    const archive = join(scratch, 'bundle.tar.xz');
    await run('tar', ['-cJf', archive, '-C', scratch, 'nereid'], {
      env: { XZ_OPT: `-T0 ${XZ_FILTERS}` },
      purpose: 'a bundle needs tar and xz',
    });
    await rename(archive, output);
  });
  console.info(`wrote ${output} (${((await stat(output)).size / 1e6).toFixed(1)} MB)`);
  return 0;
}

function copy(from: string, to: string): Promise<void> {
  return cp(from, to, { recursive: true, dereference: true });
}

async function copyPackage(root: string): Promise<void> {
  const published = MANIFEST.files.filter((entry) => !entry.startsWith('!') && entry !== 'native');
  for (const entry of ['package.json', 'README.md', 'LICENSE', ...published]) {
    await copy(join(PACKAGE_ROOT, entry), join(root, entry));
  }
  await copy(join(NATIVE_FOLDER, 'nereid.node'), join(root, 'native/nereid.node'));
  await copyDependencies(PACKAGE_ROOT, root, root, new Map());
  await copy(process.execPath, join(root, 'bin/node'));
  await writeLauncher(root, 'nereid', 'dist/ts/cli/main.js');
}

/**
 * Copies what the package in `source` depends on, at any depth, for its copy in `target`. The first release of each name
 * goes to the bundle's `root`, and is noted in `hoisted`. Another goes under the package that needs it.
 */
async function copyDependencies(
  source: string,
  target: string,
  root: string,
  hoisted: Map<string, string>,
): Promise<void> {
  const manifest = join(source, 'package.json');
  const { dependencies = {} } = JSON.parse(await readFile(manifest, 'utf8'));
  const copied: [string, string][] = [];
  for (const name of Object.keys(dependencies)) {
    // Not every package exports its package.json, so its folder is looked up along Node's search path.
    const found = createRequire(manifest)
      .resolve.paths(name)
      ?.map((parent) => join(parent, name))
      .find(existsSync);
    if (!found) throw invalid(`the package ${name} cannot be bundled until it is installed; run \`npm install\``);
    const installed = await realpath(found);
    if (hoisted.get(name) === installed) continue;
    const place = join(hoisted.has(name) ? target : root, 'node_modules', name);
    if (!hoisted.has(name)) hoisted.set(name, installed);
    await cp(installed, place, {
      recursive: true,
      dereference: true,
      filter: (path) => !UNUSED.test(path.slice(installed.length)),
    });
    copied.push([installed, place]);
  }
  for (const [installed, place] of copied) await copyDependencies(installed, place, root, hoisted);
}

async function copyDeveloperTools(root: string): Promise<void> {
  const { folders, commands } = DEVELOPER_TOOLS;
  const kinds = await Promise.all(folders.map((folder) => kindOf(join(PACKAGE_ROOT, folder))));
  if (kinds.some((kind) => kind !== 'folder')) {
    console.info(
      "leaving out bin/check-gpu and bin/bench, which the npm package lacks; for those, make the bundle from a clone of Nereid's repository",
    );
    return;
  }
  for (const folder of folders) await copy(join(PACKAGE_ROOT, folder), join(root, folder));
  for (const [name, script] of Object.entries(commands)) await writeLauncher(root, name, script);
}

/** Writes a command that runs `script` with the bundle's own Node. */
function writeLauncher(root: string, name: string, script: string): Promise<void> {
  const launcher = `#!/bin/sh\nbin=$(dirname "$(readlink -f "$0")")\nexec "$bin/node" "$bin/../${script}" "$@"\n`;
  return writeFile(join(root, 'bin', name), launcher, { mode: 0o755 });
}

async function copyRuntime(name: string, native: string): Promise<void> {
  if (name === 'none') return;
  const installed = cachePath('runtimes', name);
  if ((await kindOf(installed)) === 'folder') return copy(installed, join(native, name));
  const packaged = (await list(NATIVE_FOLDER)).find((file) => file.startsWith(`lib${name}`));
  if (!packaged) throw invalid(`${name} cannot be bundled until it is installed; run \`nereid install ${name}\``);
  await copy(join(NATIVE_FOLDER, packaged), join(native, packaged));
}
