/** A model in a folder, as `save_pretrained`, `git clone` or `hf download` leaves it. The folder is only read. */

import { constants } from 'node:fs';
import { chmod, copyFile, mkdir, stat } from 'node:fs/promises';
import { basename, dirname, join, posix, resolve } from 'node:path';
import { parse } from 'yaml';
import { invalid } from '../../base/errors.js';
import { kindOf, list, readText } from '../../base/files.js';
import { isRecord } from '../../base/rules.js';
import { type ModelCard, ModelSource, type SourceFile } from './source.js';

/** How many levels of folders are listed below the model's own. `onnx/int8/model.onnx` takes two. */
const MAX_DEPTH = 2;

/** No pointer file of Git LFS is larger. */
const MAX_POINTER_BYTES = 1024;

/** Whether `path` is a folder with the files that mark a model, and not one that only shares a hub model's name. */
export async function holdsModel(path: string): Promise<boolean> {
  const names = [...(await list(path)), ...(await list(join(path, 'onnx')))];
  return names.some((name) => name === 'config.json' || name === 'modules.json' || /\.(onnx|gguf)$/.test(name));
}

/** The default name for the model in `path`. In the hub client's cache, the folder itself is named for a commit. */
export function nameOfFolder(path: string): string {
  return /\/models--[^/]+--([^/]+)\/snapshots\/\w+$/.exec(resolve(path))?.[1] ?? basename(resolve(path));
}

export class LocalFolder extends ModelSource {
  readonly files = new Map<string, SourceFile>();

  /**
   * `repository` is left out if it lies inside, so that an earlier pull's files are not taken for the model's.
   * `levels` of folders are listed below it.
   */
  static async open(path: string, repository?: string, levels = MAX_DEPTH): Promise<LocalFolder> {
    const folder = new LocalFolder(resolve(path), undefined, await readCard(join(path, 'README.md')));
    await folder.#list('.', levels, repository && resolve(repository));
    return folder;
  }

  async save(file: SourceFile, target: string): Promise<void> {
    if (file.size !== undefined && file.size <= MAX_POINTER_BYTES) await this.readText(file);
    await mkdir(dirname(target), { recursive: true });
    await copyFile(join(this.id, file.path), target, constants.COPYFILE_FICLONE);
    // A copy has its original's mode, which may keep out the server's user, or this one's edits.
    await chmod(target, (await stat(dirname(target))).mode & 0o666);
  }

  protected async readText({ path }: SourceFile): Promise<string> {
    const content = await readText(join(this.id, path));
    if (!content.startsWith('version https://git-lfs')) return content;
    throw invalid(`${path} of ${this.id} is only a Git LFS pointer; run \`git lfs install && git lfs pull\` there`);
  }

  async #list(folder: string, levels: number, excluded: string | undefined): Promise<void> {
    for (const name of await list(join(this.id, folder))) {
      const path = posix.join(folder, name);
      if (name.startsWith('.') || join(this.id, path) === excluded) continue;
      const stats = await stat(join(this.id, path)).catch(() => undefined);
      if (stats?.isFile()) this.files.set(path, { path, size: stats.size });
      // A folder that cannot be read, such as lost+found, holds nothing of the model's.
      else if (stats?.isDirectory() && levels > 0) await this.#list(path, levels - 1, excluded).catch(() => {});
    }
  }
}

/** Reads the YAML at the top of a model card, from which the hub takes its tags. */
async function readCard(file: string): Promise<ModelCard> {
  const content = (await kindOf(file)) === 'file' ? await readText(file) : '';
  const card = parseFrontMatter(content);
  return {
    task: card.pipeline_tag,
    baseModel: card.base_model,
    isTrained: ['finetune', 'adapter', 'merge'].includes(String(card.base_model_relation)),
  };
}

function parseFrontMatter(content: string): Record<string, unknown> {
  try {
    const value: unknown = parse(/^---\n(.*?)\n---/s.exec(content)?.[1] ?? '', { logLevel: 'error' });
    return isRecord(value) ? value : {};
  } catch {
    // The hub, too, serves a model whose card it cannot read.
    return {};
  }
}
