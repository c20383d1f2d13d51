/**
 * Decides which devices a model's instances run on. This loads its runtime, unless the model runs in worker processes.
 */

import type { ServerContext } from '../../backends/context.js';
import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { completeInstanceGroups, type InstancePlacement, listInstances } from '../../config/instances.js';
import { at } from '../../config/schema.js';
import { coreCount } from '../../native/process.js';
import { sharesThreads } from '../plan/threads.js';
import type { ValidatedModelSetup } from './check.js';

export async function placeInstances(
  checked: ValidatedModelSetup,
  context: ServerContext,
  report: DiagnosticCollector,
): Promise<ValidatedModelSetup | undefined> {
  const { config } = checked;
  const prefersGpu = await loadRuntime(checked, context, report);
  if (prefersGpu === undefined) return undefined;
  const ordinals = context.gpus.map(({ ordinal }) => ordinal);
  return { ...checked, config: { ...config, instance_group: completeInstanceGroups(config, ordinals, prefersGpu) } };
}

/** The instances to open: those of the config, and where they cost nothing, enough more for one on each core. */
export function instancesToOpen(setup: ValidatedModelSetup): InstancePlacement[] {
  const instances = listInstances(setup.config.instance_group);
  const [first] = instances;
  if (!first || !setup.mayAddInstances || !sharesThreads(setup)) return instances;
  return Array.from({ length: Math.max(instances.length, coreCount()) }, () => first);
}

/** Returns whether instances with no `kind` should get a GPU, or undefined if the runtime cannot serve the model. */
async function loadRuntime(
  { config, backend: { runtime, needsGpu, prefersGpu = false }, isIsolated }: ValidatedModelSetup,
  { runtimes, gpus }: ServerContext,
  report: DiagnosticCollector,
): Promise<boolean | undefined> {
  if (!runtime) return prefersGpu;
  if (needsGpu && gpus.length === 0) {
    const fix =
      'check that `nvidia-smi` works here and that a container was given `--gpus`, or serve its ONNX with the onnxruntime backend';
    return report.error(
      'missing-runtime',
      undefined,
      `model '${config.name}' needs a GPU for ${runtime.title}, and there is none`,
      fix,
    );
  }
  const loaded = await (isIsolated ? runtimes.find(runtime) : runtimes.load(runtime));
  if ('problem' in loaded) return report.error('missing-runtime', undefined, loaded.problem, loaded.fix);
  const [onCpu] = config.instance_group.every(({ kind }) => kind === 'KIND_CPU') ? config.instance_group : [];
  if (onCpu && loaded.hasCuda && gpus.length > 0) {
    const problem = `model '${config.name}' runs on the CPU, though there is a GPU`;
    report.notice('gpu-unused', at(onCpu, 'kind'), problem, 'write `kind: KIND_GPU`');
  }
  if (loaded.hasCuda || gpus.length === 0 || !runtime.gpuPackage) return loaded.hasCuda;

  const cause = `${runtime.title} ${'version' in loaded ? `${loaded.version} ` : ''}here has no CUDA`;
  const fix = `run \`nereid install ${runtime.gpuPackage}\``;
  const groups = config.instance_group;
  const onGpu = groups.find(({ kind }) => kind === 'KIND_GPU');
  if (onGpu)
    return report.error(
      'missing-runtime',
      at(onGpu, 'kind'),
      `model '${config.name}' asks for a GPU, but ${cause}`,
      fix,
    );
  if (groups.length === 0 || groups.some(({ kind }) => kind === 'KIND_AUTO')) {
    report.warning('gpu-unused', undefined, `model '${config.name}' runs on the CPU, since ${cause}`, fix);
  }
  return false;
}
