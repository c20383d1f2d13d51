/** Finds and reads the files that a config names, such as label files. */

import { access, constants } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { DiagnosticCollector, Location } from '../base/diagnostic.js';
import { kindOf, list, staysWithin } from '../base/files.js';
import { at, type ModelConfig, type ModelOutput } from '../config/schema.js';
import { reportBrokenLink } from './access.js';
import { findStrays, listQuietly, misspellingTests, moveFix } from './layout.js';
import { readLabelFile } from './text.js';

/**
 * Finds the file `name` in `folder`, or reports that it is missing or outside the folder. It throws if the file is
 * unreadable.
 */
export async function findFile(
  folder: string,
  name: string,
  location: Location | undefined,
  report: DiagnosticCollector,
): Promise<string | undefined> {
  const written = join(folder, name);
  if (!staysWithin(name)) {
    const fix = 'move the file there, and give its name alone';
    return report.error('path-escape', location, `'${name}' is outside ${folder}`, fix);
  }
  // macOS stores file names in decomposed Unicode (NFD), while configs are typed in composed form (NFC).
  const isSameName = (entry: string) => entry.normalize() === basename(written).normalize();
  const listed =
    (await kindOf(written)) === 'missing' ? (await list(dirname(written))).find(isSameName) : basename(written);
  if (listed !== undefined) {
    const file = join(dirname(written), listed);
    if ((await kindOf(file)) === 'missing') return reportBrokenLink(file, 'error', report);
    await access(file, constants.R_OK);
    return file;
  }
  const fix =
    (await moveFix(await findStrays(folder, misspellingTests(basename(name))), () => written)) ??
    `put it there; that folder has ${(await listQuietly(folder)).join(', ') || 'no files'}`;
  return report.error('missing-file', location, `${written} does not exist`, fix);
}

/** Each output's class names, in the order of the outputs. */
export function readLabels(
  config: ModelConfig,
  folder: string,
  report: DiagnosticCollector,
): Promise<(string[] | undefined)[]> {
  return Promise.all(
    config.output.map((output) => (output.label_filename ? readLabelsOf(output, folder, report) : undefined)),
  );
}

async function readLabelsOf(
  output: ModelOutput,
  folder: string,
  report: DiagnosticCollector,
): Promise<string[] | undefined> {
  const file = await findFile(folder, output.label_filename, at(output, 'label_filename'), report);
  const labels = file ? await readLabelFile(file, report) : undefined;
  if (!file || !labels) return undefined;
  const [classes, another] = output.dims.filter((size) => size !== 1n);
  if (labels.length === 0) report.warning('no-labels', { file }, 'this file has no labels', 'write one on each line');
  else if (classes && classes > 1n && !another && BigInt(labels.length) !== classes) {
    const problem = `output '${output.name}' has ${classes} classes, but this file has ${labels.length} lines`;
    report.warning(
      'label-count',
      { file },
      problem,
      'write one label on each line, from class 0, with no title or empty line',
    );
  }
  return labels;
}
