import type { Logger } from '../logger.js';
import type { RuntimeInfo } from '../native/addon.js';
import type { Engine } from '../native/engine.js';

export type RuntimeName = 'onnxruntime' | 'pytorch';

/** One copy of a runtime on this machine. */
export interface Installation {
  /** Its main library, with links resolved. */
  library: string;
  hasCuda: boolean;
}

export interface Runtime {
  name: RuntimeName;
  title: string;
  /** What to pass to `nereid install` for a build that can use a GPU. */
  gpuPackage: string;
  /** Looks at a library, its folder, a prefix with `lib`, or a folder of Python packages. */
  find(place: string): Promise<Installation | undefined>;
  load(engine: Engine, installation: Installation, logger: Logger): Promise<RuntimeInfo>;
}
