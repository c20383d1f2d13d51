import Module from 'node:module';
import { pathToFileURL } from 'node:url';
import { invalid } from '../../base/errors.js';
import type { ModelDefinition } from '../../protocol/model-definition.js';
import { ModelFileChangeGuard } from './loaded-files.js';

/**
 * Imports a model file. It changes how the whole thread imports, so call it only on a thread that is the model's alone.
 */
export async function importDefinition(file: string, recordFolder: string | undefined): Promise<ModelDefinition> {
  process.setSourceMapsEnabled(true);
  const loaded = recordFolder ? new ModelFileChangeGuard(recordFolder) : undefined;
  loaded?.check();
  loaded?.redirectRequire();
  loaded?.noteWrites();
  await installHooks(recordFolder);
  const { default: definition } = await import(pathToFileURL(file).href);
  if (!definition) throw invalid(`${file} has no default export; write \`export default defineModel({ … })\``);
  return definition;
}

/** Node 26 deprecates `register`, and Node 20 lacks `registerHooks`. */
async function installHooks(recordFolder: string | undefined): Promise<void> {
  if (Number.parseInt(process.versions.node, 10) < 26)
    return Module.register('./hooks.js', import.meta.url, { data: recordFolder });
  const { initialize, resolve, load } = await import('./hooks.js');
  initialize(recordFolder);
  (Module as unknown as { registerHooks(hooks: object): void }).registerHooks({ resolve, load });
}
