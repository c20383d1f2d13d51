/** Loads one model: all of its versions, or none. */

import { isAbsolute, join } from 'node:path';
import { withDefaults } from '../config/defaults.js';
import { completeInstanceGroups, listInstances, validateInstanceGroups } from '../config/instances.js';
import { Parameters } from '../config/parameters.js';
import { modelFileName } from '../config/platforms.js';
import { at, type ModelConfig } from '../config/schema.js';
import { checkAgainstSignature, checkNames, completeFromSignature } from '../config/signature.js';
import { checkSupport } from '../config/support.js';
import { validateConfig, validatePreferredSizes } from '../config/validate.js';
import { validateTensors } from '../config/validate-tensors.js';
import { Report } from '../diagnostic.js';
import { messageOf } from '../errors.js';
import { kindOf } from '../files.js';
import type { Gpu, InstanceSource, StagedModel } from '../native/addon.js';
import type { Engine } from '../native/engine.js';
import type { Settings } from '../options.js';
import { findFile, readLabels, readModel } from '../repository/folder.js';
import type { ModelFolder } from '../repository/scan.js';
import type { RuntimeLoader } from '../runtimes/loader.js';
import type { ModelStatus } from '../types.js';
import type { Backend, Open } from './backends/backend.js';
import { findBackend } from './backends/index.js';
import { makePlan } from './plan.js';
import { type ModelSettings, readSettings, resolveFixedBatch } from './settings.js';
import { planWarmups } from './warmup.js';

export interface LoadContext {
  engine: Engine;
  settings: Settings;
  gpus: readonly Gpu[];
  runtimes: RuntimeLoader;
}

/** A model whose config is sound as far as can be told without its file. */
interface Prepared {
  config: ModelConfig;
  backend: Backend;
  open: Open;
  modelSettings: ModelSettings;
}

export function loadModel(folder: ModelFolder, context: LoadContext): Promise<ModelStatus> {
  return new ModelLoad(folder, context).run();
}

/** Each step reports what it finds, and gives undefined if the load cannot go on. */
class ModelLoad {
  readonly #folder: ModelFolder;
  readonly #context: LoadContext;
  readonly #report: Report;
  readonly #staged: StagedModel[] = [];
  readonly #status: ModelStatus;

