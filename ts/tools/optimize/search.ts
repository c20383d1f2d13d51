/** Converts, serves, checks and times the forms of one model. */

import { readFile } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';
import type { ServerContext } from '../../backends/context.js';
import { BACKENDS } from '../../backends/registry.js';
import { isTreeFormat } from '../../backends/trees/backend.js';
import { DiagnosticCollector } from '../../base/diagnostic.js';
import { invalid, LoadError, messageOf } from '../../base/errors.js';
import { parseJsonConfig } from '../../config/from-json.js';
import type { ModelConfig } from '../../config/schema.js';
import type { InferRequest } from '../../protocol/types.js';
import { buildAhead } from '../build/build-ahead.js';
import { AccuracyChecker, type AccuracyOptions } from './accuracy-checker.js';
import { configureCandidate, describeChanges, listTunings, mayFreeBatch } from './candidate-config.js';
import { type Candidate, type Hardware, listCandidates } from './candidates.js';
import type { ConversionInput, Converter } from './converter.js';
import { layOut, type NetworkForm } from './layout.js';
import { findNetworkRequests } from './network-inputs.js';
import type { CandidateResult, Goal } from './results.js';
import { gatherSamples, type SampleOptions, type Samples } from './samples.js';
import type { EntryLocation, ServedEntry, ServingProcesses } from './serving-processes.js';
import { type SourceModel, sizeOf } from './source-model.js';
import { checkLoad, findFastest, median, speedOf, type TimingOptions, timeInRounds } from './timing.js';

export interface SearchOptions extends SampleOptions, AccuracyOptions, TimingOptions {
  /** The ids of the candidates to try, or their beginnings. By default, all that suit the machine. */
  candidates: string[] | undefined;
  goal: Goal;
  signal: AbortSignal;
}

/** What a search works with. */
export interface SearchTools {
  context: ServerContext;
  converter: Converter;
  processes: ServingProcesses;
}

/** A form of the model that is being served, with its row of the results. */
export interface ServedCandidate {
  result: CandidateResult;
  form: NetworkForm;
  served: ServedEntry;
  rounds: CandidateResult['rounds'];
}

/** How many of the samples are timed, in turn. */
const TIMED_SAMPLES = 64;
/** Further instances on a GPU only compete for it. */
const GPU_INSTANCES = 2;

export class CandidateSearch {
  readonly results: CandidateResult[];
  readonly samples: Samples;
  readonly checker: AccuracyChecker;
  readonly #source: SourceModel;
  readonly #tools: SearchTools;
  readonly #options: SearchOptions;
  readonly #original: ServedCandidate;
  #layouts = 0;

  private constructor(
    sourceModel: SourceModel,
    tools: SearchTools,
    options: SearchOptions,
    original: ServedCandidate,
    samples: Samples,
    checker: AccuracyChecker,
  ) {
    this.#source = sourceModel;
    this.#tools = tools;
    this.#options = options;
    this.#original = original;
    this.samples = samples;
    this.checker = checker;
    this.results = [original.result];
  }

  /** Serves the original, and records its answers. Whatever fails here fails the whole run. */
  static async prepare(
    sourceModel: SourceModel,
    tools: SearchTools,
    options: SearchOptions,
    notes: string[],
  ): Promise<CandidateSearch> {
    const { repositories, entry, network, source } = sourceModel;
    listCandidates(source.kind, { hasGpu: true, hasCpuBf16: true }, options.candidates);
    options.step(`loading ${entry.name}`);
    const files = join(network.folder, network.version);
    const form = { config: network.config, files };
    const name = `${entry.name}.original`;
    // With its traffic shares, the original's answers would come from several versions.
    const location =
      entry.hasShares || network.hasShares
        ? await layOut(sourceModel, form, { repository: join(options.work, 'processes', name), name, isKept: false })
        : { repositories, entry: entry.name, network: network.name };
    const served = await tools.processes.serve(location);
    if (served.entry.isDecoupled || served.entry.sequenceIds)
      throw invalid(
        `model '${entry.name}' is stateful or decoupled, so its answers cannot be compared one by one; optimize a model within it`,
      );
    const samples = await gatherSamples(served.entry, options, notes);
    options.step(`running ${samples.judged.length} samples`);
    const checker = await AccuracyChecker.create(sourceModel, served, samples, options, notes);
    await checkLoad(served.serving, timedRequests(samples), options);
    const dropped = sourceModel.entry.otherVersions;
    if (dropped.length > 0)
      notes.push(`only version ${entry.version} is converted, so a new entry lacks ${dropped.join(', ')}`);
    const format = BACKENDS.get(network.config.backend)?.runtime?.title ?? network.config.backend;
    const result = {
      ...newResult({ id: 'original', format, precision: 'original' }),
      ...checker.original,
      bytes: await sizeOf(files),
    };
    const original = { result, form, served, rounds: result.rounds };
    return new CandidateSearch(sourceModel, tools, options, original, samples, checker);
  }

