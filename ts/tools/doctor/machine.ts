/** Reports the NVIDIA driver, the GPUs and the runtimes, and any mismatch between them. */

import { readFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { describeGpu, type ServerContext } from '../../backends/context.js';
import { pipCudaLibraries } from '../../backends/discovery/cuda-libraries.js';
import type { RuntimeDescriptor } from '../../backends/discovery/runtime.js';
import { RUNTIMES } from '../../backends/registry.js';
import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { messageOf } from '../../base/errors.js';
import { kindOf, list } from '../../base/files.js';
import { MANIFEST } from '../../base/package.js';
import type { GpuInfo } from '../../native/addon.js';
import { coreCount, cudaVersion } from '../../native/process.js';

/** One runtime, as `nereid doctor` found it. */
export interface RuntimeStatus {
  name: string;
  title: string;
  /** The path of the runtime's library. This and the members below are null if it is not installed. */
  path: string | null;
  version: string | null;
  has_cuda: boolean | null;
}

/** This machine, as `nereid doctor` reports it. */
export interface MachineReport {
  nereid: string;
  node: string;
  platform: string;
  cores: number;
  /** The NVIDIA driver, if there is one. `cuda` is the newest CUDA version that it supports. */
  driver: { version: string | null; cuda: string } | null;
  gpus: { ordinal: number; name: string; compute_capability: string; memory_bytes: number }[];
  runtimes: RuntimeStatus[];
}

export async function checkMachine(context: ServerContext, report: DiagnosticCollector): Promise<MachineReport> {
  const cuda = cudaVersion();
  const driver = cuda ? { version: await driverVersion(), cuda } : null;
  const gpus = await checkGpus(context, Boolean(driver), report);
  const runtimes: RuntimeStatus[] = [];
  for (const runtime of RUNTIMES) runtimes.push(await checkRuntime(runtime, cuda, context, report));
  await compareCudas(runtimes, gpus, report);
  return {
    nereid: MANIFEST.version,
    node: process.versions.node,
    platform: `${process.platform}-${process.arch}`,
    cores: coreCount(),
    driver,
    gpus: gpus.map(({ ordinal, name, computeCapability, memoryBytes }) => ({
      ordinal,
      name,
      compute_capability: computeCapability,
      memory_bytes: memoryBytes,
    })),
    runtimes,
  };
}

async function driverVersion(): Promise<string | null> {
  const text = await readFile('/proc/driver/nvidia/version', 'utf8').catch(() => '');
  return /\b\d{3,}\.\d+(\.\d+)?\b/.exec(text)?.[0] ?? null;
}

async function checkGpus(
  { engine, gpus: usable, settings }: ServerContext,
  hasDriver: boolean,
  report: DiagnosticCollector,
): Promise<GpuInfo[]> {
  const warn = (problem: string, fix: string) => report.warning('driver', undefined, problem, fix);
  const failed = (error: unknown) =>
    warn(messageOf(error), 'see what `nvidia-smi` says; after a driver upgrade, reboot');
  const gpus = (await engine.monitoring.listGpus().catch(failed)) ?? [];
  for (const gpu of gpus.filter(({ uuid }) => !usable.some((other) => other.uuid === uuid))) {
    const problem = `${describeGpu(gpu)} is below compute capability ${settings.minSupportedComputeCapability}, and is not used`;
    report.warning(
      'gpu-unused',
      undefined,
      problem,
      `pass --min-supported-compute-capability=${gpu.computeCapability}`,
    );
  }
  const hidden = process.env.CUDA_VISIBLE_DEVICES;
  if (hasDriver && gpus.length === 0 && hidden !== undefined)
    report.notice('gpu-unused', undefined, `CUDA_VISIBLE_DEVICES='${hidden}' hides every GPU`, 'unset it');
  if (!hasDriver && (await kindOf('/proc/driver/nvidia').catch(() => 'missing')) === 'folder')
    warn('the kernel has the NVIDIA driver, but libcuda.so.1 is not here', 'start the container with `--gpus all`');
  return gpus;
}

async function checkRuntime(
  runtime: RuntimeDescriptor,
  driverCuda: string | null,
  { runtimes, gpus, settings }: ServerContext,
  report: DiagnosticCollector,
): Promise<RuntimeStatus> {
  const { name, title } = runtime;
  const found = await runtimes.identify(runtime);
  if ('problem' in found) {
    if (!found.isAbsent || settings.runtimePaths[name])
      report.warning('missing-runtime', undefined, found.problem, found.fix);
    return { name, title, path: null, version: null, has_cuda: null };
  }
  const { library, version, hasCuda } = found;
  const warn = (problem: string, fix: string) =>
    report.warning('runtime-mismatch', { file: library }, `${title} ${version} ${problem}`, fix);
  const needed = hasCuda ? await cudaMajor(library) : undefined;
  if (gpus.length > 0 && !hasCuda && runtime.gpuPackage)
    warn('has no CUDA, so it cannot use the GPU', `run \`nereid install ${runtime.gpuPackage}\``);
  if (driverCuda && needed && needed > Number.parseInt(driverCuda, 10)) {
    const fix = `upgrade the NVIDIA driver, or install a build for CUDA ${Number.parseInt(driverCuda, 10)}`;
    warn(`is built for CUDA ${needed}, but the driver runs only up to ${driverCuda}`, fix);
  }
  return { name, title, path: library, version, has_cuda: hasCuda };
}

/**
 * Warns of runtimes built for different CUDA versions. cuDNN's file name is the same in each, so only one copy loads.
 */
async function compareCudas(runtimes: RuntimeStatus[], gpus: GpuInfo[], report: DiagnosticCollector): Promise<void> {
  const builds = new Map<number, string>();
  for (const { name, title, path, has_cuda } of runtimes) {
    const major = path && has_cuda && name !== 'tensorrt' && (await cudaMajor(path));
    if (major) builds.set(major, `${title} is built for CUDA ${major}`);
  }
  if (builds.size < 2 || gpus.length === 0) return;
  const problem = `${[...builds.values()].join(', and ')}, so they would share one's cuDNN`;
  report.warning(
    'runtime-mismatch',
    undefined,
    problem,
    'install builds for one CUDA, or set the parameter nereid.isolation to "process" on the models of all but one',
  );
}

/**
 * The CUDA major version that a runtime needs, judged by its pip package's name or by the only CUDA
 * that is installed beside it.
 */
async function cudaMajor(library: string): Promise<number | undefined> {
  const own = (await list(join(library, '../..'))).map((name) => /^tensorrt\w*_cu(\d+)_libs-/.exec(name));
  const beside = (await pipCudaLibraries(library)).map((file) => /^libcudart\.so\.(\d+)/.exec(basename(file)));
  const [major, another] = new Set([...own, ...beside].flatMap((match) => match?.[1] ?? []));
  return major && !another ? Number(major) : undefined;
}
