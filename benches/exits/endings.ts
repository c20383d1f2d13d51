/** The ways in which a server is ended. */

import type { Ports } from '../clients/remote.js';

/** Where the ports are served: by the command, or by the library on the main thread or on a worker. */
type Place = 'command' | 'main thread' | 'attached worker' | 'owning worker';

/** `process.exit` is the main thread's, and `thread exit` the same call on the worker. */
type Act = 'SIGTERM' | 'SIGINT' | 'close' | 'close with a timeout' | 'process.exit' | 'thread exit' | 'terminate';

export interface Ending {
  place: Place;
  act: Act;
}

/** What the library's host is told. */
export interface Plan extends Ending {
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

/** It tells the host that the moment has come. */
export const CUE = 'SIGUSR2';

/** Not 0, to show that the code survives. */
export const EXIT_CODE = 7;

export function nameOf({ place, act }: Ending): string {
  return `${place}, ${act}`;
}
