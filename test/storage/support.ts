import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { createServer, type Diagnostic, LoadError, type ServerOptions } from 'nereid-server';
import { expect, onTestFinished } from 'vitest';
import { succeed } from '../support/process.js';
import { folder, memoryLog, row } from '../support/repository.js';

export const PATIENTLY = { timeout: 60_000, interval: 50 };

export async function open(url: ServerOptions['modelRepository'], options: ServerOptions = {}) {
  const { logger, log } = memoryLog();
  const server = await createServer({ modelRepository: url, logger, ...options });
  onTestFinished(() => server.close({ timeoutMs: 0 }));
  /** What a model made by `scale` multiplies by. */
  const factor = async (name: string) => (await server.infer(name, row(1, 1))).outputs.y.data[0];
  return { server, log, factor };
}

/** Why a server does not start. */
export async function refusal(url: string, options: ServerOptions = {}): Promise<Diagnostic & { log: string }> {
  const { logger, log } = memoryLog();
  const error = await open(url, { ...options, logger }).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(LoadError);
  return { ...error.diagnostics[0], log: `${log()}\n${error.message}` };
}

/** A certificate for 127.0.0.1 that nothing trusts. */
export async function selfSigned() {
  const cwd = folder();
  const request =
    'req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=store -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE';
  await succeed(['openssl', ...request.split(' ')], { cwd });
  const [key, cert] = ['key', 'cert'].map((file) => readFileSync(join(cwd, file)));
  return { key, cert, certFile: join(cwd, 'cert') };
}

function folders(cache: string, part: string): string[] {
  const parent = join(cache, 'v1/storage', part);
  return readdirSync(parent).flatMap((name) => (name.endsWith('.lock') ? [] : [join(parent, name)]));
}

/** The folders that models are loaded from. */
export function copies(cache: string): string[] {
  return folders(cache, 'copies').flatMap((copy) => readdirSync(copy).map((name) => join(copy, name)));
}

export function cachedFiles(cache: string): string[] {
  return folders(cache, 'objects').flatMap((model) => readdirSync(model).map((name) => join(model, name)));
}
