import { LoadError, NereidError } from '../errors.js';
import type { ApiSettings } from '../http/api.js';
import { loadRepositories } from '../models/startup.js';
import { Engine } from '../native/engine.js';
import { DEFAULT_DEVICE_POOL_BYTES, resolveOptions, type ServerOptions, type Settings } from '../options.js';
import { checkOptions, integer } from '../rules.js';
import type { AttachedServer, ModelStatus, Server } from '../types.js';
import { Frontend } from './frontend.js';
import { statusTable } from './table.js';

/** Loads the models, and resolves when they are ready. No port is open until `listen`. */
export async function createServer(options: ServerOptions = {}): Promise<Server> {
  const settings = resolveOptions(options);
  const engine = createEngine(settings);
  const frontend = new Frontend(engine, { ownsEngine: true, logger: settings.logger });
  try {
    const models = await loadRepositories(engine, settings);
    settings.logger.info(`\n${statusTable(models)}`);
    const failed = models.filter(({ state }) => state !== 'READY');
    // A runtime that is not installed is a fact about the machine, and costs only the models that need it.
    const hasFault = failed.some(isFaulty) || failed.length === models.length;
    if (failed.length > 0 && (settings.exitOnError ?? hasFault)) {
      const names = failed.map(({ name }) => name);
      throw new LoadError(
        `failed to load all models: '${names.join("', '")}' did not load`,
        failed.flatMap(errorsOf),
        names,
      );
    }
    engine.read((port) => port.setReady(failed.length === 0 || !(settings.strictReadiness ?? hasFault)));
    return Object.assign(frontend, { models, engineId: engine.read((port) => port.engineInfo()).id });
  } catch (error) {
    await frontend.close();
    throw error;
  }
}

/**
 * Uses, from this thread, the models that `createServer` loaded on another. Requests from all threads batch together.
 * Closing the result lets go of them, and leaves them serving.
 */
export function attachServer(engineId: number): AttachedServer {
  checkOptions({ engineId: engineId ?? null }, { engineId: integer(0, 2 ** 32 - 1) }, 'the arguments of attachServer');
  const engine = Engine.attach(engineId);
  if (engine.port.health() !== 'closing') return new Frontend(engine, { ownsEngine: false });
  engine.detach();
  throw new NereidError('UNAVAILABLE', `no server with engineId ${engineId} is open in this process`);
}

/** For the commands that serve nothing. */
export async function withEngine<T>(settings: Settings, use: (engine: Engine) => Promise<T>): Promise<T> {
  const engine = createEngine(settings);
  return use(engine).finally(() => engine.detach());
}

function createEngine(settings: Settings): Engine {
  const api: ApiSettings = { name: settings.id, maxBodySize: settings.httpMaxInputSize };
  const options = {
    description: JSON.stringify(api),
    maxInputSize: settings.httpMaxInputSize,
    pinnedPoolBytes: settings.pinnedMemoryPoolByteSize,
    defaultDevicePoolBytes: DEFAULT_DEVICE_POOL_BYTES,
    devicePools: Object.entries(settings.cudaMemoryPoolByteSize).map(([gpu, bytes]) => ({ gpu: Number(gpu), bytes })),
  };
  return Engine.create(options, settings.logger);
}

function errorsOf({ diagnostics }: ModelStatus): ModelStatus['diagnostics'] {
  return diagnostics.filter(({ severity }) => severity === 'error');
}

function isFaulty(model: ModelStatus): boolean {
  return errorsOf(model).some(({ code }) => code !== 'missing-runtime');
}
