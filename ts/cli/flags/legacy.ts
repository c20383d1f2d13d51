/** The flags that trtserver had and tritonserver has dropped. */

import { BOOL, type Flag, flag, text } from '../../options/arguments.js';
import { setBackendConfig } from './models.js';
import type { State } from './state.js';

export const LEGACY_FLAGS: Flag<State>[] = [
  modeFlag('allow-poll-model-repository', 'poll'),
  modeFlag('allow-model-control', 'explicit'),
  ...['allow-soft-placement', 'gpu-memory-fraction'].map((key) =>
    flag(`tf-${key}`, text('VALUE'), undefined, (state: State, value) =>
      setBackendConfig(state, 'tensorflow', key, value),
    ),
  ),
];

export const LEGACY_WITHOUT_EFFECT = [
  'allow-profiling',
  'grpc-stream-infer-thread-count',
  'http-health-port',
  'tf-add-vgpu',
];

/** `false` leaves alone a mode that another flag chose. */
function modeFlag(name: string, mode: 'poll' | 'explicit'): Flag<State> {
  return flag(name, BOOL, undefined, ({ server }: State, isAllowed) => {
    if (isAllowed) server.modelControlMode = mode;
    else if (server.modelControlMode === mode) server.modelControlMode = 'none';
  });
}
