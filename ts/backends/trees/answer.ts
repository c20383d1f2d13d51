import type { ParameterReader } from '../../config/parameters.js';
import type { ModelConfig } from '../../config/schema.js';
import type { BackendOptions } from '../../native/addon.js';

export type AnswerForm = BackendOptions['fil']['answer'];

/** Reads what a tree model's `output__0` is to hold. With no parameter, that is the model's own prediction. */
export function readAnswerForm({ output }: ModelConfig, parameters: ParameterReader): AnswerForm {
  const current = parameters.boolean('is_classifier');
  // As in Triton, the old name wins.
  const isClassifier = parameters.boolean('output_class') ?? current;
  const threshold = parameters.read('threshold', 'a number', (text) =>
    text && Number.isFinite(Number(text)) ? Number(text) : undefined,
  );
  if (!parameters.boolean('predict_proba'))
    return isClassifier ? { kind: 'class', threshold: threshold ?? 0.5 } : { kind: 'scores' };
  const answers = output.find(({ name }) => name === 'output__0');
  const hasOneColumn = answers?.dims.at(-1) === 1n;
  return { kind: hasOneColumn || isClassifier === false ? 'scores' : 'every-class' };
}
