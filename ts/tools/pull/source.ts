/** Where a model's files come from: a repository on the hub, or a folder. */

import { posix } from 'node:path';
import { invalid, messageOf } from '../../base/errors.js';
import { isRecord } from '../../base/rules.js';

export interface SourceFile {
  /** The file's path within its source. */
  path: string;
  size: number | undefined;
}

/** Called as a file arrives, last with `isDone`. */
export type DownloadProgressCallback = (file: SourceFile, received: number, isDone: boolean) => void;

/** What a model card says of its model. */
export interface ModelCard {
  /** The tag for the model's task, such as `text-classification`. */
  task: unknown;
  baseModel: unknown;
  /** Whether the card says that the model was trained from its base. */
  isTrained: boolean;
}

const TRAINED_WEIGHTS = /(\.(safetensors|h5|msgpack|ckpt|pth?)|(^|\/)(pytorch|adapter)_model[^/]*\.bin)$/;

/** The weights that transformers loads, in its order of preference. An index lists the shards of a large model. */
const PYTORCH_WEIGHTS = ['model.safetensors', 'pytorch_model.bin'].flatMap((name) => [name, `${name}.index.json`]);

export function isModelId(id: string): boolean {
  return /^\w[\w.-]*\/\w[\w.-]*$/.test(id);
}

/** The files of one model. */
export abstract class ModelSource {
  /** The model's name on the hub, or its folder. */
  readonly id: string;
  /** Undefined for a folder. */
  readonly commit: string | undefined;
  readonly task: string | undefined;
  abstract readonly files: ReadonlyMap<string, SourceFile>;
  readonly #base: string | undefined;
  readonly #parsed = new Map<string, Promise<unknown>>();

  protected constructor(id: string, commit: string | undefined, { task, baseModel, isTrained }: ModelCard) {
    this.id = id;
    this.commit = commit;
    this.task = typeof task === 'string' ? task : undefined;
    const [base, ...more] = [baseModel].flat();
    this.#base = typeof base === 'string' && isModelId(base) && more.length === 0 && !isTrained ? base : undefined;
  }

  /** Puts a copy of the file at `target`, and makes its folder. */
  abstract save(file: SourceFile, target: string): Promise<void>;

  protected abstract readText(file: SourceFile): Promise<string>;

  /**
   * The model that this is a conversion of. One that it was trained from does not count. The hub tags a fine-tune as
   * `quantized` once it has an ONNX file, so weights in a training framework's format are what tell the two apart.
   */
  get original(): string | undefined {
    return [...this.files.keys()].some((path) => TRAINED_WEIGHTS.test(path)) ? undefined : this.#base;
  }

  /** The PyTorch weights in `folder`: their one file, or the index of their shards. */
  findWeights(folder: string): SourceFile | undefined {
    return PYTORCH_WEIGHTS.flatMap((name) => this.files.get(posix.join(folder, name)) ?? [])[0];
  }

  /** The files that hold the PyTorch weights in `folder`, if it has any. */
  async listWeights(folder: string): Promise<SourceFile[]> {
    const weights = this.findWeights(folder);
    if (!weights?.path.endsWith('.json')) return weights ? [weights] : [];
    const index = await this.readJson(weights);
    const shards = isRecord(index) && isRecord(index.weight_map) ? Object.values(index.weight_map) : [];
    return [...new Set(shards.map(String))].map((name) => {
      const shard = this.files.get(posix.join(folder, name));
      if (shard && posix.basename(name) === name) return shard;
      throw invalid(`${weights.path} lists ${name}, which ${this.id} lacks; pull a complete copy of the model`);
    });
  }

  /** Parses a file, which is read only once. */
  readJson(file: SourceFile): Promise<unknown> {
    const parsed = this.#parsed.get(file.path) ?? this.#parse(file);
    this.#parsed.set(file.path, parsed);
    return parsed;
  }

  async #parse(file: SourceFile): Promise<unknown> {
    const content = await this.readText(file);
    try {
      // Python writes NaN and Infinity, which JSON does not allow.
      return JSON.parse(content.replaceAll(/(?<=[:[,]\s*)(-?Infinity|NaN)(?=\s*[,\]}])/g, 'null'));
    } catch (error) {
      throw invalid(`${file.path} of ${this.id} is not JSON: ${messageOf(error)}`);
    }
  }
}
