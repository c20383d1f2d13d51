/** Loads runtimes and opens models with them, in this process or in worker processes. */

import type {
  BackendOptions,
  EngineBuildRequest,
  engineBuild,
  InstanceFilesAndDevices,
  ScriptInstanceSettings,
  ScriptInstanceSlot,
  ScriptTask,
  ServerConnectionHandle,
  StagedModel,
  TaskCancelOrAckNotice,
} from './addon.js';
import type { EngineCallDispatcher } from './dispatcher.js';
import { addon } from './loader.js';

export type BackendRuntimeCalls = ReturnType<typeof runtimeCalls>;

/** Writes fractions as text, which `crates/node/src/backends/options.rs` parses exactly. */
function optionsJson(options: unknown): string {
  return JSON.stringify(options, (_, value) =>
    typeof value === 'number' && !Number.isInteger(value) ? { $float: [String(value)] } : value,
  );
}

export function runtimeCalls(dispatcher: EngineCallDispatcher) {
  const withJson = dispatcher.asyncMethods('open', 'buildEngine');
  return {
    ...dispatcher.asyncMethods(
      'preload',
      'loadRuntime',
      'quantizeGguf',
      'tensorRtVersion',
      'loadTensorRt',
      'loadTensorRtPlugins',
      'openPython',
      'openIsolated',
      'serveServer',
    ),
    ...dispatcher.syncMethods('openEnsemble', 'openScript'),

    /** Opens a model with a backend of the addon. The type of `options` is generated from that backend's crate. */
    open<Name extends keyof BackendOptions>(
      backend: Name,
      source: InstanceFilesAndDevices,
      options: BackendOptions[Name],
    ): Promise<StagedModel> {
      return withJson.open(backend, source, optionsJson(options));
    },

    /** Builds a TensorRT engine from an ONNX file. */
    buildEngine(build: EngineBuildRequest, options: engineBuild.BuildOptions): Promise<void> {
      return withJson.buildEngine(build, optionsJson(options));
    },

    /** Makes this thread the one that runs a JavaScript instance. Resolves when its model is unloaded, or at `detach`. */
    occupy(slotId: number, onWork: (work: ScriptTask | TaskCancelOrAckNotice) => void): Promise<void> {
      return new Promise((resolve) => dispatcher.expect(dispatcher.handle.occupy(slotId), () => resolve(), onWork));
    },

    /** Gives up the occupied slot and cancels this thread's requests, without settling any promise. */
    vacate(): void {
      dispatcher.handle.detach();
    },

    /** In an isolated model's worker process, sends this engine's requests to the server over `link`. */
    adoptLink(link: ServerConnectionHandle, instances: number): void {
      link.adopt(dispatcher.handle, instances);
    },
  };
}

/** Makes the slot of one JavaScript instance, which a thread then occupies. */
export function createScriptSlot(settings: ScriptInstanceSettings): ScriptInstanceSlot {
  return new (addon().ScriptInstanceSlot)(settings);
}

/** Connects an isolated model's worker process to the server that started it. */
export function connectToServer(): ServerConnectionHandle {
  return new (addon().ServerConnectionHandle)();
}
