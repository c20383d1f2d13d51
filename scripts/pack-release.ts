/**
 * Writes a release's archives into the folder given: the package without its addon, and this machine's platform package,
 * which has the addon and ONNX Runtime. It publishes nothing.
 *
 * package.json does not list the platform packages, since a lock file cannot hold versions that are yet to be published.
 */

import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join, resolve } from 'node:path';
import { parseTriple } from '@napi-rs/cli';

const ROOT = resolve(import.meta.dirname, '..');

const { scripts: _, devDependencies: __, ...manifest } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));
const { name, version, license, engines, repository } = manifest;

const targets = (manifest.napi.targets as string[]).map(parseTriple);
const target = targets.find(({ platform, arch }) => platform === process.platform && arch === process.arch);
if (!target) throw new Error(`${process.platform}-${process.arch} is not among napi.targets in package.json`);
if (!process.argv[2]) throw new Error('name the folder for the archives');
const destination = resolve(process.argv[2]);

function pack(packageJson: object, files: string[], rename = (path: string) => path): void {
  const stage = mkdtempSync(join(tmpdir(), 'nereid-release-'));
  try {
    for (const file of files) cpSync(join(ROOT, file), join(stage, rename(file)), { recursive: true });
    writeFileSync(join(stage, 'package.json'), `${JSON.stringify(packageJson, undefined, 2)}\n`);
    execFileSync('npm', ['pack', '--loglevel=warn', `--pack-destination=${destination}`], {
      cwd: stage,
      stdio: 'inherit',
    });
  } finally {
    rmSync(stage, { recursive: true, force: true });
  }
}

const binaries = readdirSync(join(ROOT, 'native'))
  .filter((file) => /\.(node|so|dylib)(\.|$)/.test(file))
  .map((file) => `native/${file}`);
if (!binaries.some((path) => path.includes('libonnxruntime'))) throw new Error("native/ lacks ONNX Runtime's library");
const portable = (manifest.files as string[]).filter((entry) => !entry.startsWith('!') && entry !== 'native');
mkdirSync(destination, { recursive: true });

const platformPackages = Object.fromEntries(
  targets.map(({ platformArchABI }) => [`${name}-${platformArchABI}`, version]),
);
pack({ ...manifest, optionalDependencies: { ...manifest.optionalDependencies, ...platformPackages } }, [
  ...portable,
  'native/binding.d.ts',
  'README.md',
  'LICENSE',
]);
pack(
  {
    name: `${name}-${target.platformArchABI}`,
    version,
    description: `The addon of ${name} for ${target.triple}, with ONNX Runtime`,
    license,
    repository,
    engines,
    os: [target.platform],
    cpu: [target.arch],
    libc: target.abi === 'gnu' ? ['glibc'] : undefined,
    main: 'nereid.node',
  },
  [...binaries, 'LICENSE', 'NOTICE'],
  basename,
);
