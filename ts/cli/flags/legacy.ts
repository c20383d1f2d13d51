/** The flags that trtserver had and tritonserver has dropped. */

import { BOOL, type Flag, flag, text } from '../../options/arguments.js';
import { withBackendSetting } from '../../options/triton-syntax.js';
import type { PartlyParsedServeOptions } from './state.js';

export const LEGACY_FLAGS: Flag<PartlyParsedServeOptions>[] = [
  modeFlag('allow-poll-model-repository', 'poll'),
  modeFlag('allow-model-control', 'explicit'),
  ...['allow-soft-placement', 'gpu-memory-fraction'].map((key) =>
    flag(`tf-${key}`, text('VALUE'), undefined, ({ server }: PartlyParsedServeOptions, value) => {
      server.backendConfig = withBackendSetting(server.backendConfig, ['tensorflow', key, value]);
    }),
  ),
];

export const LEGACY_WITHOUT_EFFECT = [
  'allow-profiling',
  'grpc-stream-infer-thread-count',
  'http-health-port',
  'tf-add-vgpu',
];

/** A boolean flag that turns on a control mode. `false` leaves alone a mode that another flag chose. */
function modeFlag(name: string, mode: 'poll' | 'explicit'): Flag<PartlyParsedServeOptions> {
  return flag(name, BOOL, undefined, ({ server }: PartlyParsedServeOptions, isAllowed) => {
    if (isAllowed) server.modelControlMode = mode;
    else if (server.modelControlMode === mode) server.modelControlMode = 'none';
  });
}
