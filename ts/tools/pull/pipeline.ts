/** Decides which steps go around an ONNX model, and how they are joined. It reads and writes nothing. */

import { LABELS_FILE } from '../../backends/steps/labels.js';
import type { ImageTransform } from '../../backends/steps/processors.js';
import { invalid } from '../../base/errors.js';
import type { DeclaredTensor } from '../../config/signature.js';
import type { Signature } from '../../native/addon.js';
import type { PipelineConfig, PipelineMemberConfig, PipelineTensor } from './configs.js';
import type { PoolingSettings, SentenceTransformersSettings } from './sentence-transformers.js';
import type { Task } from './tasks.js';
import { findActivation, findLabels, positive, type TokenizerSettings } from './transformers.js';

const MAX_BATCH_SIZE = 32;

const TOKEN_INPUTS = ['input_ids', 'attention_mask', 'token_type_ids', 'position_ids'];

/** The preprocessing of a model that takes text. */
export interface TextPreprocessing {
  kind: 'text';
  tokenizerSettings: TokenizerSettings;
  /** Set for a model that sentence-transformers runs. */
  sentences: SentenceTransformersSettings | undefined;
  /** Set once a trial has shown that padding changes the model's answers. */
  failedPaddingTrial?: boolean;
}

/** The step that makes the ONNX model's inputs, from text or from an image. */
export type Preprocessing = TextPreprocessing | { kind: 'image'; recipe: ImageTransform };

/** Everything known about a model that its pipeline is planned from. */
export interface PipelinePlanInputs {
  signature: Signature;
  task: Task;
  preprocessing: Preprocessing;
  /** The model's config.json. */
  config: Record<string, unknown>;
  /** How token states become an embedding. Undefined if the ONNX model pools by itself, or is not for embeddings. */
  pooling?: PoolingSettings | undefined;
  /** Chooses a classifier's activation from its number of labels, where that differs from transformers' choice. */
  activation?: ((labels: number) => string) | undefined;
}

/** The end of a pipeline: the step after the ONNX model, if there is one, and the ensemble's outputs. */
interface PostprocessingPlan {
  /** The outputs of the ONNX model that are used. */
  usedOutputs: PipelineTensor[];
  member?: PipelineMemberConfig;
  outputs: PipelineTensor[];
  labels?: string[];
}

/** Which step can give the model all of its inputs, if any can. */
export function findInputKind(signature: Signature): Preprocessing['kind'] | undefined {
  const inputs = required(signature);
  const isTokens = ({ name, datatype = '', dims }: DeclaredTensor) =>
    TOKEN_INPUTS.includes(name) && /^INT(32|64)$/.test(datatype) && dims?.length === 2;
  if (inputs.some(({ name }) => name === 'input_ids') && inputs.every(isTokens)) return 'text';
  return inputs.length === 1 && inputs.every((input) => isFloats(input, 4)) ? 'image' : undefined;
}

export function pooledOutput({ outputs }: Signature): DeclaredTensor | undefined {
  return outputs.find(
    ({ name, datatype, dims }) => name === 'sentence_embedding' && datatype === 'FP32' && dims?.length === 2,
  );
}

