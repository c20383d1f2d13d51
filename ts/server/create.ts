import type { EventEmitter } from 'node:events';
import { createContext, logPools, type ServerContext } from '../backends/context.js';
import { describe } from '../backends/javascript/describe.js';
import { NereidError } from '../base/errors.js';
import type { Logger } from '../base/logger.js';
import { BOOLEAN, checkOptions, integer } from '../base/rules.js';
import type { ModelManager } from '../models/control/manager.js';
import { listModels, loadAtStart } from '../models/control/startup.js';
import { Engine } from '../native/engine.js';
import { reportCrashes } from '../native/process.js';
import { LISTEN_OPTIONS } from '../options/listen.js';
import {
  DEFAULT_DEVICE_POOL_BYTES,
  type ResolvedServerOptions,
  resolveOptions,
  SERVER_OPTIONS,
  type ServerOptions,
} from '../options/options.js';
import { optionsByFlag } from '../options/table-flags.js';
import type { ModelDefinition } from '../protocol/model-definition.js';
import type { ModelStatus } from '../protocol/model-status.js';
import { checkLoad } from '../protocol/request.js';
import { checkShares } from '../protocol/traffic.js';
import type {
  AnyModels,
  IndexEntry,
  LoadOptions,
  ModelsTypes,
  TrafficShares,
  UnloadOptions,
} from '../protocol/types.js';
import { RepositorySet } from '../repository/storage/repositories.js';
import { packSettings } from '../service/shared-settings.js';
import { FrontEndServer } from './frontend.js';
import { OwnerThreadServices } from './owner.js';
import type { AttachedServer, Server } from './types.js';

/**
 * Loads the models, and resolves when they are ready. No port is open until `listen`.
 * `Models` is what `nereid types` writes.
 */
export async function createServer<Models extends ModelsTypes = AnyModels>(
  options: ServerOptions = {},
): Promise<Server<Models>> {
  return (await startServer(options)) as unknown as Server<Models>;
}

/** Hooks with which `nereid serve` steps into the server's start. */
export interface StartHooks {
  /** Called before any model loads, while the server is live but not yet ready. */
  beforeLoading?: ((server: Server) => Promise<unknown>) | undefined;
  /** Called with the model manager before the first load. */
  onManager?: (manager: ModelManager, context: ServerContext) => void;
}

export async function startServer(
  options: ServerOptions,
  { beforeLoading, onManager }: StartHooks = {},
): Promise<Server> {
  const settings = resolveOptions(options);
  const engine = createEngine(settings);
  reportCrashes();
  let server: ModelOwningServer | undefined;
  try {
    const [folders, context] = await Promise.all([listModels(settings), createContext(engine, settings)]);
    logPools(context);
    const owner = new OwnerThreadServices(context);
    server = new ModelOwningServer(engine, owner, settings.logger);
    onManager?.(owner.manager, context);
    await beforeLoading?.(server as unknown as Server);
    await loadAtStart(owner.manager, folders, settings);
    owner.watch();
    return server as unknown as Server;
  } catch (error) {
    RepositorySet.of(settings).interrupt();
    await (server ? server.close() : engine.detach());
    throw error;
  }
}

/**
 * Uses, from this thread, the models that `createServer` loaded on another. Requests from all threads batch together.
 * Closing the result lets go of them, and leaves them serving.
 */
export function attachServer<Models extends ModelsTypes = AnyModels>(engineId: number): AttachedServer<Models> {
  checkOptions({ engineId: engineId ?? null }, { engineId: integer(0, 2 ** 32 - 1) }, 'the arguments of attachServer');
  const engine = Engine.attach(engineId);
  if (engine.lifecycle.health() !== 'closing') return new FrontEndServer(engine) as unknown as AttachedServer<Models>;
  engine.detach();
  throw new NereidError('UNAVAILABLE', `no server with engineId ${engineId} is open in this process`);
}

/** Runs `use` with a temporary engine, for commands that serve nothing. */
export async function withEngine<T>(settings: ResolvedServerOptions, use: (engine: Engine) => Promise<T>): Promise<T> {
  const engine = createEngine(settings);
  return use(engine).finally(() => engine.detach());
}

function createEngine(settings: ResolvedServerOptions): Engine {
  const options = {
    description: packSettings(settings),
    limits: settings,
    pinnedPoolBytes: settings.pinnedMemoryPoolByteSize,
    defaultDevicePoolBytes: DEFAULT_DEVICE_POOL_BYTES,
    devicePools: Object.entries(settings.cudaMemoryPoolByteSize).map(([gpu, bytes]) => ({ gpu: Number(gpu), bytes })),
    cacheBytes: settings.responseCacheByteSize,
    resourceSupplies: [...settings.rateLimitResources],
    loadsOnDemand: settings.modelControlMode === 'lazy',
    keepsRecentRequests: settings.allowConsole,
    httpHeaderPattern: settings.httpHeaderForwardPattern,
    grpcHeaderPattern: settings.grpcHeaderForwardPattern,
    optionsByFlag: optionsByFlag(SERVER_OPTIONS, LISTEN_OPTIONS),
  };
  const engine = Engine.create(options, settings.logger);
  engine.monitoring.switchRequestLog(settings.logRequests);
  return engine;
}

/** The server that `createServer` returns, which also loads and unloads models. */
class ModelOwningServer extends FrontEndServer implements Omit<Server, 'register'> {
  readonly engineId: number;
  readonly on = this.#subscriber('on');
  readonly once = this.#subscriber('once');
  readonly off = this.#subscriber('off');
  readonly #manager: ModelManager;

  constructor(engine: Engine, owner: OwnerThreadServices, logger: Logger) {
    super(engine, owner, logger);
    this.engineId = engine.lifecycle.engineInfo().id;
    this.#manager = owner.manager;
  }

  get models(): ModelStatus[] {
    return this.#manager.registry.all().map(({ status }) => status);
  }

  async load(model: string, options: LoadOptions = {}): Promise<ModelStatus> {
    return this.#manager.load(String(model), checkLoad(options));
  }

  async register(model: string, definition: ModelDefinition): Promise<ModelStatus> {
    describe(definition);
    return this.#manager.register(String(model), definition);
  }

  async unload(model: string, options: UnloadOptions = {}): Promise<void> {
    checkOptions(options, { dependents: BOOLEAN }, 'the options of unload');
    return this.#manager.unload(String(model), 'unloaded', options);
  }

  async setTraffic(model: string, shares: TrafficShares): Promise<void> {
    return this.#manager.setTraffic(String(model), checkShares(shares));
  }

  async index(options: { ready?: boolean } = {}): Promise<IndexEntry[]> {
    checkOptions(options, { ready: BOOLEAN }, 'the options of index');
    return this.#manager.index(options.ready ?? false);
  }

  #subscriber(method: 'on' | 'once' | 'off') {
    return (event: string, listener: (...values: never) => void): this => {
      (this.#manager.registry.events as EventEmitter)[method](event, listener as () => void);
      return this;
    };
  }
}
