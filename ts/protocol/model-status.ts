/** The library's public types for the state of a model, and for changes to it. */

import type { Diagnostic } from '../base/diagnostic.js';
import type { LoadError } from '../base/errors.js';
import type { ModelState } from './types.js';

/** The device that a model instance runs on. `model` means that the model's file chooses its devices. */
export type InstanceDevice = { kind: 'cpu' | 'model' } | { kind: 'gpu'; gpu: number };

/** A model's state, with its versions, its instances and the diagnostics of its load. */
export interface ModelStatus {
  name: string;
  versions: string[];
  state: ModelState;
  instances: InstanceDevice[];
  diagnostics: readonly Diagnostic[];
}

/** The events that a server emits when its models change, whether a call, a client, a poll or a request caused that. */
export interface ServerEvents {
  /** A model has begun to serve, for the first time or after a reload. */
  load: [status: ModelStatus];
  /** A load has failed. If the model was serving, it still is. */
  loadError: [error: LoadError];
  /** A model has answered its last request, and its memory is free. */
  unload: [status: ModelStatus, cause: UnloadCause];
}

/** Why a model was unloaded: on request, to free memory in lazy mode, or because it left the repository. */
export type UnloadCause = 'unloaded' | 'evicted' | 'removed';
