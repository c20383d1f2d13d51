/** Fetches a build of llama.cpp with npm, which knows the user's mirrors and proxies, and checks it by its hash. */

import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { cp, mkdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { cachePlace } from '../../base/cache-folder.js';
import { NereidError } from '../../base/errors.js';
import { list } from '../../base/files.js';
import { run } from '../../base/subprocess.js';
import { cudaVersion } from '../../native/process.js';
import { withScratch } from '../../repository/scratch.js';
import { RuntimeLoader } from '../discovery/loader.js';
import { pythonCommand } from '../discovery/python-packages.js';
import { type InstallOptionsWithEngine, type InstallRecipe, ONLY_WHEELS } from '../install-recipe.js';
import { installPackages } from '../pip.js';
import {
  BUILD_PACKAGES,
  CUDA_MAJOR,
  installedParts,
  installFolder,
  PACKAGE_VERSION,
  SOURCE_PACKAGE,
} from './release.js';
import { llamaCpp } from './runtime.js';

const PURPOSE = { purpose: 'installing llama.cpp needs npm, tar and git' };
const SOURCE_BUNDLE = 'package/llama/gitRelease.bundle';
/** The headers, and the converter with what it reads. */
const KEPT_SOURCE = [
  'LICENSE',
  'include',
  'ggml/include',
  'convert_hf_to_gguf.py',
  'conversion',
  'gguf-py',
  'models/templates',
];

export const install: InstallRecipe = {
  packages: [],
  extras: [
    { name: 'llama', help: 'llama.cpp, for GGUF language models; with CUDA if there is a GPU.', run: installLlama },
    { name: 'llama-cpu', help: 'llama.cpp without CUDA.', run: (context) => installBuild(false, context) },
    { name: 'llama-cuda', help: `llama.cpp with CUDA ${CUDA_MAJOR}.`, run: (context) => installBuild(true, context) },
  ],
};

/** Installs the build that suits this machine. */
export async function installLlama(context: InstallOptionsWithEngine): Promise<void> {
  const hasGpu = (await context.engine.monitoring.listGpus().catch(() => [])).length > 0;
  const hasBuild = process.arch === 'x64' && Number.parseInt(cudaVersion() ?? '', 10) >= CUDA_MAJOR;
  if (hasGpu && !hasBuild) {
    const problem = `llama.cpp's CUDA build needs x64 and a driver for CUDA ${CUDA_MAJOR}, so the CPU build is installed`;
    context.logger.warn(`${problem}; to use this GPU, build llama.cpp and pass --runtime-path llama=PATH`);
  }
  await installBuild(hasGpu && hasBuild, context);
}

async function installBuild(hasCuda: boolean, { engine, logger, indexUrl }: InstallOptionsWithEngine): Promise<void> {
  const platform = `${process.platform}-${process.arch}${hasCuda ? '-cuda' : ''}`;
  const build = BUILD_PACKAGES[platform];
  if (!build)
    throw new NereidError(
      'UNSUPPORTED',
      `there is no build of llama.cpp for ${platform}; build it, and pass --runtime-path llama=PATH`,
    );
  const target = installFolder();
  await withScratch(cachePlace(dirname(target)), async (scratch) => {
    const fresh = join(scratch.path, 'new');
    const { libraries, source } = installedParts(fresh);
    logger.info(`fetching ${build.name} and llama.cpp's source`);
    await fetchLibraries(build, join(scratch.path, 'build'), libraries);
    await fetchSource(join(scratch.path, 'source'), source);
    if (hasCuda) {
      const wheels = ['nvidia-cuda-runtime', 'nvidia-cublas'].map((name) => `${name}==${CUDA_MAJOR}.*`);
      const index = indexUrl ? ['--index-url', indexUrl] : [];
      await installPackages(pythonCommand(), ['--target', fresh, ONLY_WHEELS, ...index, ...wheels], scratch.path);
    }
    scratch.replace(target, fresh);
  });
  const loaded = await new RuntimeLoader(engine, { llama: target }, hasCuda, logger).load(llamaCpp);
  if ('problem' in loaded) throw new NereidError('UNAVAILABLE', loaded.problem);
  logger.info(`installed ${llamaCpp.title} in ${target}`);
}

async function fetchLibraries(build: typeof SOURCE_PACKAGE, work: string, target: string): Promise<void> {
  const archive = await fetchPackage(build, work);
  await mkdir(target, { recursive: true });
  // They lie in package/bins/BUILD.
  const unused = ['--exclude=*.node', '--exclude=libllama-common*'];
  await run('tar', ['-xzf', archive, '-C', target, '--strip-components=3', ...unused, 'package/bins'], PURPOSE);
}

async function fetchSource(work: string, target: string): Promise<void> {
  const clone = join(work, 'clone');
  await run('tar', ['-xzf', await fetchPackage(SOURCE_PACKAGE, work), '-C', work, SOURCE_BUNDLE], PURPOSE);
  const settings = ['advice.detachedHead=false', 'init.defaultBranch=main'].flatMap((setting) => ['-c', setting]);
  await run('git', [...settings, 'clone', '--quiet', join(work, SOURCE_BUNDLE), clone], PURPOSE);
  for (const path of KEPT_SOURCE) await cp(join(clone, path), join(target, path), { recursive: true });
}

/** Downloads a package's archive into the new folder `work`, and returns its path. */
async function fetchPackage({ name, sha512 }: typeof SOURCE_PACKAGE, work: string): Promise<string> {
  await mkdir(work);
  const flags = ['--ignore-scripts', '--loglevel=error', `--pack-destination=${work}`];
  await run('npm', ['pack', ...flags, `${name}@${PACKAGE_VERSION}`], PURPOSE);
  const archive = join(work, (await list(work))[0] ?? '');
  const hash = createHash('sha512');
  await pipeline(createReadStream(archive), hash);
  if (hash.digest('base64') === sha512) return archive;
  const problem = `${name}@${PACKAGE_VERSION} does not have the hash that Nereid expects, so nothing was installed`;
  throw new NereidError('UNAVAILABLE', `${problem}; check npm's registry and any proxy`);
}
