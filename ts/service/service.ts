/** Every call of the protocol but inference, for HTTP and gRPC alike and on any thread. Results are the protocol's JSON. */

import { invalid, NereidError } from '../base/errors.js';
import { MANIFEST } from '../base/package.js';
import { shareRuns } from '../base/shared-runs.js';
import { describeModel, type ModelMetadataAndConfig } from '../models/plan/description.js';
import type { Engine } from '../native/engine.js';
import { type CallOrigin, InProcessInference } from '../native/local-inference.js';
import { ApiKeyChecker } from '../options/keys.js';
import { printShares } from '../protocol/traffic.js';
import type { ModelMetadata, TensorMetadata, Version } from '../protocol/types.js';
import { METRICS_CALL, type OwnerThreadCalls } from './owner-calls.js';
import { SharedMemoryApi } from './shared-memory.js';
import { type FrontEndSettings, unpackSettings } from './shared-settings.js';
import { statisticsReply } from './statistics.js';

const EXTENSIONS = [
  'classification',
  'sequence',
  'model_repository',
  'model_repository(unload_dependents)',
  'schedule_policy',
  'model_configuration',
  'system_shared_memory',
  'cuda_shared_memory',
  'binary_tensor_data',
  'parameters',
  'statistics',
  'trace',
  'logging',
  'generate',
  'websocket',
];

const TRAFFIC_IN_JSON = /(?<="nereid\.traffic":\{"string_value":")[^"]*/;

export interface ServerHealth {
  live: boolean;
  ready: boolean;
  /** Why the server is not live or not ready. */
  problem?: string;
}

export class ProtocolService {
  readonly engine: Engine;
  readonly settings: FrontEndSettings;
  readonly keys: ApiKeyChecker;
  readonly sharedMemory: SharedMemoryApi;

  readonly #ownerCalls: OwnerThreadCalls | undefined;

  /** `ownerCalls` is given on the thread that created the engine. They are then called directly, without JSON. */
  constructor(engine: Engine, ownerCalls?: OwnerThreadCalls) {
    this.#ownerCalls = ownerCalls;
    this.engine = engine;
    this.settings = unpackSettings(engine);
    this.keys = new ApiKeyChecker(this.settings.keyDigests);
    this.sharedMemory = new SharedMemoryApi(engine, this.settings.allowClientShm);
  }

  /** Runs the inference requests that one call of `embed`, `rerank` or `chat` makes. */
  inference(origin: CallOrigin | undefined): InProcessInference {
    return new InProcessInference(this.engine, { origin });
  }

  /** Makes a call on the thread that created the engine, which keeps the models, settings and metrics. */
  async askOwner<Name extends keyof OwnerThreadCalls>(
    name: Name,
    ...values: Parameters<OwnerThreadCalls[Name]>
  ): Promise<Awaited<ReturnType<OwnerThreadCalls[Name]>>> {
    if (this.#ownerCalls) return await (this.#ownerCalls[name] as (...all: unknown[]) => never)(...values);
    return JSON.parse(await this.engine.lifecycle.askOwner(name, JSON.stringify(values)));
  }

  health(): ServerHealth {
    const health = this.engine.lifecycle.health();
    const fatal = this.engine.lifecycle.fatalError();
    // Still alive while it serves, or a liveness probe could cut the drain short.
    if (health === 'closing')
      return { live: !this.engine.isDetached, ready: false, problem: 'the server is shutting down' };
    if (fatal) return { live: false, ready: false, problem: `a GPU is unusable until the server restarts: ${fatal}` };
    if (health === 'ready') return { live: true, ready: true };
    return { live: true, ready: false, problem: 'a model is still loading, or is not serving; the log has the cause' };
  }

  serverMetadata(): object {
    return { name: this.settings.id, version: MANIFEST.version, extensions: EXTENSIONS };
  }

  async metadata(name: string, version?: string): Promise<ModelMetadata> {
    const { versions, platform, inputs, outputs } = await this.describe(name, version);
    const copy = (tensor: TensorMetadata) => ({ ...tensor, shape: [...tensor.shape] });
    return { name, versions, platform, inputs: inputs.map(copy), outputs: outputs.map(copy) };
  }

  /** A model's completed config, as JSON text. If it has traffic shares, they are those in force now. */
  async config(name: string, version?: string): Promise<string> {
    const { config } = await this.describe(name, version);
    const shares = this.engine.models.trafficShares(name);
    return shares ? config.replace(TRAFFIC_IN_JSON, printShares(Object.fromEntries(shares))) : config;
  }

  /** Why a model is not ready, or undefined if it is. In lazy mode this does not load it. */
  async whyNotReady(name: string, version?: string): Promise<NereidError | undefined> {
    try {
      const { engine } = this;
      const model = describeModel(engine, name, version);
      const why = engine.models.hasWorkers(name, model.version)
        ? await engine.models.whyWorkersNotReady(name, model.version)
        : engine.models.whyInstancesNotReady(name, model.version);
      return why ? new NereidError('UNAVAILABLE', why) : undefined;
    } catch (error) {
      return this.#isLazy && (await this.askOwner('isLoadable', name, version ?? ''))
        ? undefined
        : (error as NereidError);
    }
  }

  /** The statistics of a model, or with no name of every model, as JSON text. */
  async statistics(name?: string, version?: string): Promise<string> {
    if (!name) return this.#allStatistics();
    const { monitoring } = this.engine;
    try {
      return await statisticsReply(monitoring.statistics(name, version), monitoring.pools());
    } catch (error) {
      // Here Triton answers 400 for a model that it does not have.
      throw invalid(`requested model '${name}' is not available: ${(error as Error).message}`);
    }
  }

  readonly #allStatistics = shareRuns(() =>
    statisticsReply(this.engine.monitoring.allStatistics(), this.engine.monitoring.pools()),
  );

  /** The metrics in Prometheus's text format, in lent memory. */
  metrics(): Promise<ArrayBuffer> {
    return this.engine.lifecycle.askOwnerForText(METRICS_CALL);
  }

  /** Why clients may not load models or change their shares, or undefined if they may. */
  whyNoModelControl(): string | undefined {
    const mode = this.settings.modelControlMode;
    if (mode === 'explicit' || mode === 'lazy') return undefined;
    return `the control mode is ${mode}; start with --model-control-mode=explicit`;
  }

  get #isLazy(): boolean {
    return this.settings.modelControlMode === 'lazy';
  }

  /** Describes the version that answers a call: the one that it names, or else one that the traffic shares choose. */
  async describeRouted(name: string, version: Version | undefined): Promise<ModelMetadataAndConfig> {
    const model = await this.describe(name, version?.toString());
    if (model.versions.length === 1) return model;
    return this.describe(name, this.engine.models.chooseVersion(name));
  }

  /** Describes a model. In lazy mode this loads it, since clients ask for its tensors before they send any. */
  async describe(name: string, version?: string): Promise<ReturnType<typeof describeModel>> {
    for (let demands = this.#isLazy ? 3 : 0; ; demands--) {
      try {
        return describeModel(this.engine, name, version);
      } catch (error) {
        if (demands === 0 || !(error instanceof NereidError)) throw error;
        await this.askOwner('demand', name);
      }
    }
  }
}
