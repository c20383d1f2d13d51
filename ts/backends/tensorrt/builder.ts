/** Builds TensorRT engines from ONNX files, and reuses those in the cache. */

import { messageOf, reasonOf } from '../../base/errors.js';
import { visibleSignature } from '../../config/hidden-tensors.js';
import { at, type ModelConfig } from '../../config/schema.js';
import type { engineBuild, GpuInfo, Signature } from '../../native/addon.js';
import type { BackendConfigureContext } from '../backend.js';
import { completeConfig } from '../complete-config.js';
import { describeGpu } from '../context.js';
import { isOutOfMemory, OUT_OF_MEMORY_FIX } from '../discovery/runtime.js';
import { findProblem, wrongKind } from '../formats.js';
import { checkOnnx, type InspectedModelFile, inspectFile } from '../model-file.js';
import { cacheKey, findEngine, hashFile, storeEngine } from './engine-cache.js';
import type { TensorRtInstallation } from './headers.js';
import { explainMissingParserHeader, findHeaders } from './headers.js';
import type { TensorRtOptions } from './options.js';
import { planProfiles } from './profiles.js';
import { describeTensorRt, findParser, tensorrt } from './runtime.js';

/** Part of the cache key. Raise it when the bridge builds a different engine from the same settings. */
const BUILDER_VERSION = 1;

type BuildSettings = Omit<engineBuild.BuildOptions, 'parserLibrary'>;

/** Everything that an engine is built from, except the GPU. */
export interface EngineBuildInputs {
  label: string;
  onnx: string;
  signature: Signature;
  config: ModelConfig;
  settings: BuildSettings;
  hashes: string[];
  /** Hashes the files again, to detect a change during the build. */
  hash(): Promise<string[]>;
}

export interface EnginePathAndCacheHit {
  path: string;
  wasCached: boolean;
}

export class EngineBuilder {
  readonly runtime: TensorRtInstallation;
  readonly #context: BackendConfigureContext;
  readonly #options: TensorRtOptions;

  private constructor(runtime: TensorRtInstallation, context: BackendConfigureContext, options: TensorRtOptions) {
    this.runtime = runtime;
    this.#context = context;
    this.#options = options;
  }

  /** Loads TensorRT and the model's plugins. */
  static async create(context: BackendConfigureContext, options: TensorRtOptions): Promise<EngineBuilder> {
    const { engine, runtimes } = context;
    const loaded = await runtimes.load(tensorrt);
    if ('problem' in loaded) throw new Error(`${loaded.problem}; ${loaded.fix}`);
    for (const plugins of options.plugins) await engine.runtimes.loadTensorRtPlugins(plugins);
    return new EngineBuilder(describeTensorRt(loaded), context, options);
  }

