/** The library's public types for the state of a model, and for changes to it. */

import type { Diagnostic } from '../base/diagnostic.js';
import type { LoadError } from '../base/errors.js';
import type { ModelState } from './types.js';

/** Where an instance runs. `model` is wherever its file says. */
export type InstancePlace = { kind: 'cpu' | 'model' } | { kind: 'gpu'; gpu: number };

export interface ModelStatus {
  name: string;
  versions: string[];
  state: ModelState;
  instances: InstancePlace[];
  diagnostics: readonly Diagnostic[];
}

/** These follow every change, whether a call, a client, a poll or a request caused it. */
export interface ServerEvents {
  /** A model has begun to serve, for the first time or after a reload. */
  load: [status: ModelStatus];
  /** A load has failed. If the model was serving, it still is. */
  loadError: [error: LoadError];
  /** A model has answered its last request, and its memory is free. */
  unload: [status: ModelStatus, cause: UnloadCause];
}

export type UnloadCause = 'unloaded' | 'evicted' | 'removed';
