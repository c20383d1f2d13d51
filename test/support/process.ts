import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { delimiter, join } from 'node:path';
import { onTestFinished } from 'vitest';
import { client } from './repository.js';

export const ROOT = join(import.meta.dirname, '../..');
export const NEREID = [process.execPath, join(ROOT, 'dist/ts/cli/main.js')];

export const LOOPBACK = ['http', 'grpc', 'metrics'].flatMap((kind) => [
  `--${kind}-address=127.0.0.1`,
  `--${kind}-port=0`,
]);

/** The environment of a command that needs a bridge in an empty cache, in a test that is not about compiling it. */
export const CACHED_COMPILER = {
  CXX: 'cached-c++',
  PATH: join(ROOT, 'test/support/compiler-cache') + delimiter + process.env.PATH,
};

interface Options {
  cwd?: string;
  env?: Record<string, string | undefined>;
}

/** A child process, which is killed if it outlives the test. */
export function launch([command, ...args]: string[], { cwd = ROOT, env }: Options = {}) {
  const child = spawn(command, args, { cwd, env: { ...process.env, ...env }, stdio: ['ignore', 'pipe', 'pipe'] });
  onTestFinished(() => void child.kill('SIGKILL'));
  const seen = { output: '', stdout: '' };
  child.stdout.on('data', (chunk) => {
    seen.stdout += chunk;
  });
  for (const stream of [child.stdout, child.stderr]) {
    stream.on('data', (chunk) => {
      seen.output += chunk;
      child.emit('output');
    });
  }
  const ended = once(child, 'close').then(([code, signal]) => ({ code: code ?? signal, ...seen }));
  const printed = (pattern: RegExp) =>
    new Promise<RegExpExecArray>((resolve, reject) => {
      const check = () => {
        const match = pattern.exec(seen.output);
        if (match) resolve(match);
      };
      child.on('output', check);
      check();
      ended.then(() => reject(new Error(`the process ended without printing ${pattern}:\n${seen.output}`)));
    });
  return { child, ended, printed };
}

/** Gives the command's stdout, and throws with all its output unless it succeeds. */
export async function succeed(command: string[], options?: Options): Promise<string> {
  const { code, output, stdout } = await launch(command, options).ended;
  if (code !== 0) throw new Error(`${command.join(' ')} ended with ${code}:\n${output}`);
  return stdout;
}

export async function startCommand(command: string[], options?: Options) {
  const launched = launch([...command, ...LOOPBACK], options);
  const at = async (service: string) =>
    (await launched.printed(new RegExp(`Started ${service} at ([\\d.]+:\\d+)[\n"]`)))[1];
  const [http, grpc, metrics] = await Promise.all(['HTTPService', 'GRPCInferenceService', 'Metrics Service'].map(at));
  return { ...launched, ...client(`http://${http}`), grpc, metricsUrl: `http://${metrics}/metrics` };
}

/** A Node command that runs `body` with the library's exports in scope. */
export function script(body: string): string[] {
  return [process.execPath, '--input-type=module', '-e', `import { createServer } from 'nereid-server';\n${body}`];
}

/** Stops a server, and gives all that it printed. */
export async function logOf({ child, ended }): Promise<string> {
  child.kill('SIGTERM');
  return (await ended).output;
}
