import { register } from 'node:module';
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
  register('./hooks.js', import.meta.url, { data: recordFolder });
  const { default: definition } = await import(pathToFileURL(file).href);
  if (!definition) throw invalid(`${file} has no default export; write \`export default defineModel({ … })\``);
  return definition;
}
