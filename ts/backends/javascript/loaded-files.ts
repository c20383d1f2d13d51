/** An instance's view of the record of its model's files. `python/nereid_worker/loaded_files.py` does the same. */

import { createHash } from 'node:crypto';
import fs, { type BigIntStats } from 'node:fs';
import Module, { syncBuiltinESMExports } from 'node:module';
import { basename, dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const RECORD = 'files.v1.json';
/** The real paths that the model's instances have written to, each followed by a NUL. */
const WRITTEN = 'written.v1';

export const SCRIPT_SOURCES = /\.(m?[jt]s|cjs)$/;

/** One of a model's files as it was at load, so that a later change can be detected. */
export interface ModelFileRecord {
  path: string;
  stamp: string;
  /** The path of the file's copy. Only source files are copied. */
  copy?: string | undefined;
  /** Set for a small file that has no copy. */
  hash?: string | undefined;
}

/** The original functions, taken before `noteWrites` wraps them. */
const { appendFileSync, existsSync, readFileSync, realpathSync, statSync } = fs;

/**
 * A file's size and modification time. The inode and change time are left out, since links, `chmod` and some mounts
 * alter them.
 */
export function stampOf(stats: BigIntStats | undefined): string {
  return stats ? `${stats.size} ${stats.mtimeNs}` : '';
}

export function hashOf(bytes: Buffer): string {
  return createHash('sha256').update(bytes).digest('hex');
}

/** Keeps a new instance to the files that its model was loaded from. */
export class ModelFileChangeGuard {
  readonly #folder: string;
  #byRealPath: Map<string, ModelFileRecord> | undefined;

  constructor(folder: string) {
    this.#folder = folder;
  }

  /** Throws if a new instance would not be the model that was loaded. */
  check(): void {
    const written = this.#written();
    for (const [real, file] of this.#files() ?? []) {
      if (written.has(real) || !hasChanged(file) || (file.copy && existsSync(file.path))) continue;
      const fix = 'load the model again, or if it is meant to change, set the parameter nereid.map_weights to "true"';
      throw Object.assign(new Error(`${file.path} has changed since the model was loaded; ${fix}`), {
        stack: undefined,
      });
    }
  }

  /** The copy to import in place of a source file that was changed by something other than the model. */
  copyOf(path: string): string | undefined {
    const file = this.#files()?.get(path);
    return file?.copy && hasChanged(file) && !this.#written().has(path) ? file.copy : undefined;
  }

  /** Makes `require` read the copies too, since module hooks do not see it. */
  redirectRequire(): void {
    const prototype = Module.prototype as unknown as {
      _compile(text: string, path: string, ...rest: unknown[]): unknown;
    };
    const compile = prototype._compile;
    const copyOf = this.copyOf.bind(this);
    prototype._compile = function (text, path, ...rest) {
      const copy = copyOf(path);
      return compile.call(this, copy ? readFileSync(copy, 'utf8') : text, path, ...rest);
    };
  }

  /** Records the files that the model itself writes, so that changes to those do not stop a restart. */
  noteWrites(): void {
    const noted = new Set<string>();
    const note = (target: unknown) => {
      if (typeof target !== 'string' && !(target instanceof URL)) return;
      const path = realPath(target instanceof URL ? fileURLToPath(target) : target);
      if (noted.has(path) || this.#files()?.has(path) === false) return;
      noted.add(path);
      appendFileSync(join(this.#folder, WRITTEN), `${path}\0`);
    };
    const wrap = (owner: Record<string, unknown>, name: string, targets: (args: unknown[]) => unknown[]) => {
      owner[name] = new Proxy(owner[name] as () => unknown, {
        apply(original, self, args) {
          try {
            targets(args).forEach(note);
          } catch {
            // The model's own call must go on.
          }
          return Reflect.apply(original, self, args);
        },
      });
    };
    for (const [name, targets] of Object.entries(WRITERS)) {
      for (const variant of [name, `${name}Sync`]) wrap(fs, variant, targets);
      wrap(fs.promises, name, targets);
    }
    syncBuiltinESMExports();
  }

  /** The recorded files, by real path. Undefined until the load has ended. */
  #files(): Map<string, ModelFileRecord> | undefined {
    const record = join(this.#folder, RECORD);
    if (!this.#byRealPath && existsSync(record)) {
      const files: ModelFileRecord[] = JSON.parse(readFileSync(record, 'utf8'));
      this.#byRealPath = new Map(files.map((file) => [realPath(file.path), file]));
    }
    return this.#byRealPath;
  }

  #written(): Set<string> {
    const journal = join(this.#folder, WRITTEN);
    return new Set(existsSync(journal) ? readFileSync(journal, 'utf8').split('\0') : []);
  }
}

const first = ([path]: unknown[]) => [path];
const isForWriting = (flags: unknown) =>
  typeof flags === 'number'
    ? flags & (fs.constants.O_WRONLY | fs.constants.O_RDWR)
    : typeof flags === 'string' && /[wa+]/.test(flags);

/** The functions of `node:fs` that change files, and which of their arguments those are. */
const WRITERS: Record<string, (args: unknown[]) => unknown[]> = {
  open: ([path, flags]) => (isForWriting(flags) ? [path] : []),
  writeFile: first,
  appendFile: first,
  truncate: first,
  unlink: first,
  rm: first,
  copyFile: ([, target]) => [target],
  rename: ([source, target]) => [source, target],
};

function hasChanged({ path, stamp, hash }: ModelFileRecord): boolean {
  if (!existsSync(path)) return true;
  const stats = statSync(path, { bigint: true });
  if (stamp === stampOf(stats)) return false;
  return !(hash && stamp.startsWith(`${stats.size} `) && hash === hashOf(readFileSync(path)));
}

/**
 * Whether resolving an existing file's links leads to that same file. It does not through `/proc/PID/root`, by which
 * KServe's `oci://` storage reaches into another container.
 */
export function hasRealPath(path: string): boolean {
  try {
    const [given, real] = [statSync(path), statSync(realpathSync.native(path))];
    return given.dev === real.dev && given.ino === real.ino;
  } catch {
    return false;
  }
}

/** Resolves links in a path, even if the file does not exist. */
function realPath(path: string): string {
  if (existsSync(path)) return hasRealPath(path) ? realpathSync.native(path) : path;
  return dirname(path) === path ? path : join(realPath(dirname(path)), basename(path));
}
