/** What loads share: the engine, the GPUs that may be used, and the runtimes. */

import { messageOf } from '../base/errors.js';
import type { GpuInfo } from '../native/addon.js';
import type { Engine } from '../native/engine.js';
import { DEFAULT_DEVICE_POOL_BYTES, type ResolvedServerOptions } from '../options/options.js';
import { RuntimeLoader } from './discovery/loader.js';

/** What all of a server's model loads share. */
export interface ServerContext {
  engine: Engine;
  settings: ResolvedServerOptions;
  gpus: readonly GpuInfo[];
  runtimes: RuntimeLoader;
  /** The models that have crashed or hung in this process, and run in workers from then on. */
  quarantined: Set<string>;
}

export async function createContext(engine: Engine, settings: ResolvedServerOptions): Promise<ServerContext> {
  const gpus = await findGpus(engine, settings);
  return {
    engine,
    settings,
    gpus,
    quarantined: new Set(),
    runtimes: new RuntimeLoader(engine, settings.runtimePaths, gpus.length > 0, settings.logger),
  };
}

export function describeGpu({ ordinal, name, computeCapability, memoryBytes }: GpuInfo): string {
  return `GPU ${ordinal} (${name}, compute capability ${computeCapability}, ${Math.round(memoryBytes / 2 ** 20)} MiB)`;
}

async function findGpus(engine: Engine, settings: ResolvedServerOptions): Promise<GpuInfo[]> {
  const { logger, minSupportedComputeCapability: minimum } = settings;
  const present = await engine.monitoring.listGpus().catch((error) => {
    // While the engine is closing, the error is only an effect of a start that has already failed.
    if (engine.lifecycle.health() !== 'closing') logger.warn(`no GPU will be used: ${messageOf(error)}`);
    return [];
  });
  return present.filter((gpu) => {
    const isUsable = Number(gpu.computeCapability) >= minimum;
    if (!isUsable)
      logger.warn(`${describeGpu(gpu)} is below --min-supported-compute-capability ${minimum}, and will not be used`);
    return isUsable;
  });
}

export function logPools({ gpus, settings }: ServerContext): void {
  const { logger, cudaMemoryPoolByteSize: sizes } = settings;
  for (const gpu of gpus)
    logger.info(
      `${describeGpu(gpu)} has a CUDA memory pool of ${sizes[gpu.ordinal] ?? DEFAULT_DEVICE_POOL_BYTES} bytes`,
    );
  if (gpus.length > 0) logger.info(`the pinned memory pool has ${settings.pinnedMemoryPoolByteSize} bytes`);
  else logger.info('no GPU is available, so models run on the CPU and no memory is pinned');
}
