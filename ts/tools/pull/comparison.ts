/** Compares a staged pipeline's answers with those of the model's own library, at several batch sizes. */

import type { Finding } from '../../protocol/findings.js';
import { toNumbers } from '../../protocol/floats.js';
import type { InferRequest } from '../../protocol/types.js';
import type { Server } from '../../server/types.js';
import { type ComparableAnswer, matchFindings } from './findings.js';
import type { Reference, Sample } from './library.js';
import { planPipeline } from './pipeline.js';
import type { PipelinePlanInputs } from './plan-inputs.js';
import type { Task } from './tasks.js';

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

/** The output that holds a task's answer, where that is not the first. */
const COMPARED_OUTPUTS: Partial<Record<Task, string>> = { classification: 'scores' };

/** The test images show no real objects, so the library's best boxes are looked for among all of the pipeline's. */
const EVERY_BOX = { threshold: 0, top_k: 3000 };

export async function compare(server: Server, name: string, spec: PipelinePlanInputs, reference: Reference) {
  const { library, samples } = reference;
  const { outputs, members, maxBatchSize } = planPipeline(spec);
  const output = COMPARED_OUTPUTS[spec.task] ?? outputs[0]?.as ?? outputs[0]?.name ?? '';
  const activation = members.at(-1)?.parameters.activation;
  const hasFindings = outputs.some(({ name, datatype }) => name === output && datatype === 'BYTES');
  const hasProbabilities = hasFindings || (activation !== undefined && activation !== 'none');
  const parameters = spec.task === 'detection' ? EVERY_BOX : undefined;
  // Without padding, raw outputs of different lengths cannot share a response.
  const batches = spec.task === 'raw' && maxBatchSize === 1 ? samples.map((each) => [each]) : formBatches(samples);
  const batchSizes = [...new Set(batches.map(({ length }) => length))].sort((a, b) => a - b);
  const comparison: Comparison = { library, samples: samples.length, batchSizes, difference: 0 };

  for (const batch of batches) {
    const answers = await ask(server, name, batch, { outputs: [output], parameters });
    for (const [row, sample] of batch.entries()) {
      const given = answers[row] ?? [];
      const { served, wanted } = hasFindings
        ? matchFindings(given as Finding[], sample.answer as Finding[], sample.inputs)
        : { served: { form: '', values: given as number[] }, wanted: { form: '', values: sample.answer as number[] } };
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

async function ask(
  server: Server,
  name: string,
  batch: Sample[],
  request: Omit<InferRequest, 'inputs'>,
): Promise<Sample['answer'][]> {
  const column = (input: string) => ({
    data: batch.map(({ inputs }) => inputs[input] ?? ''),
    shape: [batch.length, 1],
  });
  const inputs = Object.fromEntries(Object.keys(batch[0]?.inputs ?? {}).map((input) => [input, column(input)]));
  const [tensor] = Object.values((await server.infer(name, { ...request, inputs })).outputs);
  if (!tensor) return [];
  if (tensor.datatype === 'BYTES') return Array.from<unknown, Finding[]>(tensor.data, (row) => JSON.parse(String(row)));
  const values = toNumbers(tensor);
  const width = values.length / batch.length;
  return batch.map((_, row) => values.slice(row * width, (row + 1) * width));
}

/** `error` is the difference as the tolerance counts it. It is infinite or NaN for answers that cannot be compared. */
function measure(
  served: ComparableAnswer,
  wanted: ComparableAnswer,
  hasProbabilities: boolean,
): { difference: number; error: number } {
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

function describe({ form, values }: ComparableAnswer): string {
  return form ? `[${form.slice(0, 200)}]` : `${values.length} values`;
}

function nameSample(sample: Sample, samples: Sample[]): string {
  const [text = '', text_pair] = Object.values(sample.inputs);
  if ('image' in sample.inputs) return `test image ${samples.indexOf(sample) + 1}`;
  const quote = (each: string) => (each.length > 40 ? `a text of ${each.length} characters` : `'${each}'`);
  return text_pair === undefined ? quote(text) : `${quote(text)} with ${quote(text_pair)}`;
}
