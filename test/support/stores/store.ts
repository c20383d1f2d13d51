/** What the three stores have in common. */

import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';

import type { AddressInfo, Server } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { ROOT } from '../process.js';

export type Variables = Record<string, string | undefined>;

export interface Store {
  port: number;
  url(bucket: string): string;
  /** Credentials that may read every bucket, and others of the same form that may not. */
  credentials: Variables;
  wrongCredentials: Variables;
  create(bucket: string, isPublic: boolean): Promise<unknown>;
  put(bucket: string, key: string, bytes: Buffer): Promise<unknown>;
  remove(bucket: string, key: string): Promise<unknown>;
  stop(): Promise<void>;
}

export async function install(name: 'minio' | 'azurite'): Promise<string> {
  return (await promisify(execFile)(join(ROOT, 'scripts/install-store.sh'), [name])).stdout.trim();
}

export async function listen(server: Server): Promise<number> {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return (server.address() as AddressInfo).port;
}

/** Runs a server in a folder of its own, with no variables but `env`, and resolves when it has printed `ready`. */
export async function daemon([command, ...args]: string[], env: Variables, ready: RegExp) {
  const home = mkdtempSync(join(tmpdir(), 'nereid-store-'));
  const child = spawn(command, args, { cwd: home, env: { HOME: home, ...env }, stdio: ['ignore', 'pipe', 'pipe'] });
  const kill = () => child.kill('SIGKILL');
  process.once('exit', kill);
  const ended = once(child, 'close').then(() => rmSync(home, { recursive: true, force: true }));
  let output = '';
  const match = await new Promise<RegExpExecArray>((resolve, reject) => {
    for (const stream of [child.stdout, child.stderr])
      stream.on('data', (chunk) => {
        output += chunk;
        const found = ready.exec(output);
        if (found) resolve(found);
      });
    ended.then(() => reject(new Error(`${command} ended:\n${output}`)), reject);
  });
  const stop = () => {
    kill();
    return ended;
  };
  return { match, home, stop };
}

export async function expectOk(sent: Promise<Response>): Promise<void> {
  const response = await sent;
  const body = await response.text();
  if (!response.ok) throw new Error(`${response.url} answered ${response.status}: ${body}`);
}

export function encodeKey(key: string): string {
  return key.split('/').map(encodeURIComponent).join('/');
}
