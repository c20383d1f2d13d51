/** Decides which steps go around an ONNX model, and how they are joined. It reads and writes nothing. */

import type { ImageTransform } from '../../backends/steps/processors.js';
import { invalid } from '../../base/errors.js';
import type { DeclaredTensor } from '../../config/signature.js';
import type { Signature } from '../../native/addon.js';
import { type PipelineConfig, type PipelineMemberConfig, type PipelineTensor, strings } from './configs.js';
import { isFloats, required, toTensor } from './onnx-tensors.js';
import type { PipelinePlanInputs, Preprocessing, TextPreprocessing } from './plan-inputs.js';
import { planPostprocessing } from './postprocessing.js';
import type { Task } from './tasks.js';
import { positive, type TokenizerSettings } from './transformers.js';

const MAX_BATCH_SIZE = 32;

/** A detector's images have 10 to 20 times the pixels of a classifier's. */
const MAX_DETECTION_BATCH_SIZE = 8;

/** The length and overlap of the windows that models for SQuAD are trained on. */
const QUESTION_WINDOW = { length: 384, stride: 128 };

const TOKEN_INPUTS = ['input_ids', 'attention_mask', 'token_type_ids', 'position_ids'];

/** Which step can give the model all of its inputs, if any can. */
export function findInputKind(signature: Signature): Preprocessing['kind'] | undefined {
  const inputs = required(signature);
  const isTokens = ({ name, datatype = '', dims }: DeclaredTensor) =>
    TOKEN_INPUTS.includes(name) && /^INT(32|64)$/.test(datatype) && dims?.length === 2;
  if (inputs.some(({ name }) => name === 'input_ids') && inputs.every(isTokens)) return 'text';
  return inputs.length === 1 && inputs.every((input) => isFloats(input, 4)) ? 'image' : undefined;
}

export function planPipeline(spec: PipelinePlanInputs): PipelineConfig & { labels: string[] | undefined } {
  const { signature, task, preprocessing } = spec;
  const declared = required(signature);
  const fed = declared.map(toTensor);
  const { usedOutputs, member, outputs, labels, parameters = {} } = planPostprocessing(spec);
  const wanted = [...fed, ...(member?.inputs ?? []), ...outputs];
  const isPaddable =
    preprocessing.kind === 'text' && mayPad(signature, preprocessing) && !mixesRows(signature, usedOutputs);
  const first =
    preprocessing.kind === 'text'
      ? tokenizer(preprocessing, task, wanted, isPaddable)
      : image(spec, preprocessing.recipe, wanted);
  const model: PipelineMemberConfig = {
    role: 'onnx',
    backend: 'onnxruntime',
    inputs: preprocessing.kind === 'image' ? fed.map((input) => ({ ...input, as: 'pixel_values' })) : fed,
    outputs: usedOutputs,
    parameters: {
      'nereid.fixed_batch': declared.some(({ dims }) => dims?.[0] !== -1) || undefined,
      // A long text has more windows than a batch has rows.
      'nereid.split': first.isUnbatched || undefined,
      ...(isPaddable && padding(spec, preprocessing.tokenizerSettings, usedOutputs)),
    },
  };
  const most =
    task === 'detection' ? Math.min(MAX_DETECTION_BATCH_SIZE, spec.yolo?.maxBatchSize ?? Infinity) : MAX_BATCH_SIZE;
  const memberBatchSize = preprocessing.kind === 'text' && !isPaddable ? 1 : most;
  const sizesVary = preprocessing.kind === 'image' && first.outputs[0]?.dims.includes(-1);
  return {
    maxBatchSize: sizesVary && task !== 'raw' ? 1 : memberBatchSize,
    memberBatchSize,
    parameters,
    members: member ? [first, model, member] : [first, model],
    inputs: first.inputs,
    outputs,
    labels,
  };
}

/** Whether padding on the right, which is all that the tokenizer and the scheduler do, leaves the answers alone. */
function mayPad(signature: Signature, { tokenizerSettings, failedPaddingTrial }: TextPreprocessing): boolean {
  return hasMask(signature) && !tokenizerSettings.padsLeft && !failedPaddingTrial;
}

function mixesRows({ outputs }: Signature, usedOutputs: PipelineTensor[]): boolean {
  const served = outputs.filter((output) => usedOutputs.some(({ name }) => name === output.name));
  return served.some((output) => output.mixesRows || output.dependsOnBatch);
}

