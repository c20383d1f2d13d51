import { readdirSync, readFileSync } from 'node:fs';
import { parameter } from './repository.js';

export const ISOLATED = parameter('nereid.isolation', 'process');

/** Reads one of a process's files in /proc. It is empty if the process has ended. */
export function readProc(pid: number | string, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'utf8');
  } catch {
    return '';
  }
}

export function childrenOf(parent: number): number[] {
  const pids = readdirSync('/proc').filter((name) => /^\d+$/.test(name));
  return pids.filter((pid) => readProc(pid, 'status').includes(`\nPPid:\t${parent}\n`)).map(Number);
}

/** The processes of a server's isolated models. */
export function workersOf(server = process.pid): number[] {
  return childrenOf(server).filter((pid) => readProc(pid, 'cmdline').includes('/isolated-instance.js'));
}
