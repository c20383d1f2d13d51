/**
 * Module hooks for a model's thread: TypeScript on any Node, Nereid's own modules from any folder, and sources as they
 * were loaded. `next` gives a promise under `register` and a value under `registerHooks`, and each hook does the same.
 */

import { readFileSync } from 'node:fs';
import type { InitializeHook, LoadFnOutput, LoadHook, ResolveHook } from 'node:module';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { require } from '../../base/package.js';
import { ModelFileChangeGuard } from './loaded-files.js';

let loaded: ModelFileChangeGuard | undefined;

export const initialize: InitializeHook<string | undefined> = (recordFolder) => {
  loaded = recordFolder ? new ModelFileChangeGuard(recordFolder) : undefined;
};

export const resolve: ResolveHook = (specifier, context, next) => {
  // Resolve to the running copy of Nereid, whatever is installed beside the model, so that its errors are of our
  // classes.
  if (/^nereid-server(\/|$)/.test(specifier)) return next(specifier, { ...context, parentURL: import.meta.url });
  return recover(
    () => next(specifier, context),
    (error) => {
      if (!specifier.startsWith('.') || !/\.m?ts$/.test(context.parentURL ?? '')) throw error;
      // TypeScript lets an import name the file that it would be compiled to, or leave its extension out.
      const source = /\.m?js$/.test(specifier) ? specifier.replace(/js$/, 'ts') : `${specifier}.ts`;
      return recover(
        () => next(source, context),
        () => {
          throw error;
        },
      );
    },
  );
};

/** Runs `attempt`, and `fallback` if it throws or rejects. */
function recover<T>(attempt: () => T | Promise<T>, fallback: (error: unknown) => T | Promise<T>): T | Promise<T> {
  try {
    const result = attempt();
    return result instanceof Promise ? result.catch(fallback) : result;
  } catch (error) {
    return fallback(error);
  }
}

export const load: LoadHook = (url, context, next) => {
  const copy = url.startsWith('file:') ? loaded?.copyOf(fileURLToPath(url)) : undefined;
  if (!/^file:.*\.m?ts$/.test(url)) {
    if (!copy) return next(url, context);
    // With `responseURL`, the module keeps its own address.
    const keepAddress = (module: LoadFnOutput) => ({ ...module, responseURL: url });
    const result = next(pathToFileURL(copy).href, context);
    return result instanceof Promise ? result.then(keepAddress) : keepAddress(result);
  }
  const { transformSync }: typeof import('@swc/wasm-typescript') = require('@swc/wasm-typescript');
  const filename = fileURLToPath(url);
  const text = readFileSync(copy ?? filename, 'utf8');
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
