/** Compares a staged pipeline's answers with those of the model's own library, at several batch sizes. */

import type { Server } from '../../server/types.js';
import { toNumbers } from './floats.js';
import type { Entity, Reference, Sample } from './library.js';
import { type PipelinePlanInputs, planPipeline } from './pipeline.js';

export interface Comparison {
  library: string;
  samples: number;
  batchSizes: number[];
  /** The largest difference in any value of an embedding or a score. */
  difference: number;
  /** Describes the first answer that differs by more than the tolerance, if one does. */
  mismatch?: string | undefined;
}

/**
 * The difference allowed, as a fraction of a probability, or else of an answer's largest value. Text leaves room for a
 * GPU's TF32. The image step's pixels differ slightly from Pillow's, which moves a classifier's scores by up to 5%.
 */
const TOLERANCES = { text: 0.01, image: 0.25 };

/** Below this, a probability is judged by its difference and not by its ratio. */
const MIN_PROBABILITY = 1e-4;

export async function compare(server: Server, name: string, spec: PipelinePlanInputs, reference: Reference) {
  const { library, samples } = reference;
  const { outputs, members, maxBatchSize } = planPipeline(spec);
  const output = { embedding: 'embedding', classification: 'scores', entities: 'entities', raw: outputs[0]?.name }[
    spec.task
  ] as string;
  const activation = members.at(-1)?.parameters.activation;
  const hasProbabilities = spec.task === 'entities' || (activation !== undefined && activation !== 'none');
  // Without padding, raw outputs of different lengths cannot share a response.
  const batches = spec.task === 'raw' && maxBatchSize === 1 ? samples.map((each) => [each]) : formBatches(samples);
  const batchSizes = [...new Set(batches.map(({ length }) => length))].sort((a, b) => a - b);
  const comparison: Comparison = { library, samples: samples.length, batchSizes, difference: 0 };

  for (const batch of batches) {
    const answers = await ask(server, name, output, batch);
    for (const [row, sample] of batch.entries()) {
      const [served, wanted] = [answers[row] ?? [], sample.answer].map((answer) => readAnswer(answer, sample)) as [
        Answer,
        Answer,
      ];
      // A raw output is padded to the longest text of its request.
      if (spec.task === 'raw' && batch.length > 1) served.values.splice(wanted.values.length);
      const { difference, error } = measure(served, wanted, hasProbabilities);
      comparison.difference = Math.max(comparison.difference, difference);
      if (error <= TOLERANCES[spec.preprocessing.kind]) continue;
      const how =
        served.form === wanted.form && served.values.length === wanted.values.length
          ? `is off by ${(error * 100).toPrecision(3)}%`
          : `has ${describe(served)} in place of ${describe(wanted)}`;
      comparison.mismatch ??= `in a batch of ${batch.length}, the answer for ${nameSample(sample, samples)} ${how}`;
    }
  }
  return comparison;
}

/** Each sample alone, then in threes, then all at once. Pairs and single texts cannot share a request. */
function formBatches(samples: Sample[]): Sample[][] {
  const groups = [true, false].map((isPair) => samples.filter(({ inputs }) => 'text_pair' in inputs === isPair));
  return groups.flatMap((group) =>
    [...new Set([1, Math.min(3, group.length), group.length])].flatMap((size) =>
      group.flatMap((_, start) => (start % size === 0 ? [group.slice(start, start + size)] : [])),
    ),
  );
}

async function ask(server: Server, name: string, output: string, batch: Sample[]): Promise<Sample['answer'][]> {
  const column = (input: string) => ({
    data: batch.map(({ inputs }) => inputs[input] ?? ''),
    shape: [batch.length, 1],
  });
  const inputs = Object.fromEntries(Object.keys(batch[0]?.inputs ?? {}).map((input) => [input, column(input)]));
  const tensor = (await server.infer(name, { inputs, outputs: [output] })).outputs[output];
  if (!tensor) return [];
  if (tensor.datatype === 'BYTES') return Array.from<unknown, Entity[]>(tensor.data, (row) => JSON.parse(String(row)));
  const values = toNumbers(tensor);
  const width = values.length / batch.length;
  return batch.map((_, row) => values.slice(row * width, (row + 1) * width));
}

/** An answer as the part that must be equal, and the numbers that must be close. */
interface Answer {
  /** The entities' kinds and places. Empty for other tasks. */
  form: string;
  values: number[];
}

function readAnswer(answer: (number | Entity)[], { inputs }: Sample): Answer {
  const characters = [...(inputs.text ?? '')];
  // Some tokenizers count the space before a word as part of it.
  const spans = answer.flatMap((each) =>
    typeof each === 'number'
      ? []
      : `${each.entity_group} '${characters.slice(each.start, each.end).join('').trim()}' up to ${each.end}`,
  );
  return { form: spans.join(', '), values: answer.map((each) => (typeof each === 'number' ? each : each.score)) };
}

/** `error` is the difference as the tolerance counts it. It is infinite or NaN for answers that cannot be compared. */
function measure(served: Answer, wanted: Answer, hasProbabilities: boolean): { difference: number; error: number } {
  if (served.form !== wanted.form || served.values.length !== wanted.values.length)
    return { difference: 0, error: Number.POSITIVE_INFINITY };
  const largest = (values: number[]) => values.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  const differences = wanted.values.map((value, index) => value - (served.values[index] ?? 0));
  // A lone score without an activation may be near 0, where a ratio says nothing.
  const scale = Math.max(largest(wanted.values), wanted.values.length === 1 ? 1 : Number.MIN_VALUE);
  const errors = differences.map(
    (each, index) => each / (hasProbabilities ? Math.max(wanted.values[index] ?? 0, MIN_PROBABILITY) : scale),
  );
  return { difference: largest(differences), error: largest(errors) };
}

function describe({ form, values }: Answer): string {
  return form ? `[${form.slice(0, 200)}]` : `${values.length} values`;
}

function nameSample(sample: Sample, samples: Sample[]): string {
  const { text, text_pair } = sample.inputs;
  if (text === undefined) return `test image ${samples.indexOf(sample) + 1}`;
  const quote = (each: string) => (each.length > 40 ? `a text of ${each.length} characters` : `'${each}'`);
  return text_pair === undefined ? quote(text) : `${quote(text)} with ${quote(text_pair)}`;
}
