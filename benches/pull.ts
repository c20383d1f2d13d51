import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { NEREID_MAIN } from './command.js';

/** Adds the model in `folder` to `repository` as `name`. The benchmarks check its answers themselves. */
export async function pull(
  folder: string,
  repository: string,
  name: string,
  env: NodeJS.ProcessEnv = {},
): Promise<void> {
  const args = [NEREID_MAIN, 'pull', folder, `--name=${name}`, `--model-repository=${repository}`, '--compare=never'];
  await promisify(execFile)(process.execPath, args, { env: { ...process.env, ...env } });
}