  constructor(folder: ModelFolder, context: LoadContext) {
    this.#folder = folder;
    this.#context = context;
    this.#report = new Report({ file: folder.path });
    this.#status = {
      name: folder.name,
      versions: [],
      state: 'UNAVAILABLE',
      instances: [],
      diagnostics: this.#report.diagnostics,
    };
  }

  async run(): Promise<ModelStatus> {
    const { engine } = this.#context;
    await this.#stageVersions().catch((error) => this.#report.error('load-failed', undefined, messageOf(error)));
    const [{ name }, [error]] = [this.#status, this.#report.errors];
    if (!error) {
      engine.read((port) => port.publish(name, this.#staged));
      return { ...this.#status, state: 'READY' };
    }
    await Promise.all(this.#staged.map((model) => engine.result(engine.port.discard(model))));
    engine.read((port) => port.publishFailure(name, error.fix ? `${error.message}; ${error.fix}` : error.message));
    return { ...this.#status, instances: [] };
  }

  async #stageVersions(): Promise<void> {
    const model = await readModel(this.#folder, this.#context.settings, this.#report);
    if (!model) return;
    // A folder that stands alone goes by the name in its config.
    if (this.#folder.standsAlone) this.#status.name = model.config.name;
    this.#status.versions = model.versions.map(String);
    const prepared = await this.#prepare(model.config);
    for (const version of model.versions) {
      if (prepared && !this.#report.failed) await this.#stage(prepared, version);
    }
  }

  async #prepare(config: ModelConfig): Promise<Prepared | undefined> {
    const [{ settings, gpus }, report] = [this.#context, this.#report];
    const ordinals = gpus.map(({ ordinal }) => ordinal);
    validateConfig(config, report);
    validateInstanceGroups(config, ordinals, report);
    checkSupport(config, report);
    const backend = config.backend ? findBackend(config, report) : undefined;
    if (!backend?.declaresTensors || !settings.autoCompleteConfig) this.#validateComplete(config);
    if (!backend) return undefined;

    const parameters = new Parameters(
      config,
      { ...settings.backendConfig['*'], ...settings.backendConfig[config.backend] },
      report,
    );
    const opLibraries = (config.model_operations?.op_library_filename ?? []).map((file) =>
      isAbsolute(file) ? file : join(this.#folder.path, file),
    );
    const modelSettings = readSettings(parameters);
    const open = backend.configure({ config, parameters, opLibraries, report });
    parameters.reportUnread();
    const prefersGpu = report.failed ? undefined : await this.#loadRuntime(config, backend);
    if (prefersGpu === undefined) return undefined;
    return {
      config: { ...config, instance_group: completeInstanceGroups(config, ordinals, prefersGpu) },
      backend,
      open,
      modelSettings,
    };
  }

  #validateComplete(config: ModelConfig): void {
    validateTensors(config, this.#report);
    validatePreferredSizes(config, this.#report);
  }

  /** Gives whether instances of no stated kind should take a GPU. */
  async #loadRuntime(config: ModelConfig, { runtime }: Backend): Promise<boolean | undefined> {
    if (!runtime) return false;
    const loaded = await this.#context.runtimes.load(runtime);
    if ('problem' in loaded) return this.#report.error('missing-runtime', undefined, loaded.problem, loaded.fix);
    if (loaded.hasCuda || this.#context.gpus.length === 0) return loaded.hasCuda;

    const [cause, fix] = [
      `${runtime.title} ${loaded.version} here has no CUDA`,
      `run \`nereid install ${runtime.gpuPackage}\``,
    ];
    const groups = config.instance_group;
    const onGpu = groups.find(({ kind }) => kind === 'KIND_GPU');
    if (onGpu)
      return this.#report.error(
        'missing-runtime',
        at(onGpu, 'kind'),
        `model '${config.name}' asks for a GPU, but ${cause}`,
        fix,
      );
    if (groups.length === 0 || groups.some(({ kind }) => kind === 'KIND_AUTO')) {
      this.#report.warning('gpu-unused', undefined, `model '${config.name}' runs on the CPU, since ${cause}`, fix);
    }
    return false;
  }

  async #stage(prepared: Prepared, version: bigint): Promise<void> {
    const [{ engine, settings }, report] = [this.#context, this.#report];
    const label = `${prepared.config.name}:${version}`;
    const instances = await this.#placeInstances(prepared, version);
    if (report.failed) return;
    settings.logger.info(`loading: ${label}`);
    const blameFile = (error: Error) => {
      const file = instances[0]?.file || this.#folder.path;
      return report.error('load-failed', { file }, error.message, prepared.backend.explain?.(error.message));
    };
    const model = await engine.result<StagedModel>(prepared.open(engine.port, { label, instances })).catch(blameFile);
    if (!model) return;
    this.#staged.push(model);

    const signature = model.signature();
    const fixedBatch = resolveFixedBatch(prepared.modelSettings, prepared.config, signature, report);
    const config = this.#complete(prepared, signature, fixedBatch);
    if (!config) return;
    const labels = await readLabels(config, this.#folder.path, report);
    const warmups = await planWarmups(config, this.#folder.path, report);
    if (report.failed) return;
    const source = {
      config,
      version,
      signature,
      mixesRows: model.mixesRows(config.output.map(({ name }) => name)),
      fixedBatch,
      labels,
      settings: prepared.modelSettings,
      maxQueueBytes: settings.maxQueueByteSize,
    };
    await engine.result(engine.port.start(model, makePlan(source, report), warmups)).catch((error: Error) => {
      const isWarmup = error.message.startsWith('failed to run warmup');
      report.error('load-failed', at(config, isWarmup ? 'model_warmup' : 'input'), error.message);
    });
  }

  async #placeInstances({ config, backend }: Prepared, version: bigint): Promise<InstanceSource[]> {
    const folder = join(this.#folder.path, String(version));
    const instances = listInstances(config.instance_group);
    this.#status.instances = instances.map(({ gpu, placesItself }) =>
      gpu !== undefined ? { kind: 'gpu', gpu } : { kind: placesItself ? 'model' : 'cpu' },
    );
    const sources = instances.map(async (instance) => {
      if (!backend.runtime) return { ...instance, file: '' };
      const capability = this.#context.gpus.find(({ ordinal }) => ordinal === instance.gpu)?.computeCapability;
      const name = config.cc_model_filenames.get(capability ?? '') ?? modelFileName(config);
      const path = (await findFile(folder, name, at(config, 'default_model_filename'), this.#report)) ?? '';
      // An ONNX model with external weights may be a folder.
      return { ...instance, file: path && (await kindOf(path)) === 'folder' ? join(path, 'model.onnx') : path };
    });
    return Promise.all(sources);
  }

  #complete(
    prepared: Prepared,
    signature: ReturnType<StagedModel['signature']>,
    fixedBatch: number | undefined,
  ): ModelConfig | undefined {
    const report = this.#report;
    let { config } = prepared;
    if (signature) {
      checkNames(config, signature, report);
      if (!report.failed && this.#context.settings.autoCompleteConfig) {
        config = completeFromSignature(config, signature, { ...prepared.modelSettings, fixedBatch }, report);
      }
      if (!report.failed) this.#validateComplete(config);
      if (!report.failed) checkAgainstSignature(config, signature, fixedBatch, report);
    }
    if (config.output.length === 0 && prepared.backend.runtime && !report.failed) {
      report.error(
        'incomplete-config',
        at(config),
        `model '${config.name}' has no output`,
        'list its inputs and outputs in the config',
      );
    }
    if (fixedBatch && config.max_batch_size === 0 && !report.failed) {
      const problem = `model '${config.name}' has nereid.fixed_batch, but no batch axis`;
      const fix =
        'set `max_batch_size` to the most rows that a request may have, and leave the first axis out of `dims`';
      report.error('invalid-parameter', at(config, 'parameters', 'nereid.fixed_batch'), problem, fix);
    }
    return report.failed ? undefined : withDefaults(config);
  }
}
