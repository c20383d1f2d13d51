/** Turns tensors as they are typed into a request's body, and into code. */

import { messageOf } from '../../ts/base/errors.js';
import { parseLossless } from '../../ts/base/json.js';
import { shellWord } from '../../ts/base/shell.js';
import { modelPath } from '../../ts/client/http.js';
import { elementCount } from '../../ts/protocol/sample-values.js';
import type { DataType } from '../../ts/protocol/types.js';
import { API_ROOT } from '../api.js';
import { Code, curl, literal, python, pythonHeaders, pythonPost, type Snippets, typescript } from './snippets.js';
import type { FormProps } from './trial.js';

/** The most elements that the page will make for one tensor. */
const MAX_ELEMENTS = 4 << 20;

const NUMPY_TYPES: Partial<Record<DataType, string>> = { BYTES: 'object', BOOL: 'bool', BF16: '"float32"' };

export interface TypedTensor {
  name: string;
  datatype: DataType;
  shape: string;
  /** JSON, with or without the outer brackets. One value fills the tensor. */
  values: string;
}

export interface ParsedTensor extends Pick<TypedTensor, 'name' | 'datatype'> {
  shape: number[];
  values: unknown[];
  /** How many times `values` is repeated. */
  repeats: number;
}

export interface SequenceFields {
  id: number;
  start: boolean;
  end: boolean;
}

export interface TensorCall extends FormProps {
  tensors: ParsedTensor[];
  sequence: SequenceFields | undefined;
}

export function parseTensor({ name, datatype, shape: shapeText, values: valuesText }: TypedTensor): ParsedTensor {
  const shape = shapeText
    .split(/[\s,x×[\]]+/)
    .filter(Boolean)
    .map(Number);
  if (!shape.every((size) => Number.isInteger(size) && size >= 0))
    throw new Error(`The shape of '${name}' takes sizes with commas, such as 1, 3.`);
  const count = elementCount(shape);
  if (count > MAX_ELEMENTS)
    throw new Error(`'${name}' would have ${count} elements, and this page sends at most ${MAX_ELEMENTS}.`);
  let values: unknown[];
  try {
    values = (parseLossless(`[${valuesText}]`) as unknown[]).flat(Number.POSITIVE_INFINITY);
  } catch (error) {
    throw new Error(
      `The values of '${name}' must be JSON, such as ${datatype === 'BYTES' ? '"a", "b"' : '1, 2.5'}: ${messageOf(error)}`,
    );
  }
  if (values.length !== count && values.length !== 1)
    throw new Error(`'${name}' has ${values.length} values, and its shape needs ${count}. One value would fill it.`);
  // An integer too large for a number is read as a string, and is sent with all its digits.
  const exact = values.map((value) =>
    datatype !== 'BYTES' && typeof value === 'string' && /^-?\d+$/.test(value) ? new Code(value) : value,
  );
  return { name, datatype, shape, values: exact, repeats: values.length === count ? 1 : count };
}

/** A model that streams has no `infer`. */
export function pathOf({ name, version, serving }: TensorCall): string {
  return `${modelPath(name, version)}/${serving.is_decoupled ? 'generate_stream' : 'infer'}`;
}

/** The body, in which `fill` writes the data of each tensor that repeats one value. */
function bodyOf({ tensors, sequence, serving }: TensorCall, fill: (tensor: ParsedTensor) => string): object {
  const dataOf = (tensor: ParsedTensor) => (tensor.repeats === 1 ? tensor.values : new Code(fill(tensor)));
  const parameters = sequence && {
    sequence_id: sequence.id,
    sequence_start: sequence.start,
    sequence_end: sequence.end,
  };
  if (serving.is_decoupled) return { ...Object.fromEntries(tensors.map((it) => [it.name, dataOf(it)])), parameters };
  return {
    inputs: tensors.map((it) => ({ name: it.name, datatype: it.datatype, shape: it.shape, data: dataOf(it) })),
    parameters,
  };
}

function pythonBodyOf(call: TensorCall): object {
  return bodyOf(call, ({ values, repeats }) => `${literal(values, 'python')} * ${repeats}`);
}

export function printBody(call: TensorCall): string {
  return literal(
    bodyOf(call, ({ values, repeats }) => `[${Array(repeats).fill(literal(values[0], 'json'))}]`),
    'json',
  );
}

export function describeTensorCall(call: TensorCall): Snippets {
  return { curl: printCurl(call), typescript: printTypeScript(call), python: printPython(call) };
}

function printCurl(call: TensorCall): string {
  if (call.tensors.every(({ repeats }) => repeats === 1)) return curl(pathOf(call), `-d ${shellWord(printBody(call))}`);
  const program = `import json; print(json.dumps(${literal(pythonBodyOf(call), 'python')}))`;
  return `python3 -c ${shellWord(program)} |\n${curl(pathOf(call), '-d @-')}`;
}

function printTypeScript({ name, version, tensors, sequence, serving }: TensorCall): string {
  const inputs = tensors.map(({ name, datatype, shape, values, repeats }) => {
    const exact = values.map((value) => (value instanceof Code ? new Code(`${value.text}n`) : value));
    const data = repeats === 1 ? exact : new Code(`Array(${repeats}).fill(${literal(exact[0], 'typescript')})`);
    return [name, { datatype, shape, data }];
  });
  const given = `${JSON.stringify(name)}, ${literal({ inputs: Object.fromEntries(inputs), version, sequence }, 'typescript')}`;
  if (!serving.is_decoupled)
    return typescript([`const { outputs } = await client.infer(${given});`, 'console.log(outputs);']);
  return typescript([`for await (const { outputs } of client.stream(${given}))`, '  console.log(outputs);'], {
    usesSocket: true,
  });
}

function printPython(call: TensorCall): string {
  const { name, version, tensors, sequence, serving } = call;
  const print = (value: unknown) => literal(value, 'python');
  if (serving.is_decoupled) return pythonPost(pathOf(call), { json: pythonBodyOf(call) }, true);
  const setData = ({ name, datatype, shape, values, repeats }: ParsedTensor) => {
    const dtype = NUMPY_TYPES[datatype] ?? print(datatype.toLowerCase().replace('fp', 'float'));
    const array =
      repeats === 1
        ? `np.array(${print(values)}, ${dtype}).reshape(${print(shape)})`
        : `np.full(${print(shape)}, ${print(values[0])}, ${dtype})`;
    return `    triton.InferInput(${[name, shape, datatype].map(print).join(', ')}).set_data_from_numpy(${array}),`;
  };
  const options = [
    ...(version ? [`model_version=${print(version)}`] : []),
    ...Object.entries(sequence ?? {}).map(([key, value]) => `sequence_${key}=${print(value)}`),
  ];
  const [scheme, address] = API_ROOT.split('://');
  return python(['import numpy as np', 'import tritonclient.http as triton'], (key) => [
    `client = triton.InferenceServerClient(${print(address)}${scheme === 'https' ? ', ssl=True' : ''})`,
    'inputs = [',
    ...tensors.map(setData),
    ']',
    `result = client.infer(${[print(name), 'inputs', ...options, ...pythonHeaders(key)].join(', ')})`,
    ...serving.outputs.map((output) => `print(result.as_numpy(${print(output.name)}))`),
  ]);
}
