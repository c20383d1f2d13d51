/**
 * Records a Python or JavaScript model's files as they were at load. Such a model finds its imports and writes its
 * caches relative to its own path, so it cannot run from a copy. Instead its sources are copied for its imports to
 * read, and a restart checks that the other files are unchanged. The record is read by
 * `ts/backends/javascript/loaded-files.ts` and `python/nereid_worker/loaded_files.py`.
 */

import type { BigIntStats } from 'node:fs';
import { copyFile, readFile, rename, stat, writeFile } from 'node:fs/promises';
import { extname, join, resolve } from 'node:path';
import { messageOf } from '../../base/errors.js';
import { list } from '../../base/files.js';
import { isClutter } from '../../repository/layout.js';
import { ScratchFolder, temporaryPlace } from '../../repository/scratch.js';
import { isVersion } from '../../repository/versions.js';
import type { BackendConfigureContext, ModelOpener, OpenedModel, OpenModelRequest } from '../backend.js';
import { hashOf, type ModelFileRecord, RECORD, stampOf } from '../javascript/loaded-files.js';
import { MAP_WEIGHTS } from '../private-weights.js';

/**
 * Files that may change without stopping a restart: installed packages, notes, and what native code typically writes,
 * since an instance can only track writes from its own language.
 */
const UNCHECKED = /^(node_modules|site-packages|readme(\.\w+)?)$|cache|\.(log|db|sqlite3?)(-\w+)?$/i;

/**
 * The most sources that are copied, so that vendored packages do not slow a load. The deepest ones are only checked.
 */
const MAX_COPIES = 1000;

/** How much is hashed, so that a file that is touched or copied over with the same bytes does not stop a restart. */
const MAX_HASHED_BYTES = 64 << 20;

interface ListedFile extends ModelFileRecord {
  size: number;
}

export function recordingFiles(
  { parameters, report }: BackendConfigureContext,
  sources: RegExp,
  open: ModelOpener,
): ModelOpener {
  const isInPlace = parameters.boolean(MAP_WEIGHTS);
  return async (request) => {
    if (isInPlace || request.isPrivate || request.definition || request.isIsolated) return open(request);
    const warn = (error: unknown) => {
      const problem = `model '${request.config.name}' will follow later writes to its files: ${messageOf(error)}`;
      report.warning('ignored', undefined, problem);
    };
    const scratch = await ScratchFolder.create(temporaryPlace()).catch(warn);
    if (!scratch) return open(request);
    let opened: OpenedModel | undefined;
    try {
      const files = await listFiles(request, sources);
      await copySources(files, sources, scratch.path);
      await hashSmallFiles(files.filter(({ copy }) => !copy));
      opened = await open({ ...request, recordFolder: scratch.path });
      if (opened) await record(files, request, scratch.path).catch((error) => warn(scratch.explain(error)));
      return opened && { ...opened, snapshot: scratch };
    } finally {
      if (!opened) await scratch.remove();
    }
  };
}

/**
 * Lists the version's files and those beside the version folders, shallowest first. Configs are left out, since no
 * instance reads them.
 */
async function listFiles({ folder, version }: OpenModelRequest, sources: RegExp): Promise<ListedFile[]> {
  const root = resolve(folder);
  const isOthers = (parent: string, name: string) =>
    parent === root
      ? name === 'config.pbtxt' || (isVersion(name) && name !== version)
      : parent === join(root, 'configs') && name.endsWith('.pbtxt');
  const files: ListedFile[] = [];
  const folders = [{ path: root, above: [] as bigint[] }];
  for (const { path: parent, above } of folders) {
    const names = (await list(parent).catch(() => [])).filter((name) => !isOthers(parent, name));
    const found = names
      .filter((name) => !isClutter(name))
      .map(async (name) => ({ name, stats: await statOf(join(parent, name)) }));
    for (const { name, stats } of await Promise.all(found)) {
      const path = join(parent, name);
      if (!stats || (UNCHECKED.test(name) && !(stats.isFile() && sources.test(name)))) continue;
      if (stats.isFile()) files.push({ path, stamp: stampOf(stats), size: Number(stats.size) });
      else if (stats.isDirectory() && !above.includes(stats.ino)) folders.push({ path, above: [...above, stats.ino] });
    }
  }
  return files;
}

async function copySources(files: ModelFileRecord[], sources: RegExp, folder: string): Promise<void> {
  const copy = async (file: ModelFileRecord, index: number) => {
    const target = join(folder, `${index}${extname(file.path)}`);
    // A source that cannot be copied is checked for changes instead.
    file.copy = await copyFile(file.path, target).then(
      () => target,
      () => undefined,
    );
  };
  await Promise.all(
    files
      .filter(({ path }) => sources.test(path))
      .slice(0, MAX_COPIES)
      .map(copy),
  );
}

async function hashSmallFiles(files: ListedFile[]): Promise<void> {
  let total = 0;
  for (const file of files.toSorted((a, b) => a.size - b.size).slice(0, MAX_COPIES)) {
    total += file.size;
    if (total > MAX_HASHED_BYTES) break;
    file.hash = await readFile(file.path).then(hashOf, () => undefined);
  }
}

/**
 * What changed during the load is left out, as the model's own work. But no model rewrites its own entry file, so if
 * that changed, a new release was arriving.
 */
async function record(before: ListedFile[], request: OpenModelRequest, folder: string): Promise<void> {
  const stamps = await Promise.all(before.map(async ({ path }) => stampOf(await statOf(path))));
  const changed = new Set(before.filter(({ stamp }, index) => stamp !== stamps[index]).map(({ path }) => path));
  const isNewRelease = changed.has(resolve(request.folder, request.version, request.config.default_model_filename));
  const files = isNewRelease ? before : before.filter(({ path }) => !changed.has(path));
  const loaded = files.map(({ size: _, ...file }): ModelFileRecord => file);
  await writeFile(join(folder, 'unfinished'), JSON.stringify(loaded));
  await rename(join(folder, 'unfinished'), join(folder, RECORD));
}

function statOf(path: string): Promise<BigIntStats | undefined> {
  return stat(path, { bigint: true }).catch(() => undefined);
}
