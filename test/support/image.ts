/**
 * Stands in for a container engine. A Dockerfile's RUN steps, and then its entry point, run under bubblewrap at their
 * real paths, with this machine's system as the base image.
 */

import { execFileSync } from 'node:child_process';
import { mkdirSync, readFileSync, realpathSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';
import { DEPLOY } from './deploy.js';
import { launch, ROOT, succeed } from './process.js';

type Instruction = [keyword: string, rest: string];

export function readDockerfile(name: string): Instruction[] {
  const text = readFileSync(join(DEPLOY, `docker/${name}.Dockerfile`), 'utf8').replaceAll(/\\\n\s*/g, '');
  return [...text.matchAll(/^([A-Z]+) (.*)$/gm)].map(([, keyword, rest]) => [keyword, rest]);
}

/** The variables that ARG or ENV set. */
export function variables(instructions: Instruction[], keyword: 'ARG' | 'ENV'): Record<string, string> {
  const all: Record<string, string> = {};
  for (const [, rest] of instructions.filter(([each]) => each === keyword)) {
    const [, name, value] = /^(\w+)="?(.*?)"?$/.exec(rest);
    all[name] = value.replace('$PATH', all.PATH ?? process.env.PATH);
  }
  return all;
}

const ask = (...command: string[]) => execFileSync(command[0], command.slice(1), { encoding: 'utf8' }).trim();

function baseImage(uid: string): string[] {
  const [node, tini] = [process.execPath, ask('sh', '-c', 'command -v tini')].map((file) => realpathSync(file));
  const python = ask('python3', '-c', 'import sys; print(sys.base_prefix)');
  const system = ['/usr', '/bin', '/sbin', '/lib', '/lib64', '/etc', join(node, '../..'), python, dirname(tini)];
  return [
    ...['bwrap', '--die-with-parent', '--unshare-user', '--uid', uid, '--gid', uid, '--dev', '/dev', '--tmpfs', '/tmp'],
    ...system.flatMap((path) => ['--ro-bind-try', path, path]),
  ];
}

/** Settings with which apt resolves packages and installs none. */
const APT_CONFIG = `APT::Get::Simulate "true"; Dir::State::Lists "/tmp"; Dir::Cache "/tmp";`;

export function buildImage(name: string, buildArgs: Record<string, string>, scratch: string) {
  const instructions = readDockerfile(name);
  const last = (keyword: string) => instructions.findLast(([each]) => each === keyword)[1];
  const base = baseImage(last('USER').split(':')[0]);
  const env = variables(instructions, 'ENV');
  const files = join(scratch, 'nereid');
  mkdirSync(files);
  writeFileSync(join(scratch, 'apt.conf'), APT_CONFIG);

  const builder = [
    ...base,
    ...['--bind', homedir(), homedir(), '--bind', ROOT, '/src', '--bind', files, '/opt/nereid'],
    ...['--ro-bind', join(scratch, 'apt.conf'), '/apt.conf', '--setenv', 'APT_CONFIG', '/apt.conf'],
    ...['/var/lib/dpkg', '/run/systemd/resolve'].flatMap((path) => ['--ro-bind-try', path, path]),
    ...['--proc', '/proc', '--unshare-pid', '--chdir', '/'],
  ];
  const options = { env: { ...process.env, ...env, ...variables(instructions, 'ARG'), ...buildArgs } };
  for (const [, step] of instructions.filter(([keyword]) => keyword === 'RUN'))
    execFileSync(builder[0], [...builder.slice(1), 'sh', '-c', step.replaceAll(/--mount=\S+ /g, '')], options);

  /** Runs the image with a read-only root, a network of its own, and only the volumes named. */
  function run(args: string[] | undefined, readOnly: Record<string, string>, writable: string[]) {
    const tini = realpathSync(ask('sh', '-c', 'command -v tini'));
    const environment = { ...env, PATH: `${env.PATH}:${dirname(tini)}`, CUDA_VISIBLE_DEVICES: '' };
    const container = launch([
      // bubblewrap writes the first process's id to a descriptor, and closes it.
      ...['sh', '-c', 'exec "$@" 3>&1', 'sh'],
      ...base,
      ...['--unshare-net', '--unshare-pid', '--as-pid-1', '--proc', '/proc', '--chdir', '/', '--info-fd', '3'],
      ...Object.entries({ '/opt/nereid': files, ...readOnly }).flatMap(([to, from]) => ['--ro-bind', from, to]),
      ...writable.flatMap((path) => ['--tmpfs', path]),
      ...['--remount-ro', '/', '--clearenv'],
      ...Object.entries(environment).flatMap((pair) => ['--setenv', ...pair]),
      ...JSON.parse(last('ENTRYPOINT')),
      ...(args ?? JSON.parse(last('CMD'))),
    ]);
    const pid = async () => (await container.printed(/"child-pid": (\d+)/))[1];
    const exec = async (command: string[]) =>
      succeed(['nsenter', `--target=${await pid()}`, '--user', '--net', '--preserve-credentials', ...command]);
    return { ...container, pid, exec };
  }
  return { files, run };
}
