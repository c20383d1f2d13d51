/** Scores a classifier's answers against the labels of the samples. */

import { join } from 'node:path';
import { DiagnosticCollector } from '../../base/diagnostic.js';
import { readLabelFile } from '../../repository/text.js';
import { type Outputs, topClasses, toTexts } from '../bench/agreement.js';
import type { Sample } from './samples.js';
import type { SourceModel } from './source-model.js';

/** The share of samples whose label is the top class's number or name, or one of the names that commas part. */
export function labelAccuracy(samples: Sample[], answers: Outputs[], output: string, classNames: string[]): number {
  const right = samples.filter(({ label = '' }, index) => {
    const { [output]: scores, label: named } = answers[index] ?? {};
    const [top = -1] = topClasses(scores ? [scores] : []);
    const name = (named?.datatype === 'BYTES' ? toTexts(named)[0] : classNames[top]) ?? '';
    return [String(top), name, ...name.split(',')].some((each) => plain(each) === plain(label));
  });
  return right.length / samples.length;
}

export async function readClassNames({ entry }: SourceModel, output: string): Promise<string[]> {
  const file = entry.config.output.find(({ name }) => name === output)?.label_filename;
  return (file && (await readLabelFile(join(entry.folder, file), new DiagnosticCollector()))) || [];
}

function plain(name: string): string {
  return name.trim().toLowerCase().normalize().replaceAll('_', ' ');
}
