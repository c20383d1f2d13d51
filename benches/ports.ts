/** Ports for a server that cannot be asked which it took. */

import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type Server } from 'node:net';
import type { Ports } from './clients/remote.js';

/**
 * The ports to choose from. They are below the ephemeral ranges of Linux and macOS, so no listener on port 0 takes one.
 */
const FIRST = 10_000;
const END = 32_768;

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
