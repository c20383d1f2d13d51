/** Fails if a file in `ts/` imports from a higher layer. Biome's `noImportCycles` finds the circles within one. */

import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join, sep } from 'node:path';

/** Lowest first. An entry of `ts/` may import only those before it, types included. */
const LAYERS = [
  'base',
  'protocol',
  'client',
  'options',
  'native',
  'config',
  'repository',
  'backends',
  'models',
  'telemetry',
  'service',
  'api',
  'server',
  'tools',
  'cli',
  'model.ts',
  'traced-files.ts',
  'index.ts',
];

const RELATIVE_IMPORT = /\b(?:from |import ?\(?)'(\.[^']+)\.js'/g;

function layerOf(file: string): string {
  return file.split(sep)[0] as string;
}

function findProblems(file: string): string[] {
  const layer = layerOf(file);
  if (!LAYERS.includes(layer)) return [`ts/${file} is in no layer; move it, or add '${layer}' to LAYERS`];
  const allowed = LAYERS.slice(0, LAYERS.indexOf(layer) + 1);
  return [...readFileSync(join('ts', file), 'utf8').matchAll(RELATIVE_IMPORT)]
    .map(([, specifier]) => join(dirname(file), `${specifier}.ts`))
    .filter((imported) => !allowed.includes(layerOf(imported)))
    .map((imported) => `ts/${file} imports ts/${imported}, from a higher layer; move what both need down`);
}

const files = readdirSync('ts', { recursive: true, encoding: 'utf8' }).filter((file) => file.endsWith('.ts'));
for (const problem of files.flatMap(findProblems)) {
  console.error(`error: ${problem}`);
  process.exitCode = 1;
}