  /** Fills in `results`. Returns the winner, and the candidate `chosen` if that is served. The others' processes are ended. */
  async run(
    notes: string[],
    chosen: string | undefined,
  ): Promise<{ winner: ServedCandidate; kept: ServedCandidate | undefined }> {
    const { goal, candidates } = this.#options;
    const hardware = await this.#findHardware();
    const input = await this.#describeNetwork(hardware);
    if (!hardware.hasGpu && !candidates && !isTreeFormat(input.source.kind))
      notes.push('TensorRT and FP16 need a GPU, and are left out');
    const others: ServedCandidate[] = [];
    for (const candidate of listCandidates(this.#source.source.kind, hardware, candidates)) {
      const result = newResult(candidate);
      const entered = await this.#convertAndServe(candidate, input, result).catch((error) => this.#fail(result, error));
      if (entered || result.status === 'failed') this.results.push(result);
      if (entered) others.push(entered);
    }

    await this.#time([this.#original, ...others]);
    const { result: original } = this.#original;
    if (original.status === 'failed') throw invalid(`the original cannot be timed: ${original.reason}`);
    for (const result of this.results.filter(({ status }) => status !== 'failed')) {
      result.latencyMs = median(result.rounds.map(({ latencyMs }) => latencyMs));
      result.rowsPerSecond = median(result.rounds.map(({ rowsPerSecond }) => rowsPerSecond));
      result.speedUp = speedOf(result, goal) / speedOf(original, goal);
    }
    const winner = findFastest(
      this.#original,
      others.filter(({ result }) => result.status === 'accepted'),
      goal,
    );
    const all = [this.#original, ...others];
    const kept = chosen ? all.find(({ result }) => result.id === chosen && result.status === 'accepted') : winner;
    for (const { served } of all.filter((each) => each !== kept)) await served.serving.close();
    return { winner, kept };
  }

  /** Tries other settings for the winner. Returns the best form, with what was changed for it. */
  async tune(winner: ServedCandidate): Promise<{ form: NetworkForm; tuning: string | undefined }> {
    const { goal, step } = this.#options;
    const instances = winner.served.usesGpu ? GPU_INSTANCES : availableParallelism();
    const current = { ...winner, result: { ...winner.result }, rounds: [], tuning: undefined as string | undefined };
    const tuned: (typeof current)[] = [];
    for (const [tuning, config] of listTunings(winner.form.config, instances, winner.served)) {
      step(`trying ${tuning}`);
      const result = newResult(winner.result);
      const form = { ...winner.form, config };
      const served = await this.#serveAndCheck(form, result).catch((error) => this.#fail(result, error));
      if (served && result.status === 'accepted') tuned.push({ result, form, served, rounds: [], tuning });
    }
    if (tuned.length > 0) await this.#time([current, ...tuned]);
    return findFastest(current, tuned, goal);
  }

  /** Gives undefined for a candidate that does not apply to this model, or would be the original again. */
  async #convertAndServe(
    candidate: Candidate,
    input: ConversionInput,
    result: CandidateResult,
  ): Promise<ServedCandidate | undefined> {
    const { context, converter } = this.#tools;
    const { network, source } = this.#source;
    const { backend, conversion, isCalibrated } = candidate;
    const runtime = BACKENDS.get(backend)?.runtime;
    const installation = runtime && (await context.runtimes.find(runtime));
    if (installation && 'problem' in installation) throw invalid(`${installation.problem}; ${installation.fix}`);
    if (isCalibrated && this.samples.calibration.length === 0)
      throw invalid('it is calibrated on real samples; pass --input-data');

    const file = conversion ? await converter.convert(conversion, input) : { path: source.path, tools: {} };
    const isServedAlready = conversion === 'onnx' && (file?.path === source.path || source.kind === 'torch_export');
    if (!file || (isServedAlready && backend === network.config.backend && !candidate.parameters)) return undefined;
    const config = configureCandidate({ written: network.config, served: input.config }, candidate, file);
    const form = { config, files: dirname(file.path) };
    result.tools = file.tools;
    result.bytes = await sizeOf(form.files);
    result.notes = describeChanges(input.config, config, candidate, file);
    this.#options.step(`checking ${candidate.id}`);
    if (backend === 'tensorrt' && !input.hasGpu) return this.#buildOnly(form);
    return { result, form, served: await this.#serveAndCheck(form, result), rounds: result.rounds };
  }

  /** Builds a TensorRT engine as far as a machine with no GPU can, and fails with the outcome. */
  async #buildOnly(form: NetworkForm): Promise<never> {
    const {
      repositories: [repository = ''],
      network: name,
    } = await this.#layOut(form);
    const report = new DiagnosticCollector();
    await buildAhead({ name, path: join(repository, name), namesakes: [] }, this.#tools.context, report);
    if (report.failed) throw new LoadError('its engine does not build', report.errors);
    throw invalid('its engine builds, but running it takes a GPU');
  }

  async #serveAndCheck(form: NetworkForm, result: CandidateResult): Promise<ServedEntry> {
    const served = await this.#tools.processes.serve(await this.#layOut(form));
    try {
      Object.assign(result, await this.checker.check(served, isLossy(result)));
      return served;
    } catch (error) {
      await served.serving.close();
      throw error;
    }
  }

  #layOut(form: NetworkForm): Promise<EntryLocation> {
    const name = `${this.#source.entry.name}.candidate${++this.#layouts}`;
    return layOut(this.#source, form, { repository: join(this.#options.work, 'processes', name), name, isKept: false });
  }

  #time(others: ServedCandidate[]): Promise<void> {
    const timed = others.map(({ served, rounds, result }) => ({
      serving: served.serving,
      rounds,
      fail: (error: unknown) => this.#fail(result, error),
    }));
    return timeInRounds(timed, timedRequests(this.samples), this.#options);
  }

  #fail(result: CandidateResult, error: unknown): undefined {
    this.#options.signal.throwIfAborted();
    Object.assign(result, { status: 'failed', reason: messageOf(error).replaceAll(this.#options.work, '…') });
    return undefined;
  }

  async #findHardware(): Promise<Hardware> {
    const groups = this.#source.network.config.instance_group;
    const isKeptOnCpu = groups.length > 0 && groups.every(({ kind }) => kind === 'KIND_CPU');
    const cpu = await readFile('/proc/cpuinfo', 'utf8').catch(() => '');
    return {
      hasGpu: this.#tools.context.gpus.length > 0 && !isKeptOnCpu,
      hasCpuBf16: /\b(avx512|amx)_bf16\b/.test(cpu),
    };
  }

  async #describeNetwork({ hasGpu }: Hardware): Promise<ConversionInput> {
    const { source, entry, network } = this.#source;
    const { serving, network: info } = this.#original.served;
    const config = parseJsonConfig(JSON.stringify(info.config), new DiagnosticCollector()) as ModelConfig;
    const calibration = this.samples.calibration.map(({ request }) => request);
    const samples =
      calibration.length > 0
        ? await findNetworkRequests(this.#source, serving, calibration)
        : this.checker.networkRequests;
    return { source, config, samples, hasGpu, mayFreeBatch: mayFreeBatch(config, entry !== network) };
  }
}

function timedRequests({ judged }: Samples): InferRequest[] {
  return judged.slice(0, TIMED_SAMPLES).map(({ request }) => request);
}

export function isLossy({ precision }: Pick<Candidate, 'precision'>): boolean {
  return precision !== 'FP32' && precision !== 'original';
}

function newResult({ id, format, precision }: Pick<Candidate, 'id' | 'format' | 'precision'>): CandidateResult {
  return { id, format, precision, status: 'accepted', rounds: [], notes: [], tools: {} };
}
