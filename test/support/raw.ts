/** Bare TCP connections to a server on loopback. */

import { once } from 'node:events';
import { connect } from 'node:net';
import { setImmediate } from 'node:timers/promises';
import { onTestFinished } from 'vitest';

export function open(url: string) {
  const socket = connect({ port: Number(new URL(url).port), host: '127.0.0.1', noDelay: true });
  onTestFinished(() => void socket.destroy());
  return socket;
}

/** Sends the pieces apart, and gives all that comes until the server closes. */
export async function exchange(url: string, ...pieces: string[]): Promise<string> {
  const socket = open(url);
  const reply = socket.toArray();
  await once(socket, 'connect');
  for (const piece of pieces) {
    socket.write(piece, 'latin1');
    await setImmediate();
  }
  return Buffer.concat(await reply).toString('latin1');
}
