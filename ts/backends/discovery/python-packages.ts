import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { list } from '../../base/files.js';

/** The virtual or conda environment that the shell has activated. */
export function activeEnvironment(): string | undefined {
  return process.env.VIRTUAL_ENV || process.env.CONDA_PREFIX || undefined;
}

export function pythonCommand(): string {
  const environment = activeEnvironment();
  return environment ? join(environment, 'bin/python') : 'python3';
}

/** An environment's `site-packages` folders, found without running Python, which would slow every start. */
export async function sitePackagesOf(environment: string): Promise<string[]> {
  const versions = (await list(join(environment, 'lib'))).filter((name) => name.startsWith('python3'));
  return versions.map((version) => join(environment, 'lib', version, 'site-packages'));
}

/** The `sys.path` of `python3`. Empty if there is no working Python. */
export async function pythonImportPath(): Promise<string[]> {
  const ask = promisify(execFile)('python3', ['-c', 'import json, sys; print(json.dumps(sys.path))'], {
    // Run outside the user's folder, where a json.py of theirs would be imported.
    cwd: '/',
    timeout: 10_000,
  });
  const path = await ask.then(({ stdout }): string[] => JSON.parse(stdout)).catch(() => []);
  return path.filter(Boolean);
}
