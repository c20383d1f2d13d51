import { cpSync, existsSync, mkdtempSync, rmSync } from 'node:fs';
import { homedir, tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Server } from 'nereid-server';
import { afterAll } from 'vitest';
import { type Files, folder, write } from './repository.js';

/** For `runtimePaths` or `--runtime-path`. Each is a Python environment. */
export function frameworkPaths(): { openvino: string; tensorflow: string } {
  const environment = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'nereid-dev/frameworks');
  if (!existsSync(join(environment, 'installed')))
    throw new Error('these tests need TensorFlow and OpenVINO: run scripts/install-frameworks.sh');
  return { openvino: environment, tensorflow: environment };
}

/** A folder that lasts for the test file. */
export function lastingFolder(): string {
  const path = mkdtempSync(join(tmpdir(), 'nereid-test-'));
  afterAll(() => rmSync(path, { recursive: true, force: true }));
  return path;
}

/** A repository with one model, `m`, whose version folder is a copy of `version`. */
export function repositoryWith(version: string, config?: string, more: Files = {}): string {
  const root = folder(config === undefined ? {} : { 'm/config.pbtxt': config });
  cpSync(version, join(root, 'm/1'), { recursive: true });
  return write(root, more);
}

/** Each output's values as a plain array. */
export async function answers(server: Server, inputs: Record<string, { data: unknown; shape: number[] }>) {
  const { outputs } = await server.infer('m', { inputs });
  return Object.fromEntries(Object.entries(outputs).map(([name, { data }]) => [name, [...data]]));
}
