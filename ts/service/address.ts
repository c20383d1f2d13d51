/** Resolves an address setting to the IP addresses that a port binds to. */

import { lookup } from 'node:dns/promises';
import { BlockList } from 'node:net';
import { messageOf, NereidError } from '../base/errors.js';
import { EVERY_ADDRESS } from '../options/listen.js';

export interface BindAddress {
  /** The address as it was given, which may be a host name. */
  name: string;
  ip: string;
  /** A second address for the same port, which is left out if the machine lacks it. */
  optionalIp?: string;
}

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet('127.0.0.0', 8);
LOOPBACK.addAddress('::1', 'ipv6');

export function isLoopback(ip: string): boolean {
  return LOOPBACK.check(ip, ip.includes(':') ? 'ipv6' : 'ipv4');
}

export async function resolveAddress(name: string): Promise<BindAddress> {
  // Clients differ in which of the two they take `localhost` for, and some try only one.
  if (name.toLowerCase() === 'localhost') return { name, ip: '127.0.0.1', optionalIp: '::1' };
  const { address } = await lookup(name.replace(/^\[(.+)\]$/, '$1')).catch((cause) => {
    const fix = `give an address of this machine, or ${EVERY_ADDRESS} for all`;
    throw new NereidError('UNAVAILABLE', `cannot listen on ${name}: ${messageOf(cause)}; ${fix}`, { cause });
  });
  return { name, ip: address };
}

export function formatAddress(ip: string, port: number): string {
  return `${ip.includes(':') ? `[${ip}]` : ip}:${port}`;
}
