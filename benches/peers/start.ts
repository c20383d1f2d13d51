/** Starts a server that is compared with others, in a Python environment, with its telemetry off. */

import { messageOf } from '../../ts/base/errors.js';
import type { Ports } from '../clients/remote.js';
import { Command, type Launch } from '../command.js';
import { needProc } from '../proc.js';
import { type Run, Unavailable } from '../suite.js';

type Place = Pick<Run, 'processes' | 'scratch'> & { environment: string; ports: Ports };

export async function startCommand(
  launch: Launch,
  { processes, scratch, environment, ports }: Place,
): Promise<Command> {
  needProc();
  const env = {
    VIRTUAL_ENV: environment,
    TMPDIR: scratch,
    PYTHONDONTWRITEBYTECODE: '1',
    OTEL_SDK_DISABLED: 'true',
    ORT_DISABLE_TELEMETRY: '1',
    DO_NOT_TRACK: '1',
    ...launch.env,
  };
  const server = processes.own(new Command({ cwd: scratch, ...launch, env }, ports));
  await server.ready();
  return server;
}

/** Like `startCommand`, but for another project's server, which is skipped if it does not start here. */
export function startPeer(launch: Launch, place: Place): Promise<Command> {
  return startCommand(launch, place).catch((error) => {
    throw new Unavailable(messageOf(error));
  });
}
