/** What Linux's /proc says of other processes. */

import { existsSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { Unavailable } from './suite.js';

/** `USER_HZ` is 100 on every architecture that Nereid runs on. */
const MICROSECONDS_PER_TICK = 10_000;

interface Stat {
  pid: number;
  parent: number;
  session: number;
  isZombie: boolean;
  threads: number;
  ticks: number;
}

export function needProc(): void {
  if (!existsSync('/proc/self/stat')) throw new Unavailable("it reads other processes' use from Linux's /proc");
}

/** A process's resident memory: the current amount (`VmRSS`) or the peak (`VmHWM`). */
export function residentBytes(pid: number, line: 'VmRSS' | 'VmHWM'): number {
  const status = readFileSync(`/proc/${pid}/status`, 'utf8');
  return 1024 * Number(new RegExp(`^${line}:\\s*(\\d+)`, 'm').exec(status)?.[1]);
}

/** The user and system time of a process and all its descendants, those that have ended included. */
export function treeCpuMicroseconds(root: number): number {
  const all = allProcesses();
  const tree = all.filter(({ pid }) => pid === root);
  for (const { pid } of tree) tree.push(...all.filter(({ parent }) => parent === pid));
  return MICROSECONDS_PER_TICK * tree.reduce((sum, { ticks }) => sum + ticks, 0);
}

/** The processes in a `Command`'s session: itself and all that it has started, even those that outlive it. */
export function sessionOf(leader: number): Stat[] {
  return allProcesses().filter(({ session }) => session === leader);
}

export function commandLineOf(pid: number): string {
  return unlessGone(() => readFileSync(`/proc/${pid}/cmdline`, 'utf8').replaceAll('\0', ' ')) ?? '';
}

/** The target of each of a process's open file descriptors. */
export function descriptorsOf(pid: number): string[] {
  const numbers = unlessGone(() => readdirSync(`/proc/${pid}/fd`)) ?? [];
  return numbers.flatMap((number) => unlessGone(() => readlinkSync(`/proc/${pid}/fd/${number}`)) ?? []);
}

/** The files that a process has mapped into memory. */
export function mappedFilesOf(pid: number): string[] {
  return unlessGone(() => readFileSync(`/proc/${pid}/maps`, 'utf8'))?.match(/\/.*/g) ?? [];
}

function allProcesses(): Stat[] {
  const pids = readdirSync('/proc').filter((name) => /^\d+$/.test(name));
  return pids.flatMap((pid) => unlessGone(() => readStat(Number(pid))) ?? []);
}

function readStat(pid: number): Stat {
  // The command's name comes before these, and may hold spaces.
  const stat = readFileSync(`/proc/${pid}/stat`, 'utf8');
  const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
  return {
    pid,
    parent: Number(fields[1]),
    session: Number(fields[3]),
    isZombie: fields[0] === 'Z',
    threads: Number(fields[17]),
    ticks: fields.slice(11, 15).reduce((sum, value) => sum + Number(value), 0),
  };
}

/** Returns undefined if `use` fails because a process ended, or closed a descriptor, after it was listed. */
export function unlessGone<T>(use: () => T): T | undefined {
  try {
    return use();
  } catch {
    return undefined;
  }
}
