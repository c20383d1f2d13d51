/** Reranking, by any model that takes a pair of texts and gives one score for it. */

import { BadParameter, NereidError } from '../../base/errors.js';
import type { ModelMetadataAndConfig } from '../../models/plan/description.js';
import { entryName } from '../../protocol/tasks.js';
import type { InferResponse, RerankOptions, RerankResult, TensorMetadata } from '../../protocol/types.js';
import type { ProtocolService } from '../service.js';
import { type RowOptions, runRows, takesElements } from './rows.js';

const PAIR = ['text', 'text_pair'];

/** The inputs for the two texts and the output for their score, or why the model cannot rerank. */
export function findPairTensors({
  inputs,
  outputs,
}: ModelMetadataAndConfig): Record<'first' | 'second' | 'output', TensorMetadata> | { problem: string } {
  const [first, second] = PAIR.map((wanted) => inputs.find((it) => it.name === wanted && takesElements(it)));
  // A classifier's `score` is that of its best label, so only `scores` shows whether it has several.
  const [output] = ['scores', 'score'].flatMap((wanted) => outputs.filter((it) => it.name === wanted));
  if (!first || !second || output?.datatype !== 'FP32')
    return { problem: "it must take the texts 'text' and 'text_pair', and have an FP32 output 'scores' or 'score'" };
  const labels = output.shape[1] ?? 1;
  return labels > 1 ? { problem: `it gives ${labels} scores for a pair, and not one` } : { first, second, output };
}

/** Scores each document against the query, and orders them from the best. Equal scores keep the documents' order. */
export async function rerank(
  service: ProtocolService,
  requested: string,
  query: string,
  documents: readonly string[],
  options: RerankOptions & RowOptions,
): Promise<RerankResult> {
  const name = entryName(requested);
  const model = await service.describeRouted(name, options.version);
  const refuse = (problem: string) =>
    new BadParameter(
      'model',
      `model '${name}' cannot rerank: ${problem}; \`nereid pull\` a cross-encoder with one label`,
    );
  const tensors = findPairTensors(model);
  if ('problem' in tensors) throw refuse(tensors.problem);
  const { first, second, output } = tensors;

  const scores = new Float32Array(documents.length);
  const read = ({ outputs }: InferResponse, indices: readonly number[]) => {
    const tensor = outputs[output.name];
    if (tensor?.datatype !== 'FP32' || tensor.data.length !== indices.length)
      throw refuse(`it gave shape [${tensor?.shape}] for ${indices.length} pairs, and not one score each`);
    if (!tensor.data.every(Number.isFinite))
      throw new NereidError('INTERNAL', `model '${name}' gave a score that is not finite`);
    tensor.data.forEach((score, row) => {
      scores[indices[row] as number] = score;
    });
  };
  const repeated = { input: first, text: query };
  const job = {
    name,
    model,
    input: second,
    list: documents,
    repeated,
    outputs: [output.name],
    member: 'documents',
    read,
  };
  const truncated = await runRows(service, job, options);
  const ranked = documents.map((document, index) => ({ index, score: scores[index] as number, document }));
  const results = ranked.sort((a, b) => b.score - a.score).slice(0, options.topN);
  return { modelVersion: model.version, results, truncated };
}

/** The `max_length` of a pipeline's tokenizer step. Undefined if it has no such step, or the step's config has none. */
export async function findTokenLimit(service: ProtocolService, requested: string): Promise<number | undefined> {
  const { ensemble_scheduling } = JSON.parse(await service.config(entryName(requested)));
  for (const { model_name } of ensemble_scheduling?.step ?? []) {
    const { backend, parameters } = JSON.parse(await service.config(model_name));
    if (backend === 'tokenizer') return Number(parameters?.max_length?.string_value) || undefined;
  }
  return undefined;
}
