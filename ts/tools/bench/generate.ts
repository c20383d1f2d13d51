/** Requests made from what a model declares. */

import { invalid } from '../../base/errors.js';
import { readNumbers } from '../../client/elements.js';
import { ARRAYS } from '../../protocol/arrays.js';
import type { InferRequest, InputTensor } from '../../protocol/types.js';
import { elementCount, plainElement } from './sample.js';
import { guessRowShape, type ShapeOptions, settledShape, withRows } from './shapes.js';
import type { Subject, SubjectInput } from './subject.js';

export interface GenerateOptions extends ShapeOptions {
  isZero: boolean;
  /** Every element of a BYTES input. */
  text: string;
}

const MAX_ELEMENTS = 2 ** 26;
const MAX_REQUESTS = 8;
/** Large requests come in fewer variants. */
const ELEMENTS_IN_ALL = 2 ** 22;
/** Every floating type holds multiples of 1/256 exactly. */
const LEVELS = 256;

/** Several, where the values are random: a server may treat one input that repeats differently from real traffic. */
export function generateRequests(subject: Subject, options: GenerateOptions, notes: string[]): InferRequest[] {
  if (subject.inputs.length === 0 && !subject.config)
    throw invalid("the server does not say what the model's inputs are; pass a request as --input-data=FILE");
  const asked = subject.inputs.filter(({ name, isOptional }) => !isOptional || options.shapes.has(name));
  const chosen = asked.length > 0 ? asked : subject.inputs;
  const left = subject.inputs.filter((input) => !chosen.includes(input)).map(({ name }) => name);
  if (left.length > 0) notes.push(`optional inputs are left out unless --shape names them: ${left.join(', ')}`);

  const guessed: string[] = [];
  const shaped = chosen.map((input) => {
    const settled = settledShape(subject, input, options);
    if (!settled) guessed.push(input.name);
    const shape = settled ?? withRows(subject, input, guessRowShape(subject, input), options.batchSize);
    return { input, shape };
  });
  if (guessed.length > 0) notes.push(`the free size of ${guessed.join(', ')} is a guess; set it with --shape`);

  const elements = shaped.reduce((sum, { shape }) => sum + elementCount(shape), 0);
  const room = Math.min(MAX_REQUESTS, Math.ceil(ELEMENTS_IN_ALL / elements));
  const length = chosen.some((input) => isNoise(input, options)) ? room : 1;
  const generate = () => shaped.map(({ input, shape }) => [input.name, generateTensor(input, shape, options)]);
  return Array.from({ length }, () => ({ inputs: Object.fromEntries(generate()) }));
}

function isFloat(datatype: string): boolean {
  return /^(FP|BF)/.test(datatype);
}

function isNoise({ name, datatype }: SubjectInput, { isZero }: GenerateOptions): boolean {
  return !isZero && (isFloat(datatype) || datatype === 'UINT8') && !/mask/i.test(name);
}

function generateTensor(input: SubjectInput, shape: number[], options: GenerateOptions): InputTensor {
  const { isZero, text } = options;
  const [{ name, datatype }, length] = [input, elementCount(shape)];
  if (input.isShape) throw invalid(`the values of input '${name}' are sizes; pass them with --input-data=FILE`);
  if (length > MAX_ELEMENTS)
    throw invalid(
      `input '${name}' would have ${length} elements in its shape [${shape}]; lower --shape or --batch-size`,
    );
  if (datatype === 'BYTES') return { datatype, shape, data: Array(length).fill(text) };
  if (!Object.hasOwn(ARRAYS, datatype))
    throw invalid(`input '${name}' has the type ${datatype}, which is not one of the protocol's`);

  const values = isNoise(input, options)
    ? Array.from({ length: LEVELS }, (_, level) => (isFloat(datatype) ? level / LEVELS : level))
    : [isZero ? 0 : plainElement(name, datatype)];
  const [palette, data] = [readNumbers(datatype, values), new ARRAYS[datatype](length)];
  for (let at = 0; at < length; at++) data[at] = palette[Math.floor(Math.random() * palette.length)] as never;
  return { datatype, shape, data };
}
