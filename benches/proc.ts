/** What Linux's /proc says of other processes. */

import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { Unavailable } from './suite.js';

/** `USER_HZ` is 100 on every architecture that Nereid runs on. */
const MICROSECONDS_PER_TICK = 10_000;

export function needProc(): void {
  if (!existsSync('/proc/self/stat')) throw new Unavailable("it reads other processes' use from Linux's /proc");
}

/** `VmRSS` is what is resident now, and `VmHWM` the most that ever was. */
export function residentBytes(pid: number, line: 'VmRSS' | 'VmHWM'): number {
  const status = readFileSync(`/proc/${pid}/status`, 'utf8');
  return 1024 * Number(new RegExp(`^${line}:\\s*(\\d+)`, 'm').exec(status)?.[1]);
}

/** The user and system time of a process and all its descendants, those that have ended included. */
export function treeCpuMicroseconds(root: number): number {
  const all = readdirSync('/proc').flatMap((name) => (/^\d+$/.test(name) ? readStat(Number(name)) : []));
  const tree = all.filter(({ pid }) => pid === root);
  for (const { pid } of tree) tree.push(...all.filter(({ parent }) => parent === pid));
  return MICROSECONDS_PER_TICK * tree.reduce((sum, { ticks }) => sum + ticks, 0);
}

function readStat(pid: number): { pid: number; parent: number; ticks: number }[] {
  try {
    // The command's name comes before these, and may hold spaces.
    const stat = readFileSync(`/proc/${pid}/stat`, 'utf8');
    const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
    const ticks = fields.slice(11, 15).reduce((sum, value) => sum + Number(value), 0);
    return [{ pid, parent: Number(fields[1]), ticks }];
  } catch {
    // It ended after the listing.
    return [];
  }
}
