/** Ports for a server that cannot be asked which it took. */

import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type Server } from 'node:net';
import type { Ports } from './clients/remote.js';

/** Below those that Linux and macOS hand out by themselves, so no listener on port 0 takes one before its server. */
const [FIRST, END] = [10_000, 32_768];

export async function unusedPorts(count: number): Promise<number[]> {
  const held = new Map<number, Server>();
  while (held.size < count) {
    const port = randomInt(FIRST, END);
    const server = createServer().listen(port, '127.0.0.1');
    try {
      await once(server, 'listening');
      held.set(port, server);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'EADDRINUSE') throw error;
    }
  }
  await Promise.all([...held.values()].map((server) => once(server.close(), 'close')));
  return [...held.keys()];
}

export async function freePorts(): Promise<Ports> {
  const [http, grpc] = (await unusedPorts(2)) as [number, number];
  return { http, grpc };
}
