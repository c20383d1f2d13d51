/** The steps that turn logits into labels: one for a whole input, and one for the spans of a text. */

import { readLabelFile } from '../../repository/text.js';
import type { BackendConfigureContext } from '../backend.js';
import { readChoice, readCount, type StepOpenContext, step } from './step.js';

export const LABELS_FILE = 'labels.txt';

export const classifier = step((context) => {
  const activation = readChoice(context, 'activation', ['softmax', 'sigmoid', 'none']);
  const topK = readCount(context, 'top_k') ?? 1;
  const ranked = context.config.output.filter(({ name }) => name === 'label' || name === 'score');
  const topKVaries = ranked.some(({ dims }) => dims.at(-1) === -1n);
  return async ({ source, types, find }) => {
    const labels = await readLabels(context, find);
    if (!labels) return undefined;
    const settings = {
      labels,
      // The softmax of one value is always 1.
      activation: activation ?? (labels.length === 1 ? 'sigmoid' : 'softmax'),
      topK: Math.min(topK, labels.length),
      topKVaries,
    };
    return context.engine.runtimes.open('classifier', source, { types, settings });
  };
});

export const entities = step(
  (context) => {
    const aggregation = readChoice(context, 'aggregation', ['simple', 'first', 'average', 'max']) ?? 'simple';
    const ignored = (context.parameters.text('ignore_labels') ?? 'O').split(',').map((label) => label.trim());
    return async ({ source, types, find }) => {
      const labels = await readLabels(context, find);
      return (
        labels &&
        context.engine.runtimes.open('entities', source, { types, settings: { labels, aggregation, ignored } })
      );
    };
  },
  { paddingInput: 'word_ids' },
);

export async function readLabels({ config, report }: BackendConfigureContext, find: StepOpenContext['find']) {
  const file = await find(config.default_model_filename || LABELS_FILE, { required: true });
  if (!file) return undefined;
  const labels = await readLabelFile(file, report);
  if (labels?.length !== 0) return labels;
  return report.error('no-labels', { file }, 'this file has no labels', 'write one on each line');
}
