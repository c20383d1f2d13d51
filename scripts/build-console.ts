/** Bundles the console into the files that the server sends. */

import { build } from 'esbuild';

await build({
  entryPoints: ['console/main.tsx', 'console/main.css', 'console/index.html', 'console/icon.svg'],
  outdir: 'dist/console',
  loader: { '.html': 'copy', '.svg': 'copy' },
  bundle: true,
  format: 'esm',
  minify: true,
  logLevel: 'warning',
});
