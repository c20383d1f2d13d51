/** The user's inputs: v2 requests, or perf_analyzer's `--input-data` JSON. Nothing here knows the model. */

import { invalid, messageOf } from '../../base/errors.js';
import { kindOf, readText } from '../../base/files.js';
import { parseLossless } from '../../base/json.js';
import { integer, isRecord, listOf, show } from '../../base/rules.js';
import type { InferRequest, Parameters } from '../../protocol/types.js';

/** A tensor as an `--input-data` file gives it. */
export interface InputFileTensor {
  content: unknown[] | Uint8Array;
  shape: number[] | undefined;
  datatype: string | undefined;
}

/** A request as an `--input-data` file gives it. */
export interface InputFileRequest extends Pick<InferRequest, 'outputs' | 'parameters'> {
  /** Where the request is, for error messages, such as `inputs.json, request 3`. */
  place: string;
  /** Set for perf_analyzer's format, where an entry is one row and its shapes leave out the batch axis. */
  isRow: boolean;
  tensors: Map<string, InputFileTensor>;
  /** The outputs that perf_analyzer's `validation_data` gives for one row of this request. */
  expected?: Map<string, InputFileTensor>;
}

const FORMATS =
  'write a v2 request, {"inputs": [{"name", "shape", "datatype", "data"}]}, or perf_analyzer\'s {"data": [{"NAME": [...]}]}';
/** The request parameters that the benchmark sets itself, and drops from the file's requests. */
const OWN_PARAMETERS = /^(binary_data_output|sequence_(id|start|end))$/;
const [, isShape] = listOf('', integer(0));

/** Reads a file into lists of requests. For a stateful model, each list is a sequence. */
export async function readInputFile(file: string): Promise<InputFileRequest[][]> {
  const kind = await kindOf(file);
  if (kind !== 'file')
    throw invalid(
      `--input-data takes zero, random or a JSON file, but ${file} ${kind === 'folder' ? 'is a folder' : 'does not exist'}`,
    );
  const json = parseDocuments(await readText(file), file);
  let count = 0;
  const place = () => `${file}, request ${++count}`;
  let streams: InputFileRequest[][];
  if (isRecord(json) && Array.isArray(json.data) && !json.inputs) {
    const entries: unknown[][] = json.data.every(Array.isArray) ? json.data : [json.data];
    streams = entries.map((stream) => stream.map((entry) => readEntry(entry, place())));
    if (json.validation_data !== undefined) addExpected(streams.flat(), [json.validation_data].flat(2), file);
  } else streams = [[json].flat().map((request) => readRequest(request, place()))];
  if (count === 0) throw invalid(`${file} holds no request; ${FORMATS}`);
  return streams.filter((stream) => stream.length > 0);
}

function addExpected(requests: InputFileRequest[], entries: unknown[], file: string): void {
  if (entries.length !== requests.length)
    throw invalid(
      `${file} has ${requests.length} entries in "data" and ${entries.length} in "validation_data"; give one for each`,
    );
  for (const [index, request] of requests.entries())
    request.expected = readEntry(entries[index], `${request.place}, "validation_data"`, 'output').tensors;
}

/** Parses one JSON value, or JSON Lines. */
function parseDocuments(text: string, file: string): unknown {
  const parse = (json: string, place: string) => {
    try {
      return parseLossless(json);
    } catch (error) {
      throw invalid(`${place} is not JSON: ${messageOf(error).replaceAll('\n', ' ')}; ${FORMATS}`);
    }
  };
  const isLines = /^\s*\{.*\}[ \t]*\n\s*\{/.test(text);
  if (!isLines) return parse(text, file);
  return text.split('\n').flatMap((line, index) => (line.trim() ? [parse(line, `${file}:${index + 1}`)] : []));
}

function readRequest(request: unknown, place: string): InputFileRequest {
  if (!isRecord(request) || !Array.isArray(request.inputs))
    throw invalid(`${place} has no list of "inputs"; ${FORMATS}`);
  const tensors = new Map<string, InputFileTensor>();
  for (const input of request.inputs) {
    if (!isRecord(input) || typeof input.name !== 'string')
      throw invalid(`${place} has an input with no "name": ${show(input)}`);
    const subject = `${place}: input '${input.name}'`;
    if (tensors.has(input.name)) throw invalid(`${subject} is given twice`);
    if (!Array.isArray(input.data)) throw invalid(`${subject} needs its values as a list in "data"`);
    const { datatype } = input;
    if (datatype !== undefined && typeof datatype !== 'string')
      throw invalid(`${subject} has the datatype ${show(datatype)}; write its name, such as "FP32"`);
    tensors.set(input.name, { content: input.data.flat(Infinity), shape: readShape(input.shape, subject), datatype });
  }
  const outputs = [request.outputs ?? []].flat().map((output) => {
    if (!isRecord(output) || typeof output.name !== 'string')
      throw invalid(`${place} has an output with no "name": ${show(output)}`);
    return [
      output.name,
      { classification: isRecord(output.parameters) ? output.parameters.classification : undefined },
    ];
  });
  const parameters = Object.entries(request.parameters ?? {}).filter(([key]) => !OWN_PARAMETERS.test(key));
  return {
    place,
    isRow: false,
    tensors,
    ...(outputs.length > 0 && { outputs: Object.fromEntries(outputs) }),
    ...(parameters.length > 0 && { parameters: Object.fromEntries(parameters) as Parameters }),
  };
}

function readEntry(entry: unknown, place: string, side = 'input'): InputFileRequest {
  if (!isRecord(entry)) throw invalid(`${place} must hold values by ${side} name, got ${show(entry)}`);
  const read = ([name, value]: [string, unknown]): [string, InputFileTensor] => {
    const subject = `${place}: ${side} '${name}'`;
    const { content, shape } = isRecord(value) && 'content' in value ? value : { content: value, shape: undefined };
    return [name, { content: readContent(content, subject), shape: readShape(shape, subject), datatype: undefined }];
  };
  return { place, isRow: true, tensors: new Map(Object.entries(entry).map(read)) };
}

function readContent(content: unknown, subject: string): InputFileTensor['content'] {
  if (!isRecord(content)) return [content].flat(Infinity);
  // Node's decoder would skip what is not base64.
  if (typeof content.b64 === 'string' && !/[^\w+/=\s-]/.test(content.b64)) return Buffer.from(content.b64, 'base64');
  throw invalid(`${subject} must be a list, {"b64": BASE64} or {"content": ..., "shape": [...]}, got ${show(content)}`);
}

function readShape(shape: unknown, subject: string): number[] | undefined {
  if (shape === undefined || isShape(shape)) return shape as number[] | undefined;
  throw invalid(`${subject} has the shape ${show(shape)}; write its actual sizes, as a list of whole numbers`);
}
