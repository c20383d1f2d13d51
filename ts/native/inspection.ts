/** Reads model files without running them. */

import type { EngineCallDispatcher } from './dispatcher.js';

export type ModelFileInspectionCalls = ReturnType<typeof inspectionCalls>;

export function inspectionCalls(dispatcher: EngineCallDispatcher) {
  return {
    ...dispatcher.asyncMethods('inspect', 'readGraph'),
  };
}
