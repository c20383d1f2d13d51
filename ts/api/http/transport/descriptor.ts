import type { Socket } from 'node:net';
import { duplicateDescriptor } from '../../../native/process.js';

/**
 * Destroys a socket and returns a file descriptor for its connection, or null if the process has run out of them. Only
 * a socket that is made from a descriptor can move to another thread, or read into a shared buffer.
 */
export function takeDescriptor(socket: Socket): number | null {
  const descriptor = duplicateDescriptor((socket as unknown as { _handle: { fd: number } })._handle.fd);
  socket.destroy();
  return descriptor;
}