function tokenizer(
  { tokenizerSettings, sentences }: TextPreprocessing,
  task: Task,
  wanted: PipelineTensor[],
  isPaddable: boolean,
): PipelineMemberConfig {
  const names = [...TOKEN_INPUTS, 'offsets', 'word_ids', 'pair_mask', 'token_count', 'text_index'];
  const outputs = names.flatMap((name) => wanted.find((tensor) => tensor.name === name) ?? []);
  const fixedLength = positive(outputs[0]?.dims[0]);
  if (fixedLength && tokenizerSettings.padsLeft) {
    const problem = `the model takes exactly ${fixedLength} tokens, padded on the left, which the tokenizer step cannot do`;
    throw invalid(`${problem}; pull an ONNX file whose length is free`);
  }
  const hasWindows = outputs.some(({ name }) => name === 'text_index');
  const hasPrompts = Object.keys(sentences?.prompts ?? {}).length > 0;
  const maxLength =
    task === 'answers'
      ? Math.min(QUESTION_WINDOW.length, tokenizerSettings.maxLength ?? Infinity)
      : tokenizerSettings.maxLength;
  const length = fixedLength ?? maxLength;
  return {
    role: 'tokenizer',
    backend: 'tokenizer',
    isUnbatched: hasWindows,
    inputs: textInputs(task),
    outputs,
    parameters: {
      max_length: length,
      stride: task === 'answers' ? Math.min(QUESTION_WINDOW.stride, Math.floor((length ?? 0) / 2)) : undefined,
      padding: fixedLength ? 'max_length' : isPaddable ? undefined : 'none',
      truncation: hasWindows ? 'windows' : tokenizerSettings.truncationSide,
      pad_id: tokenizerSettings.padId,
      lowercase: sentences?.lowercase || undefined,
      prompts: hasPrompts ? JSON.stringify(sentences?.prompts) : undefined,
      default_prompt_name: sentences?.defaultPromptName,
    },
  };
}

function textInputs(task: Task): PipelineTensor[] {
  const text = strings('text');
  const pair = strings('text_pair');
  if (task === 'answers')
    return [
      { ...text, as: 'question' },
      { ...pair, as: 'context' },
    ];
  return task === 'classification' || task === 'raw' ? [text, { ...pair, optional: true }] : [text];
}

/** `wanted` is what the later models read, beginning with the ONNX model's input. */
function image(
  { yolo }: PipelinePlanInputs,
  { crop, size, letterbox, filter }: ImageTransform,
  wanted: PipelineTensor[],
): PipelineMemberConfig {
  const [input] = wanted;
  const { height, width } = crop ?? size ?? { height: -1, width: -1 };
  const channelsLast = input?.dims[2] === 3 && input.dims[0] !== 3;
  const dims = channelsLast ? [height, width, 3] : [3, height, width];
  return {
    role: 'image',
    backend: 'image',
    inputs: [strings('image')],
    outputs: [
      { name: 'pixel_values', datatype: input?.datatype ?? 'FP32', dims },
      ...wanted.filter(({ name }) => name === 'placement'),
    ],
    parameters: {
      layout: channelsLast ? 'hwc' : undefined,
      // A YOLO export has no preprocessor file for the step to read.
      ...(yolo && { resize: `${width}x${height}`, letterbox, filter }),
    },
  };
}

/** The parameters that let texts of different lengths share a batch. Empty unless each output's token axis is known. */
function padding(
  { signature, task }: PipelinePlanInputs,
  { padId }: TokenizerSettings,
  outputs: PipelineTensor[],
): PipelineMemberConfig['parameters'] {
  const inputs = required(signature);
  if (inputs.some(({ dims }) => dims?.[1] !== -1)) return {};
  const lengthName = inputs.find(({ name }) => name === 'input_ids')?.axisNames?.[1];
  const variable = outputs.filter(({ dims }) => dims.includes(-1));
  const followsTokens = ({ name, dims }: PipelineTensor) => {
    const axisName = signature.outputs.find((output) => output.name === name)?.axisNames?.[1];
    return (
      dims.lastIndexOf(-1) === 0 &&
      (task === 'raw' ? lengthName && axisName === lengthName : dims.length === (task === 'answers' ? 1 : 2))
    );
  };
  if (!variable.every(followsTokens)) return {};
  return {
    'nereid.pad': inputs.map(({ name }) => `${name}=${name === 'input_ids' ? padId : 0}`).join(', '),
    'nereid.trim': variable.map(({ name }) => `${name}=1`).join(', ') || undefined,
  };
}

function hasMask(signature: Signature): boolean {
  return required(signature).some(({ name }) => name === 'attention_mask');
}
