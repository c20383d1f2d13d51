/** Generates requests from a model's declared inputs. */

import { invalid } from '../../base/errors.js';
import { readNumbers } from '../../client/elements.js';
import { ARRAYS } from '../../protocol/arrays.js';
import { elementCount, plainElement } from '../../protocol/sample-values.js';
import type { InferRequest, InputTensor } from '../../protocol/types.js';
import type { BenchModelInfo, ModelInputInfo } from './model.js';
import { SAMPLE_IMAGE_TITLE, sampleImage } from './sample-image.js';
import { guessRowShape, type InputShapeOptions, knownShape, withRows } from './shapes.js';

export interface InputGenerationOptions extends InputShapeOptions {
  isZero: boolean;
  /** The value of every element of a BYTES input that takes no image. */
  text: string;
}

const MAX_ELEMENTS = 2 ** 26;
const MAX_REQUESTS = 8;
/** The elements in all generated requests together, so that large requests come in fewer variants. */
const ELEMENTS_IN_ALL = 2 ** 22;
/** How many different random values there are. Every floating-point type holds multiples of 1/256 exactly. */
const LEVELS = 256;

/**
 * Generates several requests if the values are random, since a server may treat a repeated input unlike real traffic.
 */
export function generateRequests(
  subject: BenchModelInfo,
  options: InputGenerationOptions,
  notes: string[],
): InferRequest[] {
  if (subject.inputs.length === 0 && !subject.config)
    throw invalid("the server does not say what the model's inputs are; pass a request as --input-data=FILE");
  const asked = subject.inputs.filter(({ name, isOptional }) => !isOptional || options.shapes.has(name));
  const chosen = asked.length > 0 ? asked : subject.inputs;
  const left = subject.inputs.filter((input) => !chosen.includes(input)).map(({ name }) => name);
  if (left.length > 0) notes.push(`optional inputs are left out unless --shape names them: ${left.join(', ')}`);

  const images = chosen.filter(({ isImage }) => isImage).map(({ name }) => name);
  if (images.length > 0)
    notes.push(`${images.join(', ')} gets ${SAMPLE_IMAGE_TITLE}; send your own with --input-data=FILE`);

  const guessed: string[] = [];
  const shaped = chosen.map((input) => {
    const known = knownShape(subject, input, options);
    if (!known) guessed.push(input.name);
    const shape = known ?? withRows(subject, input, guessRowShape(subject, input), options.batchSize);
    return { input, shape };
  });
  if (guessed.length > 0) notes.push(`the free size of ${guessed.join(', ')} is a guess; set it with --shape`);

  const elements = shaped.reduce((sum, { shape }) => sum + elementCount(shape), 0);
  const room = Math.min(MAX_REQUESTS, Math.ceil(ELEMENTS_IN_ALL / elements));
  const length = chosen.some((input) => isRandom(input, options)) ? room : 1;
  const random = seededRandom();
  const generate = () => shaped.map(({ input, shape }) => [input.name, generateTensor(input, shape, options, random)]);
  return Array.from({ length }, () => ({ inputs: Object.fromEntries(generate()) }));
}

/** Park and Miller's generator of numbers from 0 to 1. Models get the same values, so their answers can be compared. */
function seededRandom(): () => number {
  let state = 1;
  return () => {
    state = (state * 48271) % 2147483647;
    return state / 2147483647;
  };
}

function isFloat(datatype: string): boolean {
  return /^(FP|BF)/.test(datatype);
}

function isRandom({ name, datatype }: ModelInputInfo, { isZero }: InputGenerationOptions): boolean {
  return !isZero && (isFloat(datatype) || datatype === 'UINT8') && !/mask/i.test(name);
}

function generateTensor(
  input: ModelInputInfo,
  shape: number[],
  options: InputGenerationOptions,
  random: () => number,
): InputTensor {
  const { isZero, text } = options;
  const { name, datatype } = input;
  const length = elementCount(shape);
  if (input.isShape) throw invalid(`the values of input '${name}' are sizes; pass them with --input-data=FILE`);
  if (length > MAX_ELEMENTS)
    throw invalid(
      `input '${name}' would have ${length} elements in its shape [${shape}]; lower --shape or --batch-size`,
    );
  if (datatype === 'BYTES') return { datatype, shape, data: Array(length).fill(input.isImage ? sampleImage() : text) };
  if (!Object.hasOwn(ARRAYS, datatype))
    throw invalid(`input '${name}' has the type ${datatype}, which is not one of the protocol's`);

  const values = isRandom(input, options)
    ? Array.from({ length: LEVELS }, (_, level) => (isFloat(datatype) ? level / LEVELS : level))
    : [isZero ? 0 : plainElement(name, datatype)];
  const palette = readNumbers(datatype, values);
  const data = new ARRAYS[datatype](length);
  for (let at = 0; at < length; at++) data[at] = palette[Math.floor(random() * palette.length)] as never;
  return { datatype, shape, data };
}
