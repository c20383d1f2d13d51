/** Fetches a runtime's own Python package into the cache. pip does the fetching, with the user's mirrors and proxies. */

import { statfs } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { cachePath, cachePlace } from '../base/cache-folder.js';
import { invalid, messageOf, NereidError } from '../base/errors.js';
import type { Logger } from '../base/logger.js';
import { require } from '../base/package.js';
import { showSize } from '../base/size.js';
import { run } from '../base/subprocess.js';
import { suggest } from '../base/suggest.js';
import type { Engine } from '../native/engine.js';
import { withScratch } from '../repository/scratch.js';
import { findAt, locate } from './discovery/locate.js';
import { pythonCommand } from './discovery/python-packages.js';
import type { Installation, Runtime } from './discovery/runtime.js';
import { onnxruntime } from './onnx/runtime.js';
import { openvino } from './openvino/runtime.js';
import { tensorflow } from './tensorflow/runtime.js';
import { cachedHeaders, explainMissingParserHeader, findHeaders, installHeaders } from './tensorrt/headers.js';
import { buildTensorRtBridge, findParser, identify, tensorrt } from './tensorrt/runtime.js';
import { buildTorchBridge, pytorch } from './torch/runtime.js';

export interface InstallContext {
  engine: Engine;
  logger: Logger;
  indexUrl?: string | undefined;
  /** The TensorRT to fetch headers for, instead of the first that is found. */
  tensorRtPath?: string | undefined;
}

interface Package {
  runtime: Runtime;
  requirement: string;
  /** For pip. Python dependencies are of no use here, unless native libraries come through them. */
  flags: string[];
  /** Applies unless a version is asked for. */
  bound?: string;
}

interface Release extends Package {
  version: string | undefined;
}

const [WHEELS, ALONE] = ['--only-binary=:all:', '--no-deps'];

/** Elsewhere there is one package, and it has no CUDA. */
const TENSORFLOW_FOR_CPU = process.platform === 'linux' && process.arch === 'x64' ? 'tensorflow-cpu' : 'tensorflow';

/** TensorRT's bounds are the newest releases whose headers can be fetched. */
const PACKAGES = new Map<string, Package>([
  ['onnxruntime', { runtime: onnxruntime, requirement: 'onnxruntime', flags: [WHEELS, ALONE] }],
  ['onnxruntime-gpu', { runtime: onnxruntime, requirement: 'onnxruntime-gpu[cuda,cudnn]', flags: [WHEELS] }],
  // PyTorch is removing TorchScript. 2.16 no longer writes it, and is the last release known to run it.
  ['pytorch', { runtime: pytorch, requirement: 'torch', flags: [WHEELS], bound: '<2.17' }],
  // On PyPI this one is a stub, whose build fetches the wheel from NVIDIA.
  ['tensorrt', { runtime: tensorrt, requirement: 'tensorrt-cu13-libs', flags: [ALONE], bound: '<11.5' }],
  ['tensorrt-rtx', { runtime: tensorrt, requirement: 'tensorrt-rtx-cu13-libs', flags: [WHEELS, ALONE], bound: '<1.8' }],
  // A stub too, before 10.15.
  ['tensorrt-lean', { runtime: tensorrt, requirement: 'tensorrt-lean-cu13-libs', flags: [ALONE], bound: '<11.5' }],
  ['openvino', { runtime: openvino, requirement: 'openvino', flags: [WHEELS, ALONE] }],
  ['tensorflow', { runtime: tensorflow, requirement: TENSORFLOW_FOR_CPU, flags: [WHEELS, ALONE] }],
  ['tensorflow-gpu', { runtime: tensorflow, requirement: 'tensorflow[and-cuda]', flags: [WHEELS] }],
]);

export const INSTALLABLE = [...PACKAGES.keys(), 'tensorrt-headers'];

const OTHER_NAMES = new Map(
  Object.entries({
    onnx: 'onnxruntime',
    torch: 'pytorch',
    libtorch: 'pytorch',
    pytorch_libtorch: 'pytorch',
    'tensorflow-cpu': 'tensorflow',
  }),
);

/** `wanted` is `NAME` or `NAME@VERSION`. */
export async function installRuntime(wanted: string, context: InstallContext): Promise<void> {
  const [, name = '', version] = /^(.*?)(?:(?:@|==)(.+))?$/.exec(wanted.toLowerCase()) ?? [];
  if (name === 'tensorrt-headers') return completeOwnTensorRt(context);
  const chosen = PACKAGES.get(OTHER_NAMES.get(name) ?? name);
  if (!chosen) throw invalid(`there is no runtime '${name}' to install; ${suggest(name, INSTALLABLE)}`);

  const { runtime } = chosen;
  const target = cachePath('runtimes', runtime.name);
  const release = { ...chosen, version };
  await fetchPackage(runtime === tensorrt ? asPublished(release) : release, target, context.indexUrl);
  context.logger.info(`installed ${runtime.title} in ${target}`);
  const installation = await runtime.find(target);
  if (installation && runtime === pytorch) await completeTorch(installation, context);
  if (installation && runtime === tensorrt) await completeTensorRt(installation, join(target, 'include'), context);
}

