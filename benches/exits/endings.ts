/** The ways in which a server is ended. */

import type { Ports } from '../clients/remote.js';

/** Where the ports are served: by the command, or by the library on the main thread or on a worker. */
type HostKind = 'command' | 'main thread' | 'attached worker' | 'owning worker';

/** What ends the server. `process.exit` is called on the main thread, and `thread exit` is that call on the worker. */
type ExitAction =
  'SIGTERM' | 'SIGINT' | 'close' | 'close with a timeout' | 'process.exit' | 'thread exit' | 'terminate';

export interface Ending {
  place: HostKind;
  act: ExitAction;
}

/** The instructions for the process that hosts the library in one trial. */
export interface TrialPlan extends Ending {
  repository: string;
  ports: Ports;
  /** The timeout of `close`, or how long the process outlives its worker. */
  milliseconds: number;
}

export const ENDINGS: Ending[] = [
  { place: 'command', act: 'SIGTERM' },
  { place: 'command', act: 'SIGINT' },
  { place: 'main thread', act: 'close' },
  { place: 'main thread', act: 'close with a timeout' },
  { place: 'main thread', act: 'process.exit' },
  { place: 'attached worker', act: 'thread exit' },
  { place: 'attached worker', act: 'terminate' },
  { place: 'attached worker', act: 'process.exit' },
  { place: 'owning worker', act: 'close with a timeout' },
  { place: 'owning worker', act: 'thread exit' },
  { place: 'owning worker', act: 'terminate' },
  { place: 'owning worker', act: 'process.exit' },
];

/** The signal that tells the host process to end its server now. */
export const END_SIGNAL = 'SIGUSR2';

/** The code that the host exits with. It is not 0, to show that the code is preserved. */
export const EXIT_CODE = 7;

export function nameOf({ place, act }: Ending): string {
  return `${place}, ${act}`;
}
