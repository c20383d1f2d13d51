import { join } from 'node:path';
import { invalid, NereidError } from '../../base/errors.js';
import { require } from '../../base/package.js';
import { findAt, locate } from '../discovery/locate.js';
import type { RuntimeInstallation } from '../discovery/runtime.js';
import {
  type InstallOptionsWithEngine,
  type InstallRecipe,
  NO_DEPENDENCIES,
  ONLY_WHEELS,
  type RequestedPackage,
} from '../install-recipe.js';
import { cachedHeaders, explainMissingParserHeader, findHeaders, installHeaders } from './headers.js';
import { buildTensorRtBridge, findParser, identify, tensorrt } from './runtime.js';

export const install: InstallRecipe = {
  packages: [
    // Each bound is the newest release whose headers can be fetched.
    // On PyPI this package is a stub, whose build fetches the wheel from NVIDIA.
    {
      name: 'tensorrt',
      help: 'TensorRT for CUDA 13, or for 12 before 10.13.2.',
      requirement: 'tensorrt-cu13-libs',
      pipFlags: [NO_DEPENDENCIES],
      bound: '<11.5',
    },
    {
      name: 'tensorrt-rtx',
      help: 'TensorRT for RTX, which is smaller, and builds engines without a GPU.',
      requirement: 'tensorrt-rtx-cu13-libs',
      pipFlags: [ONLY_WHEELS, NO_DEPENDENCIES],
      bound: '<1.8',
    },
    // This package is also a stub before 10.15.
    {
      name: 'tensorrt-lean',
      help: "TensorRT's lean runtime, for version-compatible plans only.",
      requirement: 'tensorrt-lean-cu13-libs',
      pipFlags: [NO_DEPENDENCIES],
      bound: '<11.5',
    },
  ],
  extras: [
    {
      name: 'tensorrt-headers',
      help: 'Only the headers, for a TensorRT that is already here.',
      run: completeOwnTensorRt,
    },
  ],
  resolve: asPublished,
  finish: (installation, folder, context) => completeTensorRt(installation, join(folder, 'include'), context),
};

/**
 * The package for a TensorRT version as a plan states it. Those for CUDA 13 begin at 10.13.2, and before 10.8 a
 * package's version leaves out the build number.
 */
function asPublished(release: RequestedPackage): RequestedPackage {
  const parts = release.version?.split('.') ?? [];
  const [major, minor = Number.NaN, patch = Number.NaN] = parts.map(Number);
  const isForCuda12 = major === 10 && (minor < 13 || (minor === 13 && patch < 2));
  if (!isForCuda12) return release;
  const version = minor < 8 && /^\d+$/.test(parts[3] ?? '') ? parts.slice(0, 3).join('.') : release.version;
  // With its dependencies, since a host that has CUDA 13 has no runtime for 12.
  return { ...release, requirement: release.requirement.replace('cu13', 'cu12'), pipFlags: [], version };
}

async function completeOwnTensorRt(context: InstallOptionsWithEngine): Promise<void> {
  const { tensorRtPath: path } = context;
  const installation: RuntimeInstallation | undefined = path
    ? await findAt(tensorrt, path)
    : (await locate(tensorrt, false).next()).value;
  if (!installation)
    throw invalid(
      'there is no TensorRT here to fetch headers for; activate its Python environment, or pass --runtime-path=tensorrt=PATH',
    );
  await completeTensorRt(installation, undefined, context);
}

/** Fetches a TensorRT's headers if it lacks any, by default into the cache, and compiles the bridge. */
async function completeTensorRt(
  { library }: RuntimeInstallation,
  headers: string | undefined,
  { engine, logger }: InstallOptionsWithEngine,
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
