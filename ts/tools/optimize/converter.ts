/** Runs the conversions of python/optimize, each in a process of its own and with a time limit. */

import { spawn } from 'node:child_process';
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { readAnswerForm } from '../../backends/trees/answer.js';
import { isTreeFormat, type TreeFormat } from '../../backends/trees/backend.js';
import { onAbort } from '../../base/abort.js';
import { DiagnosticCollector } from '../../base/diagnostic.js';
import { invalid } from '../../base/errors.js';
import { PACKAGE_ROOT } from '../../base/package.js';
import { killGroup } from '../../base/subprocess.js';
import { wireType } from '../../config/datatypes.js';
import { ParameterReader } from '../../config/parameters.js';
import type { ModelConfig, TensorConfig } from '../../config/schema.js';
import type { InferRequest } from '../../protocol/types.js';
import { findPython, installPython, ONNX_TOOLS, type PythonPackage } from '../python-environment.js';
import type { Conversion, SourceKind } from './candidates.js';
import type { SourceFile } from './source-model.js';

export interface ConverterOptions {
  work: string;
  timeoutSeconds: number;
  signal: AbortSignal;
  step(name: string): void;
  inform(message: string): void;
}

/** The model to convert, as it is served. */
export interface ConversionInput {
  source: SourceFile;
  config: ModelConfig;
  /** Requests to the model, to trace and calibrate with. */
  samples: InferRequest[];
  hasGpu: boolean;
  /** Whether a batch axis of one fixed size may be made free. */
  mayFreeBatch: boolean;
}

/** A model file that a runtime can load. */
export interface ConvertedFile {
  path: string;
  /** Set if its first axis is free, where the source's had this size. */
  freedBatch?: number | undefined;
  /** Set if it takes only this many rows, where the original takes any number. */
  fixedBatch?: number | undefined;
  /** The versions of the packages that made it. */
  tools: Record<string, string>;
}

/** The line that the script prints. With no `path` and no `error`, the conversion would change nothing. */
interface ScriptResult extends Partial<ConvertedFile> {
  error?: string;
  outputs?: { name: string; datatype: string; dims: number[] }[];
}

const EXPORTERS: Record<Exclude<SourceKind, TreeFormat>, PythonPackage[]> = {
  torchscript: ['torch'],
  torch_export: ['torch'],
  onnx: [],
  saved_model: ['tensorflow', 'tf2onnx'],
};

/** The lines of Python's output that an error shows, if Python did not say what went wrong. */
const LOG_LINES = 5;

export class Converter {
  readonly #options: ConverterOptions;
  /** Several candidates may share a conversion, or a Python that failed to install. */
  readonly #conversions = new Map<string, Promise<ConvertedFile | undefined>>();
  readonly #pythons = new Map<string, Promise<string>>();
  #described: Promise<object> | undefined;

  constructor(options: ConverterOptions) {
    this.#options = options;
  }

  /** Gives undefined if the conversion does not apply to this model, as quantizing a quantized one does not. */
  convert(conversion: Conversion, input: ConversionInput): Promise<ConvertedFile | undefined> {
    const converting = this.#conversions.get(conversion) ?? this.#convert(conversion, input);
    this.#conversions.set(conversion, converting);
    return converting;
  }

  /** Exports a `torch.export` program to ONNX, and returns the file's path. */
  async exportProgram(source: SourceFile): Promise<string> {
    const job = { source, may_free_batch: true };
    const { path = '', tools = {} } = await this.#run('onnx', job, ['torch', ...ONNX_TOOLS]);
    this.#conversions.set('onnx', Promise.resolve({ path, tools }));
    return path;
  }

  /** Runs a TorchScript file to find its outputs. Their dims leave out the batch axis, as those of `inputs` do. */
  async findOutputs(source: SourceFile, inputs: TensorConfig[]): Promise<Pick<ScriptResult, 'outputs' | 'fixedBatch'>> {
    return this.#run('outputs', { source, inputs: inputs.map((input) => describeTensor(input, true)) }, ['torch']);
  }

