import { messageOf } from '../../base/errors.js';
import type { Logger } from '../../base/logger.js';
import type { RuntimeInfo } from '../../native/addon.js';
import type { Engine } from '../../native/engine.js';
import type { RuntimeName } from '../../options/backend-table.js';
import { pipCudaLibraries } from './cuda-libraries.js';
import { findAt, locate } from './locate.js';
import type { LoadedRuntimeInfo, RuntimeDescriptor, RuntimeInstallation } from './runtime.js';

type RuntimeLoadFailure = { problem: string; fix: string; isAbsent: boolean };
type RuntimeLoadResult = LoadedRuntimeInfo | RuntimeLoadFailure;

/** Loads each runtime when a model first needs it. */
export class RuntimeLoader {
  readonly #engine: Engine;
  readonly #paths: Partial<Record<RuntimeName, string>>;
  readonly #hasGpu: boolean;
  readonly #logger: Logger;
  readonly #loads = new Map<RuntimeDescriptor, Promise<RuntimeLoadResult>>();

  constructor(engine: Engine, paths: Partial<Record<RuntimeName, string>>, hasGpu: boolean, logger: Logger) {
    this.#engine = engine;
    this.#paths = paths;
    this.#hasGpu = hasGpu;
    this.#logger = logger;
  }

  load(runtime: RuntimeDescriptor): Promise<RuntimeLoadResult> {
    const loading =
      this.#loads.get(runtime) ?? this.#choose(runtime, (installation) => this.#open(runtime, installation));
    this.#loads.set(runtime, loading);
    return loading;
  }

  /** Reports on the installation that `load` uses or would use, without compiling a bridge to it. */
  identify(runtime: RuntimeDescriptor): Promise<RuntimeLoadResult> {
    const { version } = runtime;
    if (!version || this.#loads.has(runtime)) return this.load(runtime);
    return this.#choose(runtime, async (found) => ({
      version: await version(this.#engine, found),
      hasCuda: found.hasCuda,
    }));
  }

  /** The installation that `load` would try first, without opening it. */
  async find(runtime: RuntimeDescriptor): Promise<RuntimeInstallation | RuntimeLoadFailure> {
    for await (const installation of this.#candidates(runtime)) return installation;
    return this.#explainMissing(runtime, []);
  }

  async #open(runtime: RuntimeDescriptor, installation: RuntimeInstallation): Promise<RuntimeInfo> {
    const engine = this.#engine;
    if (installation.hasCuda) await engine.runtimes.preload(await pipCudaLibraries(installation.library));
    return runtime.load(engine, installation, this.#logger);
  }

  async #choose(
    runtime: RuntimeDescriptor,
    open: (installation: RuntimeInstallation) => Promise<RuntimeInfo>,
  ): Promise<RuntimeLoadResult> {
    const { title } = runtime;
    const logger = this.#logger;
    const failures: string[] = [];
    for await (const installation of this.#candidates(runtime)) {
      try {
        const info = await open(installation);
        for (const failure of failures) logger.warn(failure);
        logger.info(`using ${title} ${info.version}${info.hasCuda ? ' with CUDA' : ''} at ${installation.library}`);
        return { ...info, library: installation.library };
      } catch (error) {
        failures.push(`${title} at ${installation.library} cannot be used: ${messageOf(error)}`);
      }
    }
    return this.#explainMissing(runtime, failures);
  }

  #explainMissing({ name, title }: RuntimeDescriptor, failures: string[]): RuntimeLoadFailure {
    const path = this.#paths[name];
    const problem = failures.join('\n') || `${title} was not found${path ? ` at ${path}` : ''}`;
    const fix = path
      ? `correct --runtime-path, or drop it and run \`nereid install ${name}\``
      : `run \`nereid install ${name}\`, activate a Python environment that has it, or pass --runtime-path ${name}=PATH`;
    return { problem, fix, isAbsent: failures.length === 0 };
  }

  async *#candidates(runtime: RuntimeDescriptor): AsyncGenerator<RuntimeInstallation> {
    const path = this.#paths[runtime.name];
    if (path === undefined) return yield* locate(runtime, this.#hasGpu);
    const installation = await findAt(runtime, path);
    if (installation) yield installation;
  }
}
