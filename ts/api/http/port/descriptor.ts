import type { Socket } from 'node:net';
import { duplicateDescriptor } from '../../../native/process.js';

/**
 * Ends a socket, and gives a descriptor of its connection, unless the process has run out of them. Only a socket that
 * is made from a descriptor can be on another thread, or read into a buffer of ours.
 */
export function takeDescriptor(socket: Socket): number | null {
  const descriptor = duplicateDescriptor((socket as unknown as { _handle: { fd: number } })._handle.fd);
  socket.destroy();
  return descriptor;
}
