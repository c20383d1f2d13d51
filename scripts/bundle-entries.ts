/**
 * Bundles the compiled modules that start a process or a thread. Node loads modules one by one, and a few large ones
 * take a third of the time of 250 small ones. The library is not bundled.
 */

import { readFileSync, writeFileSync } from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';
import { build, type Plugin } from 'esbuild';

const ENTRIES = ['dist/ts/cli/main.js', 'dist/ts/server/isolated-instance.js', 'dist/ts/api/http/transport/thread.js'];
const OUTPUT = 'dist/ts/bundled';
const OPTIONS = { outdir: OUTPUT, bundle: true, format: 'esm', platform: 'node', packages: 'external' } as const;

/** The modules behind `nereid-server/model`. They stay out of the bundle, so that a model's `NereidError` is ours. */
async function sharedWithModels(): Promise<string[]> {
  const { metafile } = await build({ ...OPTIONS, entryPoints: ['dist/ts/model.js'], metafile: true, write: false });
  return Object.keys(metafile.inputs).map((path) => `./${path}`);
}

/** Keeps each module's `import.meta.url` as it was, since modules find other files from there. */
const originalUrls: Plugin = {
  name: 'original-urls',
  setup({ onLoad }) {
    onLoad({ filter: /\.js$/ }, ({ path }) => {
      const url = `new URL(${JSON.stringify(relative(OUTPUT, path))}, import.meta.url).href`;
      return { contents: readFileSync(path, 'utf8').replaceAll('import.meta.url', url) };
    });
  },
};

await build({
  ...OPTIONS,
  entryPoints: ENTRIES,
  entryNames: '[name]',
  // What is imported on demand stays so.
  splitting: true,
  external: await sharedWithModels(),
  plugins: [originalUrls],
});

for (const entry of ENTRIES) {
  const [hashbang = ''] = /^#!.*\n/.exec(readFileSync(entry, 'utf8')) ?? [];
  writeFileSync(entry, `${hashbang}import '${relative(dirname(entry), join(OUTPUT, basename(entry)))}';\n`);
}
