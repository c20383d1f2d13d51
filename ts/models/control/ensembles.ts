/** Which models an ensemble needs, read from the repository before anything is loaded. */

import { Report } from '../../base/diagnostic.js';
import { membersOf } from '../../config/ensemble.js';
import type { ModelFolder } from '../../repository/folder.js';
import { type ReadModelOptions, readModel } from '../../repository/folder.js';

/** None for any other model, and for one whose config is at fault, as its load will say. A store's fault is thrown. */
export async function readMembers(folder: ModelFolder, options: ReadModelOptions): Promise<string[]> {
  const read = (path: string) => readModel({ ...folder, path }, options, new Report()).catch(() => undefined);
  const model = await (folder.remote ? folder.remote.withConfigs(read) : read(folder.path));
  return model ? membersOf(model.config) : [];
}

/** A way from the last of `path` back to an ensemble on it, if there is one. */
export async function findCircle(
  path: string[],
  members: string[],
  membersOfModel: (name: string) => Promise<string[]>,
): Promise<string[] | undefined> {
  for (const name of members) {
    if (path.includes(name)) return [...path.slice(path.indexOf(name)), name];
    const circle = await findCircle([...path, name], await membersOfModel(name), membersOfModel);
    if (circle) return circle;
  }
  return undefined;
}
