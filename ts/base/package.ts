import { createRequire } from 'node:module';
import { dirname } from 'node:path';

export const require = createRequire(import.meta.url);

export const PACKAGE_ROOT = dirname(require.resolve('nereid-server/package.json'));

export const MANIFEST: {
  version: string;
  files: string[];
  dependencies: Record<string, string>;
  optionalDependencies: Record<string, string>;
} = require('nereid-server/package.json');
