/** Embeddings, from any model that takes a text or an image and gives one vector for it. */

import { BadParameter, invalid, NereidError } from '../../base/errors.js';
import type { ModelMetadataAndConfig } from '../../models/plan/description.js';
import { checkImageInput, entryName } from '../../protocol/tasks.js';
import type { EmbedOptions, EmbedResult, InferResponse, PlainElement, TensorMetadata } from '../../protocol/types.js';
import type { ProtocolService } from '../service.js';
import { type RowOptions, runRows, takesElements } from './rows.js';

/** How far from 1 the length of a normalized vector may be, which leaves room for FP16. */
const UNIT_TOLERANCE = 2e-3;

/** The input that takes the texts or images, if the model gives embeddings. */
export function findEmbeddingInput(model: ModelMetadataAndConfig): TensorMetadata | undefined {
  const [input, another] = model.inputs.filter((input) => !model.optionalInputs.includes(input.name));
  const hasVectors = model.outputs.some((output) => output.name === 'embedding' && output.datatype === 'FP32');
  return input && !another && takesElements(input) && hasVectors ? input : undefined;
}

/** Embeds each element of `list`. The vectors of one part are views of one buffer. */
export async function embed(
  service: ProtocolService,
  requested: string,
  list: readonly PlainElement[],
  options: EmbedOptions & RowOptions,
): Promise<EmbedResult> {
  const name = entryName(requested);
  const model = await service.describeRouted(name, options.version);
  const input = findEmbeddingInput(model);
  if (!input) {
    const problem = `model '${name}' gives no embeddings: it must take one input of text, and have an FP32 output 'embedding'`;
    throw new BadParameter('model', `${problem}; \`nereid pull\` makes such a model`);
  }
  checkImageInput(name, model.inputs, list);
  const countsTokens = model.outputs.some((output) => output.name === 'token_count');

  const embeddings = Array<Float32Array>(list.length);
  let tokenCount = 0;
  const read = (response: InferResponse, indices: readonly number[]) => {
    const { data, width } = readVectors(response, indices.length, options.dimensions);
    indices.forEach((index, row) => {
      embeddings[index] = shorten(data.subarray(row * width, (row + 1) * width), options.dimensions);
    });
    for (const count of response.outputs.token_count?.data ?? []) tokenCount += Number(count);
  };
  const outputs = countsTokens ? ['embedding', 'token_count'] : ['embedding'];
  const truncated = await runRows(service, { name, model, input, list, outputs, member: 'input', read }, options);
  return { modelVersion: model.version, embeddings, tokenCount, truncated };
}

/** Keeps a vector's leading values. One of unit length is scaled to stay so, as in OpenAI's API. */
function shorten(vector: Float32Array, dimensions = vector.length): Float32Array {
  if (dimensions === vector.length) return vector;
  const norm = (values: Float32Array) => Math.sqrt(values.reduce((sum, value) => sum + value * value, 0));
  const kept = vector.subarray(0, dimensions);
  const divisor = Math.abs(norm(vector) - 1) < UNIT_TOLERANCE ? norm(kept) || 1 : 1;
  return kept.map((value) => value / divisor);
}

function readVectors(
  { modelName, outputs: { embedding } }: InferResponse,
  rows: number,
  dimensions: number | undefined,
): { data: Float32Array; width: number } {
  const width = embedding?.shape.at(-1) ?? 0;
  if (embedding?.datatype !== 'FP32' || embedding.data.length !== rows * width) {
    const problem = `model '${modelName}' gave shape [${embedding?.shape}] for ${rows} texts, and not one vector each`;
    throw invalid(`${problem}; add a pooling step`);
  }
  if (dimensions !== undefined && dimensions > width) {
    const problem = `model '${modelName}' gives ${width} dimensions, not ${dimensions}`;
    throw new BadParameter('dimensions', `${problem}; ask for fewer, or leave 'dimensions' out`);
  }
  const { data } = embedding;
  for (let index = 0; index < data.length; index++) {
    if (!Number.isFinite(data[index]))
      throw new NereidError('INTERNAL', `model '${modelName}' gave an embedding that is not finite`);
  }
  return { data, width };
}
