/** The owner is the thread that created an engine. It keeps the models, settings and metrics for every front end. */

import { answerGrpc } from '../api/grpc/methods.js';
import type { ServerContext } from '../backends/context.js';
import { invalid, NereidError } from '../base/errors.js';
import { isRecord, show } from '../base/rules.js';
import { ModelManager } from '../models/control/manager.js';
import { readOverrides } from '../models/control/overrides.js';
import { RepositoryPoller } from '../models/control/polling.js';
import { removeSnapshots } from '../models/load/load.js';
import type { ControlPlaneCall } from '../native/addon.js';
import { toFailure } from '../native/errors.js';
import { releaseBuffer } from '../native/reply-reader.js';
import { checkShares } from '../protocol/traffic.js';
import { changeLogSettings } from '../service/log-settings.js';
import { METRICS_CALL, type OwnerThreadCalls } from '../service/owner-calls.js';
import { ProtocolService } from '../service/service.js';
import { StatusCollector } from '../service/status/collector.js';
import { ServerMetricsCollector } from '../telemetry/metrics/metrics.js';
import { TraceManager } from '../telemetry/tracing/tracing.js';

/** What runs only on the thread that created the engine: model control, polling, tracing and metrics. */
export class OwnerThreadServices {
  readonly manager: ModelManager;
  readonly #context: ServerContext;
  readonly #service: ProtocolService;
  readonly #tracing: TraceManager;
  readonly #metrics: ServerMetricsCollector;
  readonly #status: StatusCollector;
  #poller: RepositoryPoller | undefined;
  #isInterrupted = false;

  readonly calls: OwnerThreadCalls = {
    demand: (model: string) => this.manager.demand(model),
    replaceHung: (model: string) => this.manager.quarantine(model),
    isLoadable: (model: string, version: string) => this.manager.isLoadable(model, version || undefined),
    index: (readyOnly: boolean) => this.manager.index(readyOnly),
    listForCallers: () => this.manager.listForCallers(),
    load: async (model: string, parameters: unknown): Promise<void> => {
      this.#checkControllable();
      await this.manager.load(model, readOverrides(parameters));
    },
    loadFor: async (caller: string, model: string, parameters: unknown): Promise<void> => {
      this.#checkControllable();
      await this.manager.loadFor(caller, model, readOverrides(parameters));
    },
    isReady: async (model: string, version: string): Promise<boolean> =>
      !(await this.#service.whyNotReady(model, version || undefined)),
    unload: (model: string, parameters: unknown = {}) => {
      this.#checkControllable();
      const dependents = isRecord(parameters) ? (parameters.unload_dependents ?? false) : undefined;
      if (typeof dependents !== 'boolean')
        throw invalid(`'unload_dependents' takes true or false, got ${show(dependents)}`);
      return this.manager.unload(model, 'unloaded', { dependents });
    },
    setTraffic: (model: string, shares: unknown) => {
      const problem = this.#service.whyNoModelControl();
      if (problem) throw invalid(`a call may not change traffic shares: ${problem}, or edit nereid.traffic`);
      return this.manager.setTraffic(model, checkShares(shares));
    },
    overview: () => this.#status.overview(),
    modelDetails: (model: string) => this.#status.model(model),
    traceSettings: (model: string, changes: unknown) => {
      if (model && !this.manager.registry.get(model))
        throw invalid(`Request for unknown model : ${model.slice(0, 200)}`);
      return this.#tracing.change(model, changes);
    },
    logSettings: (changes: Record<string, unknown>) =>
      changeLogSettings(this.#context.settings.logger.settings, this.#context.engine, changes),
  };

  constructor(context: ServerContext) {
    const { engine, settings } = context;
    this.#context = context;
    this.#service = new ProtocolService(engine, this.calls);
    this.manager = new ModelManager(context);
    this.#tracing = new TraceManager(engine, settings.trace, settings.logger);
    this.#metrics = new ServerMetricsCollector(context, this.manager);
    this.#status = new StatusCollector(context, this.manager);
    engine.setHooks({ answer: (call) => this.#answer(call), record: (trace) => this.#tracing.record(trace) });
  }

  /** Starts polling the repositories, in poll mode. Call it once the first load is over. */
  watch(): void {
    const { settings } = this.#context;
    if (settings.modelControlMode === 'poll' && !this.#isInterrupted)
      this.#poller = new RepositoryPoller(this.manager, settings);
  }

  /** Stops polling and cancels downloads, so that a request that waits for one does not hold up the drain. */
  interrupt(): void {
    this.#isInterrupted = true;
    this.#poller?.stop();
    this.manager.repositories.interrupt();
  }

  /** Refuses further loads and unloads, and waits for those in progress. */
  stop(): Promise<void> {
    this.#poller?.stop();
    return this.manager.close();
  }

  /** Flushes the traces and removes temporary files. Call it once no request is left. */
  async close(): Promise<void> {
    void this.stop();
    this.#metrics.close();
    const snapshots = this.manager.registry.all().map(({ serving }) => removeSnapshots(serving));
    await Promise.all([this.#tracing.close(), this.manager.repositories.removeCopies(), ...snapshots]);
  }

  async #answer(call: ControlPlaneCall): Promise<void> {
    const { method } = call;
    const attachments = call.takeAttachments();
    try {
      if (method === METRICS_CALL) {
        await this.#metrics.write((section, text) => call.addText(section, text));
        return await this.#context.engine.lifecycle.answerWithText(call);
      }
      const values = JSON.parse(call.takeArguments());
      const handler = this.calls[method as keyof OwnerThreadCalls] as ((...values: unknown[]) => unknown) | undefined;
      const json = handler
        ? JSON.stringify((await handler(...values)) ?? null)
        : await answerGrpc(this.#service, method, { ...values, ...(attachments.length > 0 && { attachments }) });
      call.answer(json);
    } catch (error) {
      call.fail(toFailure(error));
      if (!(error instanceof NereidError)) this.#context.settings.logger.error(String((error as Error).stack));
    } finally {
      for (const [, bytes] of attachments) releaseBuffer(bytes);
    }
  }

  #checkControllable(): void {
    const fix = this.#service.whyNoModelControl();
    if (!fix) return;
    throw new NereidError(
      'UNAVAILABLE',
      `explicit model load / unload is not allowed if polling is enabled, or without model control: ${fix}`,
    );
  }
}
