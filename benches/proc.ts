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

/** `VmRSS` is what is resident now, and `VmHWM` the most that ever was. */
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

/** A `Command` and all that it has started, even what has outlived it. */
export function sessionOf(leader: number): Stat[] {
  return allProcesses().filter(({ session }) => session === leader);
}

export function commandLineOf(pid: number): string {
  return unlessGone(() => readFileSync(`/proc/${pid}/cmdline`, 'utf8').replaceAll('\0', ' ')) ?? '';
}

/** What each of its descriptors is open on. */
export function descriptorsOf(pid: number): string[] {
  const numbers = unlessGone(() => readdirSync(`/proc/${pid}/fd`)) ?? [];
  return numbers.flatMap((number) => unlessGone(() => readlinkSync(`/proc/${pid}/fd/${number}`)) ?? []);
}

/** The file behind each of its mappings that has one. */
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

/** A process may end, or close a descriptor, after it was listed. */
export function unlessGone<T>(use: () => T): T | undefined {
  try {
    return use();
  } catch {
    return undefined;
  }
}
