import type { Logger } from '../../base/logger.js';
import type { RuntimeInfo } from '../../native/addon.js';
import type { Engine } from '../../native/engine.js';
import type { RuntimeName } from '../../options/runtime-names.js';

/** One copy of a runtime on this machine. */
export interface Installation {
  /** Its main library, with links resolved. */
  library: string;
  hasCuda: boolean;
}

export interface Runtime {
  name: RuntimeName;
  title: string;
  /** What to pass to `nereid install` for a build that can use a GPU, if there is any. */
  gpuPackage?: string;
  /** Looks at a library, its folder, a prefix with `lib`, or a folder of Python packages. */
  find(place: string): Promise<Installation | undefined>;
  load(engine: Engine, installation: Installation, logger: Logger): Promise<RuntimeInfo>;
  /** For one whose `load` may have to compile. */
  version?(engine: Engine, installation: Installation): Promise<string>;
}

export type LoadedRuntime = RuntimeInfo & Pick<Installation, 'library'>;

export const OUT_OF_MEMORY_FIX =
  "see what holds the GPU's memory with `nvidia-smi`, or lower the instance count or max_batch_size";

/** In the words of the driver, torch, TensorRT, ONNX Runtime or TensorFlow. */
export function isOutOfMemory(message: string): boolean {
  return /out of memory|OutOfMemory|Failed to allocate memory|OOM when allocating/i.test(message);
}
