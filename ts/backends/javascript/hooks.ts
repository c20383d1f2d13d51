/** Module hooks for a model's thread: TypeScript on any Node, Nereid's own modules from any folder, and sources as they were loaded. */

import { readFile } from 'node:fs/promises';
import type { InitializeHook, LoadHook, ResolveHook } from 'node:module';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { require } from '../../base/package.js';
import { ModelFileChangeGuard } from './loaded-files.js';

let loaded: ModelFileChangeGuard | undefined;

export const initialize: InitializeHook<string | undefined> = (recordFolder) => {
  loaded = recordFolder ? new ModelFileChangeGuard(recordFolder) : undefined;
};

export const resolve: ResolveHook = async (specifier, context, next) => {
  // Resolve to the running copy of Nereid, whatever is installed beside the model, so that its errors are of our
  // classes.
  if (/^nereid-server(\/|$)/.test(specifier)) return next(specifier, { ...context, parentURL: import.meta.url });
  try {
    return await next(specifier, context);
  } catch (error) {
    if (!specifier.startsWith('.') || !/\.m?ts$/.test(context.parentURL ?? '')) throw error;
    // TypeScript lets an import name the file that it would be compiled to, or leave its extension out.
    const source = /\.m?js$/.test(specifier) ? specifier.replace(/js$/, 'ts') : `${specifier}.ts`;
    return Promise.resolve(next(source, context)).catch(() => Promise.reject(error));
  }
};

export const load: LoadHook = async (url, context, next) => {
  const copy = url.startsWith('file:') ? loaded?.copyOf(fileURLToPath(url)) : undefined;
  if (!/^file:.*\.m?ts$/.test(url)) {
    if (!copy) return next(url, context);
    // With `responseURL`, the module keeps its own address.
    return { ...(await next(pathToFileURL(copy).href, context)), responseURL: url };
  }
  const { transformSync }: typeof import('@swc/wasm-typescript') = require('@swc/wasm-typescript');
  const filename = fileURLToPath(url);
  const text = await readFile(copy ?? filename, 'utf8');
  try {
    const transform = { noEmptyExport: true };
    const { code, map = '' } = transformSync(text, { mode: 'transform', filename, sourceMap: true, transform });
    const source = `${code}\n//# sourceMappingURL=data:application/json;base64,${Buffer.from(map).toString('base64')}`;
    return { format: 'module', source, shortCircuit: true };
  } catch (error) {
    const { message = error, startLine, snippet = '' } = error as Record<string, unknown>;
    throw new SyntaxError(`${filename}:${startLine}: ${message}\n${snippet}`.trimEnd());
  }
};
