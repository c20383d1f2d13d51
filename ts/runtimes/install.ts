/** Fetches a runtime's own Python package into the cache. pip does the fetching, with the user's mirrors and proxies. */

import { mkdir, mkdtemp, rename, rm } from 'node:fs/promises';
import { dirname } from 'node:path';
import { invalid, NereidError } from '../errors.js';
import { kindOf } from '../files.js';
import type { Logger } from '../logger.js';
import { require } from '../package.js';
import { run } from '../subprocess.js';
import { suggest } from '../suggest.js';
import { cachePath } from './cache.js';
import { onnxruntime } from './onnxruntime.js';
import { pythonCommand } from './python.js';
import { buildTorchBridge, pytorch } from './pytorch.js';
import type { Runtime } from './runtime.js';

interface Package {
  runtime: Runtime;
  requirement: string;
  /** Whether native libraries come through its dependencies. The Python ones are of no use here. */
  needsDependencies: boolean;
  /** Applies unless a version is asked for. */
  bound?: string;
}

const PACKAGES = new Map<string, Package>([
  ['onnxruntime', { runtime: onnxruntime, requirement: 'onnxruntime', needsDependencies: false }],
  ['onnxruntime-gpu', { runtime: onnxruntime, requirement: 'onnxruntime-gpu[cuda,cudnn]', needsDependencies: true }],
  // PyTorch is removing TorchScript. 2.16 no longer writes it, and is the last release known to run it.
  ['pytorch', { runtime: pytorch, requirement: 'torch', needsDependencies: true, bound: '<2.17' }],
]);

const OTHER_NAMES = new Map(
  Object.entries({ onnx: 'onnxruntime', torch: 'pytorch', libtorch: 'pytorch', pytorch_libtorch: 'pytorch' }),
);

/** `wanted` is `NAME` or `NAME@VERSION`. An earlier install of the runtime stays until this one is whole. */
export async function installRuntime(wanted: string, indexUrl: string | undefined, logger: Logger): Promise<void> {
  const [, name = '', version] = /^(.*?)(?:(?:@|==)(.+))?$/.exec(wanted.toLowerCase()) ?? [];
  const chosen = PACKAGES.get(OTHER_NAMES.get(name) ?? name);
  if (!chosen) throw invalid(`there is no runtime '${name}' to install; ${suggest(name, [...PACKAGES.keys()])}`);

  const { runtime, requirement, needsDependencies, bound = '' } = chosen;
  const target = cachePath('runtimes', runtime.name);
  await mkdir(dirname(target), { recursive: true });
  const scratch = await mkdtemp(`${target}.partial-`);
  try {
    const pip = [
      '-m',
      'pip',
      'install',
      '--target',
      `${scratch}/new`,
      '--only-binary=:all:',
      '--no-compile',
      '--progress-bar=on',
    ];
    if (!needsDependencies) pip.push('--no-deps');
    if (indexUrl) pip.push('--index-url', indexUrl);
    const pinned = requirement + (version ? `==${version}` : bound);
    // TMPDIR, because /tmp is often too small for the gigabytes that pip unpacks.
    const env = { TMPDIR: scratch, PIP_ROOT_USER_ACTION: 'ignore' };
    await run(pythonCommand(), [...pip, pinned], { env, purpose: 'installing a runtime needs Python 3 with pip' });
    if (!(await runtime.find(`${scratch}/new`))) {
      throw new NereidError(
        'UNAVAILABLE',
        `the package ${pinned} has no ${runtime.title} library; try a later version`,
      );
    }
    if ((await kindOf(target)) !== 'missing') await rename(target, `${scratch}/old`);
    await rename(`${scratch}/new`, target);
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }

  logger.info(`installed ${runtime.title} in ${target}`);
  const torch = runtime === pytorch && (await pytorch.find(target));
  if (!torch) return;
  const probe: { version: string; hasCuda: boolean; gpuCount: number } = require(await buildTorchBridge(torch, logger));
  logger.info(
    `PyTorch ${probe.version} is ready, ${probe.hasCuda ? `and sees ${probe.gpuCount} GPUs` : 'for the CPU only'}`,
  );
}
