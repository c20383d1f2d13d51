/** Explains why TensorRT refused a plan, by adding both sides' versions and GPUs to its error, and a fix. */

import { messageOf, reasonOf } from '../../base/errors.js';
import type { GpuInfo, TensorRtPlanHeader } from '../../native/addon.js';
import { describeGpu } from '../context.js';
import { isOutOfMemory } from '../discovery/runtime.js';
import { describeBuilder, type ModelFileProblem } from '../formats.js';
import type { TensorRtInstallation } from './headers.js';

const REBUILD = 'put the ONNX file beside it as model.onnx, and Nereid builds and caches an engine that fits';

/** Whether an error is TensorRT's refusal of a plan, so that a rebuilt plan might load. */
export function isRefusal(error: unknown): boolean {
  return reasonOf(error) === 'tensorrt-error' && !isOutOfMemory(messageOf(error));
}

export function explainRefusal(
  words: string,
  plan: TensorRtPlanHeader | undefined,
  runtime: TensorRtInstallation,
  gpus: readonly GpuInfo[],
): ModelFileProblem {
  const message = [
    `${runtime.name} refused a plan from ${plan ? describeBuilder(plan) : 'TensorRT'}`,
    `  runtime: ${runtime.library}`,
    ...gpus.map((gpu) => `  on: ${describeGpu(gpu)}`),
    ...words.split('\n').map((line) => `  it said: ${line}`),
  ].join('\n');
  return { message, fix: chooseFix(words, plan, runtime, gpus) };
}

function chooseFix(
  words: string,
  plan: TensorRtPlanHeader | undefined,
  runtime: TensorRtInstallation,
  gpus: readonly GpuInfo[],
): string {
  if (/plugin/i.test(words)) return 'name the library of its plugins, with --backend-config=tensorrt,plugins=PATH';
  if (/host code|HostCodeAllowed|with lean runtime/i.test(words)) {
    return 'this version-compatible plan carries code to run; if you trust it, pass --backend-config=tensorrt,version-compatible=true';
  }
  if (/driver version is insufficient/i.test(words))
    return 'upgrade the NVIDIA driver, or use a TensorRT for an older CUDA';
  if (/Platform specific tag/i.test(words)) return `it was built on another operating system or CPU; ${REBUILD}`;

  const isRtx = plan?.generation === 'rtx';
  const version = plan?.builderVersion;
  const otherGpu = gpus.find(
    ({ computeCapability }) => computeCapability !== (plan?.computeCapability ?? computeCapability),
  );
  if (otherGpu && !/version|magic/i.test(words.replace(/compute \S+/g, ''))) {
    return `it was built for compute capability ${plan?.computeCapability}, and this GPU has ${otherGpu.computeCapability}; rebuild it on this kind of GPU, or ${REBUILD}`;
  }
  const isUsable = version !== undefined && (isRtx || Number.parseInt(version, 10) >= 10);
  if (isUsable && !otherGpu && (version !== runtime.version || isRtx !== runtime.isRtx)) {
    return `run \`nereid install ${isRtx ? 'tensorrt-rtx' : 'tensorrt'}@${version}\`, or ${REBUILD}`;
  }
  return `rebuild it with this TensorRT on this kind of GPU, or ${REBUILD}`;
}
