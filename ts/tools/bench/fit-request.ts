/** A request from the user's file, checked against a model and put in typed arrays, so that no parsing is timed. */

import { invalid } from '../../base/errors.js';
import { show } from '../../base/rules.js';
import { suggest } from '../../base/suggest.js';
import { concat, readNumbers, toArray, unpackStrings } from '../../client/elements.js';
import { ARRAYS, type NonBytesDataType } from '../../protocol/arrays.js';
import { elementCount } from '../../protocol/sample-values.js';
import type { DataType, InferRequest, InputTensor } from '../../protocol/types.js';
import type { InputFileRequest, InputFileTensor } from './input-file.js';
import type { BenchModelInfo, ModelInputInfo } from './model.js';
import { fits, type InputShapeOptions, inferRowShape, isBatched, knownShape, withRows } from './shapes.js';

type TensorElements = InputTensor['data'];

export function fitRequest(
  subject: BenchModelInfo,
  request: InputFileRequest,
  options: InputShapeOptions,
): InferRequest {
  const { place, isRow, tensors, expected: _, ...rest } = request;
  if (!isRow && options.batchSize !== undefined)
    throw invalid(`${place} is a whole request, with its own batch size; leave out --batch-size`);
  const names = subject.inputs.map(({ name }) => name);
  // Each export of one model names its input differently.
  const isOnly = tensors.size === 1 && names.length === 1;

  const fit = ([written, tensor]: [string, InputFileTensor]): [string, InputTensor] => {
    const name = isOnly ? (names[0] as string) : written;
    const what = `${place}: input '${written}'`;
    const input = names.length > 0 ? subject.inputs[names.indexOf(name)] : undeclared(name, tensor, what);
    if (!input) throw invalid(`${what} is not one of the model's; ${suggest(name, names)}`);
    const { datatype } = input;
    if ((tensor.datatype ?? datatype) !== datatype)
      throw invalid(`${what} is ${tensor.datatype}, but the model takes ${datatype}`);

    const data = readElements(datatype, tensor.content, what);
    const ofRow = (row: number[]) => withRows(subject, input, row, options.batchSize);
    const given = tensor.shape && (isRow ? ofRow(tensor.shape) : tensor.shape);
    const shape = given ?? knownShape(subject, input, options) ?? ofRow(inferRowShape(subject, input, data.length));
    if (!fits(shape, input.shape))
      throw invalid(
        `${what} has the shape [${shape}], but the model takes [${input.shape}], where -1 is any size${isRow && isBatched(subject, input) ? '; in this format, "shape" leaves out the batch axis' : ''}`,
      );
    const copies = isRow && isBatched(subject, input) ? (shape[0] as number) : 1;
    if (data.length * copies !== elementCount(shape))
      throw invalid(
        `${what} has ${data.length} values, but its shape [${shape}] needs ${elementCount(shape) / copies}${copies > 1 ? ' in each row' : ''}`,
      );
    return [name, { datatype, shape, data: repeat(datatype, data, copies) }];
  };

  const inputs = Object.fromEntries([...tensors].map(fit));
  const missing = subject.inputs.find(({ name, isOptional }) => !isOptional && !Object.hasOwn(inputs, name));
  if (missing && subject.config) throw invalid(`${place} lacks the model's input '${missing.name}'`);
  return { ...rest, inputs };
}

/** Describes an input from the file alone, for a server whose metadata lists no inputs. */
function undeclared(name: string, { datatype, shape }: InputFileTensor, what: string): ModelInputInfo {
  if (!shape || !(datatype === 'BYTES' || Object.hasOwn(ARRAYS, datatype ?? '')))
    throw invalid(`${what} needs the "shape" and "datatype" of a v2 request, since the server does not declare it`);
  return { name, shape, datatype: datatype as DataType, isOptional: false, isShape: false };
}

export function readElements(datatype: DataType, content: InputFileTensor['content'], what: string): TensorElements {
  if (Array.isArray(content)) {
    const accepts = datatype === 'BYTES' ? (value: unknown) => typeof value === 'string' : numberRule(datatype);
    const bad = content.findIndex((value) => !accepts(value));
    if (bad >= 0) throw invalid(`${what} is ${datatype}, which cannot hold its element ${bad}, ${show(content[bad])}`);
    return datatype === 'BYTES' ? (content as string[]) : readNumbers(datatype, content as number[]);
  }
  try {
    return datatype === 'BYTES' ? unpackStrings(content) : toArray(datatype, content);
  } catch {
    // Data with no length prefixes is taken as one element, such as a JPEG file.
    if (datatype === 'BYTES') return [content];
    throw invalid(`${what} has ${content.length} bytes, which is no whole number of ${datatype} elements`);
  }
}

/**
 * A test for the values that `datatype` can hold, since a typed array would wrap others.
 * Long integers arrive as strings.
 */
function numberRule(datatype: NonBytesDataType): (value: unknown) => boolean {
  if (datatype === 'BOOL') return (value) => [true, false, 0, 1].includes(value as boolean);
  if (!datatype.includes('INT'))
    return (value) =>
      typeof value === 'number' || (typeof value === 'string' && /^(NaN|-?Infinity|-?\d+)$/.test(value));
  const bits = ARRAYS[datatype].BYTES_PER_ELEMENT * 8;
  const wrap = datatype.startsWith('U') ? BigInt.asUintN : BigInt.asIntN;
  return (value) =>
    (Number.isInteger(value) || (typeof value === 'string' && /^-?\d+$/.test(value))) &&
    wrap(bits, BigInt(value as number)) === BigInt(value as number);
}

function repeat(datatype: DataType, data: TensorElements, copies: number): TensorElements {
  if (copies === 1) return data;
  if (!ArrayBuffer.isView(data)) return Array(copies).fill(data).flat();
  return toArray(datatype as NonBytesDataType, concat(Array(copies).fill(new Uint8Array(data.buffer))));
}
