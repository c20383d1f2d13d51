import { createRequire } from 'node:module';
import { dirname, isAbsolute } from 'node:path';
import { NereidError } from './errors.js';

export const require = createRequire(import.meta.url);

export const PACKAGE_ROOT = findPackageRoot();

export const MANIFEST: {
  version: string;
  files: string[];
  dependencies: Record<string, string>;
  optionalDependencies: Record<string, string>;
} = require('nereid-server/package.json');

function findPackageRoot(): string {
  // Turbopack and webpack replace this call with a module's id.
  const manifest = String(require.resolve('nereid-server/package.json'));
  if (isAbsolute(manifest)) return dirname(manifest);
  throw new NereidError(
    'UNAVAILABLE',
    "nereid-server cannot be bundled, since it loads its addon and workers from its own folder; mark it as external, in Next.js with `serverExternalPackages: ['nereid-server']`",
  );
}