export function planPipeline(spec: PipelinePlanInputs): PipelineConfig & Pick<PostprocessingPlan, 'labels'> {
  const { signature, task, preprocessing } = spec;
  const declared = required(signature);
  const fed = declared.map(toTensor);
  const { usedOutputs, member, outputs, labels } = POSTPROCESSING[task](spec);
  const wanted = [...fed, ...(member?.inputs ?? []), ...outputs];
  const isPaddable =
    preprocessing.kind === 'text' && mayPad(signature, preprocessing) && !mixesRows(signature, usedOutputs);
  const first =
    preprocessing.kind === 'text'
      ? tokenizer(preprocessing, task, wanted, isPaddable)
      : image(preprocessing.recipe, fed);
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
  return {
    maxBatchSize: preprocessing.kind === 'text' && !isPaddable ? 1 : MAX_BATCH_SIZE,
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
  const names = [...TOKEN_INPUTS, 'offsets', 'word_ids', 'token_count', 'text_index'];
  const outputs = names.flatMap((name) => wanted.find((tensor) => tensor.name === name) ?? []);
  const fixedLength = positive(outputs[0]?.dims[0]);
  if (fixedLength && tokenizerSettings.padsLeft) {
    const problem = `the model takes exactly ${fixedLength} tokens, padded on the left, which the tokenizer step cannot do`;
    throw invalid(`${problem}; pull an ONNX file whose length is free`);
  }
  const hasWindows = outputs.some(({ name }) => name === 'text_index');
  const hasPrompts = Object.keys(sentences?.prompts ?? {}).length > 0;
  const takesPairs = task === 'classification' || task === 'raw';
  return {
    role: 'tokenizer',
    backend: 'tokenizer',
    isUnbatched: hasWindows,
    inputs: takesPairs ? [strings('text'), { ...strings('text_pair'), optional: true }] : [strings('text')],
    outputs,
    parameters: {
      max_length: fixedLength ?? tokenizerSettings.maxLength,
      padding: fixedLength ? 'max_length' : isPaddable ? undefined : 'none',
      truncation: hasWindows ? 'windows' : tokenizerSettings.truncationSide,
      pad_id: tokenizerSettings.padId,
      lowercase: sentences?.lowercase || undefined,
      prompts: hasPrompts ? JSON.stringify(sentences?.prompts) : undefined,
      default_prompt_name: sentences?.defaultPromptName,
    },
  };
}

function image({ crop, size }: ImageTransform, [input]: PipelineTensor[]): PipelineMemberConfig {
  const { height, width } = crop ?? size ?? { height: -1, width: -1 };
  const channelsLast = input?.dims[2] === 3 && input.dims[0] !== 3;
  const dims = channelsLast ? [height, width, 3] : [3, height, width];
  return {
    role: 'image',
    backend: 'image',
    inputs: [strings('image')],
    outputs: [{ name: 'pixel_values', datatype: input?.datatype ?? 'FP32', dims }],
    parameters: { layout: channelsLast ? 'hwc' : undefined },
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
    return dims.lastIndexOf(-1) === 0 && (task === 'raw' ? lengthName && axisName === lengthName : dims.length === 2);
  };
  if (!variable.every(followsTokens)) return {};
  return {
    'nereid.pad': inputs.map(({ name }) => `${name}=${name === 'input_ids' ? padId : 0}`).join(', '),
    'nereid.trim': variable.map(({ name }) => `${name}=1`).join(', ') || undefined,
  };
}

const POSTPROCESSING: Record<Task, (spec: PipelinePlanInputs) => PostprocessingPlan> = {
  embedding({ signature, config, pooling, preprocessing }) {
    const count = integers('token_count', [1]);
    const pooled = pooledOutput(signature);
    if (pooled && !pooling) {
      const embedding = { ...toTensor(pooled), as: 'embedding' };
      return { usedOutputs: [embedding], outputs: [embedding, count] };
    }
    const states = withWidth(choose(signature, 'last_hidden_state', 3), positive(config.hidden_size));
    const mask = required(signature).find(({ name }) => name === 'attention_mask');
    const truncateDim = preprocessing.kind === 'text' ? preprocessing.sentences?.truncateDim : undefined;
    const dims = states.dims.slice(1).map((width) => Math.min(width, truncateDim ?? width));
    const embedding = { name: 'embedding', datatype: 'FP32', dims };
    const parameters = { ...pooling, truncate_dim: truncateDim };
    const inputs = [{ ...states, name: 'last_hidden_state' }, mask ? toTensor(mask) : integers('attention_mask', [-1])];
    const member = { role: 'pooling', backend: 'pooling', inputs, outputs: [embedding], parameters };
    return { usedOutputs: [states], member, outputs: [embedding, count] };
  },

  classification({ signature, config, activation }) {
    const { logits, labels } = labelled(choose(signature, 'logits', 2), config);
    const outputs = [
      strings('label'),
      { name: 'score', datatype: 'FP32', dims: [1] },
      { name: 'scores', datatype: 'FP32', dims: logits.dims, labels: LABELS_FILE },
    ];
    const inputs = [{ ...logits, name: 'logits' }];
    const parameters = { activation: activation?.(labels.length) ?? findActivation(config, labels.length) };
    const member = { role: 'classifier', backend: 'classifier', inputs, outputs, parameters };
    return { usedOutputs: [logits], member, outputs, labels };
  },

  entities({ signature, config, preprocessing }) {
    const { logits, labels } = labelled(choose(signature, 'logits', 3), config);
    const length = logits.dims[0] ?? -1;
    const tokens = [integers('offsets', [length, 2]), integers('word_ids', [length])];
    // A model with no known limit takes the whole of any text.
    const hasWindows =
      length > 0 || (preprocessing.kind === 'text' && preprocessing.tokenizerSettings.maxLength !== undefined);
    if (hasWindows) tokens.push(integers('text_index', [1]));
    const inputs = [strings('text'), { ...logits, name: 'logits' }, ...tokens];
    const outputs = [strings('entities')];
    const parameters = { aggregation: 'simple' };
    const member = { role: 'entities', backend: 'entities', isUnbatched: hasWindows, inputs, outputs, parameters };
    return { usedOutputs: [logits], member, outputs, labels };
  },

  raw({ signature }) {
    const outputs = signature.outputs.filter(({ datatype, dims }) => datatype && dims?.length).map(toTensor);
    return { usedOutputs: outputs, outputs };
  },
};

/** Chooses the output named `usual`, or else the first of the right rank. The ensemble calls it `usual`. */
function choose({ outputs }: Signature, usual: string, rank: number): PipelineTensor {
  const candidates = outputs.filter((output) => isFloats(output, rank));
  const chosen = candidates.find(({ name }) => name === usual) ?? candidates[0];
  if (chosen) return { ...toTensor(chosen), as: usual };
  const found = outputs.map(({ name, datatype, dims }) => `${name} ${datatype} [${dims ?? '?'}]`).join(', ');
  throw invalid(`the model has no output of ${rank} axes to be its ${usual}, only ${found}; name another --task`);
}

function labelled(
  logits: PipelineTensor,
  config: PipelinePlanInputs['config'],
): { logits: PipelineTensor; labels: string[] } {
  const labels = findLabels(config, positive(logits.dims.at(-1)));
  return { logits: withWidth(logits, labels.length), labels };
}

/** Fixes the size of a tensor's last axis, which exporters often leave variable though it never varies. */
function withWidth(tensor: PipelineTensor, width: number | undefined): PipelineTensor {
  return { ...tensor, dims: tensor.dims.with(-1, positive(tensor.dims.at(-1)) ?? width ?? -1) };
}

function required({ inputs }: Signature): DeclaredTensor[] {
  return inputs.filter(({ optional }) => !optional);
}

function hasMask(signature: Signature): boolean {
  return required(signature).some(({ name }) => name === 'attention_mask');
}

function isFloats({ datatype, dims }: DeclaredTensor, rank: number): boolean {
  return (datatype === 'FP32' || datatype === 'FP16') && dims?.length === rank;
}

function toTensor({ name, datatype = '', dims = [] }: DeclaredTensor): PipelineTensor {
  return { name, datatype, dims: dims.slice(1) };
}

function strings(name: string): PipelineTensor {
  return { name, datatype: 'BYTES', dims: [1] };
}

function integers(name: string, dims: number[]): PipelineTensor {
  return { name, datatype: 'INT64', dims };
}