  async #convert(conversion: Conversion, input: ConversionInput): Promise<ConvertedFile | undefined> {
    const { source, mayFreeBatch } = input;
    const unchanged = { path: source.path, tools: {} };
    if (conversion === 'onnx' && source.kind === 'onnx' && !mayFreeBatch) return unchanged;
    const optional = input.config.input.find((each) => each.optional);
    if (optional && source.kind === 'torchscript' && conversion !== 'torchscript')
      throw invalid(
        `a traced model cannot have the optional input '${optional.name}'; require it in the config, or leave it out`,
      );
    const base = conversion.startsWith('onnx-') ? await this.convert('onnx', input) : undefined;
    const exporters: PythonPackage[] = isTreeFormat(source.kind) ? ['treelite'] : EXPORTERS[source.kind];
    const needed = base ? ONNX_TOOLS : conversion === 'onnx' ? [...exporters, ...ONNX_TOOLS] : exporters;
    this.#described ??= this.#describe(input);
    const job = { ...(await this.#described), source: base ? { kind: 'onnx', path: base.path } : source };
    const { path, tools, ...batch } = await this.#run(conversion, job, needed);
    if (!path) return conversion === 'onnx' ? unchanged : undefined;
    return { ...base, ...batch, path, tools: { ...base?.tools, ...tools } };
  }

  /** The members that the jobs for one model share. It saves the samples in the shapes that the runtime gets. */
  async #describe({ config, samples, hasGpu, mayFreeBatch }: ConversionInput): Promise<object> {
    const folder = join(this.#options.work, 'samples');
    await mkdir(folder, { recursive: true });
    const batches = config.max_batch_size > 0;
    const inputs = config.input.filter(
      ({ name, data_type }) => samples[0]?.inputs[name] && data_type !== 'TYPE_STRING',
    );
    const save = ({ inputs: given }: InferRequest, index: number) =>
      inputs.map(async (input, position) => {
        const tensor = given[input.name];
        const file = join(folder, `${index}-${position}`);
        if (!tensor || !ArrayBuffer.isView(tensor.data))
          throw invalid(`some samples lack the input '${input.name}'; give it in all or none`);
        await writeFile(file, tensor.data as Uint8Array);
        return { file, shape: reshape(tensor.shape, input, batches) };
      });
    const saved = [];
    for (const [index, sample] of samples.entries()) saved.push(await Promise.all(save(sample, index)));
    const parameters = [...config.parameters].map(([key, { string_value }]) => [key, string_value]);
    return {
      inputs: inputs.map((input) => describeTensor(input, batches)),
      outputs: config.output.map((output) => describeTensor(output, batches)),
      samples: saved,
      parameters: Object.fromEntries(parameters),
      tree_answer:
        config.backend === 'fil'
          ? readAnswerForm(config, new ParameterReader(config, {}, new DiagnosticCollector()))
          : {},
      has_gpu: hasGpu,
      may_free_batch: mayFreeBatch,
    };
  }

  #findPython(packages: PythonPackage[]): Promise<string> {
    const key = packages.join();
    const python =
      this.#pythons.get(key) ?? findPython(packages).then((found) => found ?? installPython(packages, this.#options));
    this.#pythons.set(key, python);
    return python;
  }

  async #run(conversion: Conversion | 'outputs', job: object, packages: PythonPackage[]): Promise<ScriptResult> {
    const { work, timeoutSeconds, signal, step } = this.#options;
    const python = await this.#findPython(packages);
    signal.throwIfAborted();
    step(conversion === 'outputs' ? 'finding the outputs' : `converting to ${conversion}`);
    const output = join(work, 'converted', conversion);
    const temporary = join(work, 'temporary');
    for (const folder of [output, temporary]) await mkdir(folder, { recursive: true });
    const jobFile = `${output}.json`;
    await writeFile(jobFile, JSON.stringify({ ...job, conversion, output, packages }));

    // It leads a process group, so that its compilers end with it.
    const child = spawn(python, ['-B', join(PACKAGE_ROOT, 'python/optimize'), jobFile], {
      cwd: temporary,
      env: { ...process.env, TMPDIR: temporary },
      detached: true,
    });
    const kill = () => killGroup(child);
    let isLate = false;
    const timer = setTimeout(() => {
      isLate = true;
      kill();
    }, timeoutSeconds * 1000);
    const unsubscribe = onAbort(signal, kill);
    const ended = new Promise<string>((resolve) => {
      child.on('error', ({ message }) => resolve(message));
      child.on('exit', (code, killedBy) => resolve(killedBy ?? `status ${code}`));
    }).finally(kill);
    const [printed, log, end] = await Promise.all([text(child.stdout), text(child.stderr), ended]);
    clearTimeout(timer);
    unsubscribe();
    signal.throwIfAborted();

    if (isLate) throw invalid(`converting to ${conversion} did not end within ${timeoutSeconds} s; raise --timeout`);
    const line = printed.split('\n').findLast((each) => each.startsWith('{"'));
    const result: ScriptResult | undefined = line ? JSON.parse(line) : undefined;
    if (result && !result.error) return result;
    const advice = end === 'SIGKILL' ? '; it may have run out of memory' : '';
    const lastLines = log.trim().split('\n').slice(-LOG_LINES).join('\n');
    throw invalid(
      `converting to ${conversion} failed: ${result?.error ?? `${python} ended with ${end}${advice}\n${lastLines}`}`.trim(),
    );
  }
}

/** A tensor with the dims that the runtime sees. */
function describeTensor({ name, data_type, dims, reshape }: TensorConfig, batches: boolean): object {
  return {
    name,
    datatype: wireType(data_type),
    dims: [...(batches ? [-1] : []), ...(reshape?.shape ?? dims).map(Number)],
  };
}

/** Applies an input's `reshape` to a request's shape. Variable sizes carry over in order. */
function reshape(shape: readonly number[], input: TensorConfig, batches: boolean): readonly number[] {
  if (!input.reshape) return shape;
  const free = shape.slice(Number(batches)).filter((_, axis) => input.dims[axis] === -1n);
  return [
    ...shape.slice(0, Number(batches)),
    ...input.reshape.shape.map((size) => (size === -1n ? (free.shift() ?? 1) : Number(size))),
  ];
}
