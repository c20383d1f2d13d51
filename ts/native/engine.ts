import { type Logger, SILENT } from '../base/logger.js';
import type { EngineHandle, EngineOptions } from './addon.js';
import { EngineCallDispatcher, type OwnerThreadHooks } from './dispatcher.js';
import { inspectionCalls, type ModelFileInspectionCalls } from './inspection.js';
import { type EngineLifecycleCalls, lifecycleCalls } from './lifecycle.js';
import { addon } from './loader.js';
import { type ModelCalls, modelCalls } from './models.js';
import { type MonitoringCalls, monitoringCalls } from './monitoring.js';
import { type RequestCalls, requestCalls } from './requests.js';
import { type BackendRuntimeCalls, runtimeCalls } from './runtimes.js';
import { type SharedMemoryCalls, sharedMemoryCalls } from './shared-memory.js';
import { type TransportCalls, transportCalls } from './transport.js';

/** This thread's connection to the Rust engine. Its calls come in groups, each with a file in this folder. */
export class Engine {
  readonly requests: RequestCalls;
  readonly models: ModelCalls;
  readonly runtimes: BackendRuntimeCalls;
  readonly inspection: ModelFileInspectionCalls;
  readonly monitoring: MonitoringCalls;
  readonly sharedMemory: SharedMemoryCalls;
  readonly transport: TransportCalls;
  readonly lifecycle: EngineLifecycleCalls;
  readonly #dispatcher: EngineCallDispatcher;

  private constructor(connect: (wake: () => void) => EngineHandle, logger: Logger, holdsProcess: boolean) {
    const dispatcher = new EngineCallDispatcher(connect, logger, holdsProcess);
    this.#dispatcher = dispatcher;
    this.requests = requestCalls(dispatcher);
    this.models = modelCalls(dispatcher);
    this.runtimes = runtimeCalls(dispatcher);
    this.inspection = inspectionCalls(dispatcher);
    this.monitoring = monitoringCalls(dispatcher);
    this.sharedMemory = sharedMemoryCalls(dispatcher);
    this.transport = transportCalls(dispatcher);
    this.lifecycle = lifecycleCalls(dispatcher);
  }

  /** Makes a new engine, whose log goes to `logger`. */
  static create(options: EngineOptions, logger: Logger): Engine {
    return new Engine((wake) => addon().EngineHandle.create(options, wake), logger, true);
  }

  /** Connects to an engine that any thread made. With `holdsProcess`, a call in flight keeps this thread alive. */
  static attach(id: number, { holdsProcess = true } = {}): Engine {
    return new Engine((wake) => addon().EngineHandle.attach(id, wake), SILENT, holdsProcess);
  }

  /** Sets what handles other threads' calls and the traces. Only the thread that created the engine gets them. */
  setHooks(hooks: OwnerThreadHooks): void {
    this.#dispatcher.hooks = hooks;
  }

  /** Resolves when this thread has no call in flight. */
  idle(): Promise<void> {
    return this.#dispatcher.idle();
  }

  /** Disconnects from the engine, failing this thread's calls in flight. */
  detach(): void {
    this.#dispatcher.detach();
  }

  /** A signal that aborts at `detach`. */
  get signal(): AbortSignal {
    return this.#dispatcher.signal;
  }

  get isDetached(): boolean {
    return this.#dispatcher.isDetached;
  }
}