  /** Plans a build from `file`, or from the ONNX file beside it if it is a plan. */
  async prepare(file: InspectedModelFile, written: ModelConfig, label: string): Promise<EngineBuildInputs | undefined> {
    const { engine, modelSettings, report } = this.#context;
    const onnx = file.onnx ?? file.path;
    const inspection = onnx === file.path ? file.inspection : await inspectFile(engine, onnx);
    if (inspection.kind !== 'onnx' || inspection.damage) {
      const { message, fix } = findProblem(inspection, 'the file') ?? wrongKind(inspection, 'the file', 'onnx');
      return report.error('wrong-format', { file: onnx }, message, fix);
    }
    const { signature, weights, problems } = await checkOnnx(inspection, onnx);
    for (const { message, fix } of problems) report.error('missing-file', { file: onnx }, message, fix);
    const { config } = completeConfig(written, visibleSignature(written, signature), modelSettings, report) ?? {};
    if (!config) return undefined;
    const { workspaceBytes, optimizationLevel, shapes, plugins } = this.#options;
    const profiles = planProfiles(config, signature, shapes, report);
    const settings = { precision: this.#precision(config), workspaceBytes, optimizationLevel, profiles };
    if (report.failed) return undefined;
    // A plugin that the dynamic linker finds by its bare name cannot be read here.
    const hash = () =>
      Promise.all([...[onnx, ...weights].map(hashFile), ...plugins.map((path) => hashFile(path).catch(() => path))]);
    return { label, onnx, signature, config, settings, hashes: await hash(), hash };
  }

  /** Finds or builds an engine for each GPU. With no GPU, TensorRT for RTX builds one for all that it supports. */
  async provide(
    recipe: EngineBuildInputs,
    gpus: readonly GpuInfo[],
    useCache: boolean,
  ): Promise<EnginePathAndCacheHit[] | undefined> {
    const byKey = new Map<string, EnginePathAndCacheHit>();
    const engines: EnginePathAndCacheHit[] = [];
    for (const gpu of gpus.length > 0 ? gpus : [undefined]) {
      const key = this.#key(recipe, gpu);
      const provided =
        byKey.get(key) ?? (useCache ? await this.#find(recipe, gpu) : undefined) ?? (await this.#build(recipe, gpu));
      if (!provided) return undefined;
      byKey.set(key, provided);
      engines.push(provided);
    }
    return engines;
  }

  #key({ hashes, settings }: EngineBuildInputs, gpu: GpuInfo | undefined): string {
    return cacheKey({
      builder: BUILDER_VERSION,
      hashes,
      settings,
      runtime: this.runtime.name,
      gpu: gpu && [gpu.name, gpu.computeCapability],
    });
  }

  async #find(recipe: EngineBuildInputs, gpu: GpuInfo | undefined): Promise<EnginePathAndCacheHit | undefined> {
    const { logger } = this.#context.settings;
    const onDamage = (path: string) =>
      logger.warn(`${recipe.label}: the cached engine ${path} is damaged, and is not used`);
    for (const target of new Set([gpu, undefined])) {
      const path = await findEngine(this.#key(recipe, target), onDamage);
      if (!path) continue;
      logger.info(`${recipe.label}: using the cached engine ${path}`);
      return { path, wasCached: true };
    }
    return undefined;
  }

  async #build(recipe: EngineBuildInputs, gpu: GpuInfo | undefined): Promise<EnginePathAndCacheHit | undefined> {
    const { engine, report, settings: server } = this.#context;
    const { label, onnx, settings } = recipe;
    const parserLibrary = await findParser(this.runtime);
    if (!parserLibrary) {
      const problem = `${this.runtime.name} at ${this.runtime.library} has no ONNX parser, so it cannot build engines`;
      return report.error('missing-runtime', { file: onnx }, problem, 'run `nereid install tensorrt`');
    }
    if (!(await findHeaders(this.runtime)).hasParser) {
      const { problem, fix } = explainMissingParserHeader(this.runtime);
      return report.error('missing-runtime', { file: onnx }, problem, `${fix}, and start Nereid again`);
    }
    if (!gpu && !this.runtime.isRtx) {
      const fix = 'build on a machine with the kind of GPU that will serve; only TensorRT for RTX needs none';
      return report.error(
        'missing-runtime',
        { file: onnx },
        `${this.runtime.name} needs a GPU to build an engine, and there is none`,
        fix,
      );
    }
    server.logger.info(
      `${label}: building an engine with ${this.runtime.name} for ${gpu ? describeGpu(gpu) : 'any RTX GPU'}; this can take minutes, once`,
    );
    const started = performance.now();
    try {
      const write = async (output: string) => {
        await engine.runtimes.buildEngine({ label, onnx, output, gpu: gpu?.ordinal }, { ...settings, parserLibrary });
        if (String(await recipe.hash()) !== String(recipe.hashes))
          throw new Error('the model changed during its build; load it again');
      };
      const path = await storeEngine(this.#key(recipe, gpu), write);
      server.logger.info(`${label}: built ${path} in ${((performance.now() - started) / 1000).toFixed(1)} s`);
      return { path, wasCached: false };
    } catch (error) {
      const words = messageOf(error);
      const reason = reasonOf(error);
      const problem = isFromTensorRt(reason)
        ? `${this.runtime.name} cannot build an engine from this model: ${words}`
        : words;
      return report.error('build-failed', { file: onnx }, problem, explainBuildFailure(words, reason));
    }
  }

  #precision(config: ModelConfig): BuildSettings['precision'] {
    const { precision } = this.#options;
    if (precision === undefined || precision === 'FP32') return undefined;
    if (precision !== 'INT8' && this.runtime.lowersPrecision) return precision;
    const cause =
      precision === 'INT8' ? 'nothing calibrates it here' : `${this.runtime.name} keeps the file's own types`;
    const fix = `convert the ONNX file to ${precision}, as NVIDIA's Model Optimizer does, and drop precision_mode`;
    return this.#context.report.warning(
      'precision-kept',
      at(config, 'parameters', 'precision_mode'),
      `precision_mode ${precision} has no effect on model '${config.name}', since ${cause}`,
      fix,
    );
  }
}

function isFromTensorRt(reason: string | undefined): boolean {
  return reason === 'tensorrt-error' || reason === 'operator-refused';
}

function explainBuildFailure(words: string, reason: string | undefined): string | undefined {
  if (isOutOfMemory(words)) return OUT_OF_MEMORY_FIX;
  if (!isFromTensorRt(reason)) return undefined;
  if (reason !== 'operator-refused' && /profile|dimension|shape/i.test(words)) {
    return 'give the shapes that the model can really take, in the parameters trt_profile_min_shapes, _opt_ and _max_';
  }
  return 'if it needs a plugin, pass --backend-config=tensorrt,plugins=PATH; or serve it with the onnxruntime backend';
}
