/** Reads model files without running them. */

import type { Dispatcher } from './dispatcher.js';

export type ModelFileInspectionCalls = ReturnType<typeof inspectionCalls>;

export function inspectionCalls(dispatcher: Dispatcher) {
  return {
    ...dispatcher.asyncMethods('inspect', 'readGraph'),
  };
}
