import type { Logger } from '../../base/logger.js';
import type { RuntimeInfo } from '../../native/addon.js';
import type { Engine } from '../../native/engine.js';
import type { RuntimeName } from '../../options/backend-table.js';

/** One copy of a runtime on this machine. */
export interface RuntimeInstallation {
  /** The path of the runtime's main library, with links resolved. */
  library: string;
  hasCuda: boolean;
}

/** A library that runs models, such as ONNX Runtime: how to find it on this machine and load it. */
export interface RuntimeDescriptor {
  name: RuntimeName;
  title: string;
  /** The name to pass to `nereid install` for a build that can use a GPU, if there is one. */
  gpuPackage?: string;
  /** Looks for the runtime at `place`: a library, its folder, a prefix with `lib`, or a folder of Python packages. */
  find(place: string): Promise<RuntimeInstallation | undefined>;
  load(engine: Engine, installation: RuntimeInstallation, logger: Logger): Promise<RuntimeInfo>;
  /** Reads the version without loading. Only a runtime whose `load` may have to compile a bridge needs it. */
  version?(engine: Engine, installation: RuntimeInstallation): Promise<string>;
}

export type LoadedRuntimeInfo = RuntimeInfo & Pick<RuntimeInstallation, 'library'>;

export const OUT_OF_MEMORY_FIX =
  "see what holds the GPU's memory with `nvidia-smi`, or lower the instance count or max_batch_size";

/** Whether an error from the CUDA driver or from a runtime says that memory ran out. */
export function isOutOfMemory(message: string): boolean {
  return /out of memory|OutOfMemory|Failed to allocate memory|OOM when allocating/i.test(message);
}
