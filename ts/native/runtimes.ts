/** Loads runtimes and opens models with them, in this process or in worker processes. */

import type { ScriptNotice, ScriptSlot, ScriptTask, ServerLink, SlotSettings } from './addon.js';
import type { Dispatcher } from './dispatcher.js';
import { addon } from './loader.js';

export type RuntimeCalls = ReturnType<typeof runtimeCalls>;

export function runtimeCalls(dispatcher: Dispatcher) {
  return {
    ...dispatcher.asyncMethods(
      'preload',
      'loadOnnxRuntime',
      'loadTorch',
      'loadOpenVino',
      'loadTensorFlow',
      'tensorRtVersion',
      'loadTensorRt',
      'loadTensorRtPlugins',
      'buildEngine',
      'openIdentity',
      'openOnnx',
      'openTorch',
      'openOpenVino',
      'openTensorFlow',
      'openTensorRt',
      'openPython',
      'openIsolated',
      'serveServer',
      'openTokenizer',
      'openImage',
      'openPooling',
      'openClassifier',
      'openEntities',
    ),
    ...dispatcher.syncMethods('openRepeat', 'openEnsemble', 'openScript'),

    /** Makes this thread the one that runs a JavaScript instance. Resolves when its model is unloaded, or at `detach`. */
    occupy(slotId: number, onWork: (work: ScriptTask | ScriptNotice) => void): Promise<void> {
      return new Promise((resolve) => dispatcher.expect(dispatcher.handle.occupy(slotId), () => resolve(), onWork));
    },

    /** Gives up the occupied slot and cancels this thread's requests, without settling any promise. */
    vacate(): void {
      dispatcher.handle.detach();
    },

    /** In an isolated model's worker process, sends this engine's requests to the server over `link`. */
    adoptLink(link: ServerLink, instances: number): void {
      link.adopt(dispatcher.handle, instances);
    },
  };
}

/** Makes the slot of one JavaScript instance, which a thread then occupies. */
export function createScriptSlot(settings: SlotSettings): ScriptSlot {
  return new (addon().ScriptSlot)(settings);
}

/** Connects an isolated model's worker process to the server that started it. */
export function connectToServer(): ServerLink {
  return new (addon().ServerLink)();
}