/**
 * The package for a TensorRT version as a plan states it. Those for CUDA 13 begin at 10.13.2, and before 10.8 a
 * package's version leaves out the build number.
 */
function asPublished(release: Release): Release {
  const parts = release.version?.split('.') ?? [];
  const [major, minor = Number.NaN, patch = Number.NaN] = parts.map(Number);
  const isForCuda12 = major === 10 && (minor < 13 || (minor === 13 && patch < 2));
  if (!isForCuda12) return release;
  const version = minor < 8 && /^\d+$/.test(parts[3] ?? '') ? parts.slice(0, 3).join('.') : release.version;
  // With its dependencies, since a host that has CUDA 13 has no runtime for 12.
  return { ...release, requirement: release.requirement.replace('cu13', 'cu12'), flags: [], version };
}

/** An earlier install stays until this one is whole. */
async function fetchPackage(release: Release, target: string, indexUrl?: string): Promise<void> {
  const { runtime, requirement, flags, bound = '', version } = release;
  await withScratch(cachePlace(dirname(target)), async (scratch) => {
    const fresh = join(scratch.path, 'new');
    const pip = ['-m', 'pip', 'install', '--target', fresh, '--no-compile', '--progress-bar=on', ...flags];
    if (indexUrl) pip.push('--index-url', indexUrl);
    const pinned = requirement + (version ? `==${version}${/^[\d.]+$/.test(version) ? '.*' : ''}` : bound);
    // TMPDIR, because /tmp is often too small for the gigabytes that pip unpacks.
    const env = { TMPDIR: scratch.path, PIP_ROOT_USER_ACTION: 'ignore' };
    const purpose = 'installing a runtime needs Python 3 with pip';
    await run(pythonCommand(), [...pip, pinned], { env, purpose }).catch(async (cause) => {
      throw new NereidError('UNAVAILABLE', `${messageOf(cause)}\n${await describeRoom(dirname(target))}`, { cause });
    });
    if (!(await runtime.find(fresh))) {
      throw new NereidError(
        'UNAVAILABLE',
        `the package ${pinned} has no ${runtime.title} library; try a later version`,
      );
    }
    scratch.replace(target, fresh);
  });
}

/** Only the user sees what pip printed, and pip has removed its files by now, so a full disk cannot be told from here. */
async function describeRoom(folder: string): Promise<string> {
  const { bavail, bsize } = await statfs(folder);
  return `${showSize(bavail * bsize)} is free in ${folder}; if that is too little, make room or set NEREID_CACHE_DIR`;
}

async function completeTorch(installation: Installation, { logger }: InstallContext): Promise<void> {
  const probe: { version: string; hasCuda: boolean; gpuCount: number } = require(
    await buildTorchBridge(installation, logger),
  );
  logger.info(
    `PyTorch ${probe.version} is ready, ${probe.hasCuda ? `and sees ${probe.gpuCount} GPUs` : 'for the CPU only'}`,
  );
}

async function completeOwnTensorRt(context: InstallContext): Promise<void> {
  const { tensorRtPath: path } = context;
  const installation: Installation | undefined = path
    ? await findAt(tensorrt, path)
    : (await locate(tensorrt, false).next()).value;
  if (!installation)
    throw invalid(
      'there is no TensorRT here to fetch headers for; activate its Python environment, or pass --runtime-path=tensorrt=PATH',
    );
  await completeTensorRt(installation, undefined, context);
}

/** Fetches its headers if it lacks any, by default into the cache, and compiles the bridge. */
async function completeTensorRt(
  { library }: Installation,
  headers: string | undefined,
  { engine, logger }: InstallContext,
): Promise<void> {
  const found = await identify(engine, library);
  const look = () => findHeaders(found).catch(() => undefined);
  const hasParserLibrary = (await findParser(found)) !== undefined;
  const before = headers ? undefined : await look();
  const isComplete = before && (before.hasParser || !hasParserLibrary);
  const problem = isComplete ? undefined : await installHeaders(found, headers ?? cachedHeaders(found));
  const after = await look();
  if (problem && !after) throw new NereidError('UNAVAILABLE', problem);
  const probe: { headers: string } = require(await buildTensorRtBridge(found, logger));
  logger.info(`${found.name} is ready, with the headers of ${probe.headers}`);
  if (hasParserLibrary && !after?.hasParser) {
    const missing = explainMissingParserHeader(found);
    logger.warn(`${missing.problem}; ${missing.fix}`);
  }
}
