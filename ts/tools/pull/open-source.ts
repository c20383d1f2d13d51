/** Opens the model that a pull names, and the hub only if something is needed from it. */

import { posix } from 'node:path';
import { codeOf, invalid, messageOf, NereidError } from '../../base/errors.js';
import { kindOf } from '../../base/files.js';
import { DownloadCache } from './download-cache.js';
import { HubClient, type HubOptions } from './hub.js';
import { isOffline } from './hub-settings.js';
import { holdsModel, LocalFolder, nameOfFolder } from './local-folder.js';
import { HubRepositorySnapshot } from './snapshot.js';
import { type DownloadProgressCallback, isModelId, type ModelSource } from './source.js';

/** A model as the command line names it. */
export interface ModelLocation {
  /** A name on the hub, or a folder's path. */
  id: string;
  isFolder: boolean;
  defaultName: string;
  /** The ONNX or GGUF file within the folder, if that is what was named. */
  file?: string;
  /** What follows a colon in a name on the hub, as llama.cpp and Ollama take it. */
  quantization?: string | undefined;
}

/** A folder that holds a model counts before a hub name that is spelt the same, as in transformers. */
export async function locateModel(given: string): Promise<ModelLocation> {
  const id = given.replace(/^(https:\/\/)?(huggingface|hf)\.co\//, '');
  const kind = id === given ? await kindOf(given) : 'missing';
  if (kind === 'folder' && (!isModelId(id) || (await holdsModel(id))))
    return { id, isFolder: true, defaultName: nameOfFolder(id) };
  if (kind === 'file' && /\.(onnx|gguf)$/.test(id))
    return {
      id: posix.dirname(id),
      isFolder: true,
      defaultName: posix.parse(id).name.replace(/-\d{5}-of-\d{5}$/, ''),
      file: posix.basename(id),
    };
  if (kind === 'file')
    throw invalid(
      `${given} is a file; name the model's folder or its ONNX or GGUF file, or add one file with \`nereid init\``,
    );
  const [, repository = '', quantization] = /^(.*?)(?::(\w+))?$/s.exec(id) ?? [];
  if (isModelId(repository))
    return {
      id: repository,
      isFolder: false,
      defaultName: posix.basename(repository).replace(/-gguf$/i, ''),
      quantization,
    };
  throw invalid(`'${given}' is not OWNER/MODEL, such as intfloat/e5-small-v2, nor a folder`);
}

export interface SourceOptions extends HubOptions {
  repository: string;
  revision?: string;
  progress: DownloadProgressCallback;
}

/** The sources of one pull, with the connection and the downloads that they share. */
export class Sources {
  readonly #location: ModelLocation;
  readonly #options: SourceOptions;
  readonly #downloads: DownloadCache;
  #hub: HubClient | undefined;

  constructor(location: ModelLocation, options: SourceOptions) {
    this.#location = location;
    this.#options = options;
    this.#downloads = new DownloadCache(options.progress);
  }

  async openModel(): Promise<ModelSource> {
    const { id, isFolder, file } = this.#location;
    const { repository, revision } = this.#options;
    if (!isFolder) return this.#openSnapshot(id, revision);
    if (revision) throw invalid(`--revision is for a model on the hub, and ${id} is a folder; leave it out`);
    // A lone file may lie in any folder, such as one of a data set.
    return LocalFolder.open(id, repository, file ? 0 : undefined);
  }

  /** Opens the model that the pulled one was converted from. Gives undefined if the hub has none by that name. */
  async openOriginal(id: string): Promise<ModelSource | undefined> {
    const { isFolder } = this.#location;
    if (isFolder && isOffline()) return undefined;
    return this.#openSnapshot(id).catch((error) => {
      if (codeOf(error) === 'NOT_FOUND') return undefined;
      if (!isFolder) throw error;
      const problem = `the folder's model card names its original, ${id}, which may have settings that it lacks`;
      const help = "or set HF_HUB_OFFLINE=1 to use only the folder's files";
      throw new NereidError(codeOf(error), `${problem}: ${messageOf(error)}`, { help, cause: error });
    });
  }

  /** Downloads are kept for the next run unless the pull has succeeded. */
  async close(hasSucceeded: boolean): Promise<void> {
    await this.#hub?.close();
    await this.#downloads.close(hasSucceeded);
  }

  async #openSnapshot(id: string, revision?: string): Promise<HubRepositorySnapshot> {
    this.#hub ??= await HubClient.connect(this.#options);
    return HubRepositorySnapshot.open(this.#hub, this.#downloads, id, revision);
  }
}
