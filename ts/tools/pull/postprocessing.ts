/** Plans the end of each task's pipeline: the step after the ONNX model, and the ensemble's outputs. */

import { LABELS_FILE } from '../../backends/steps/labels.js';
import { invalid } from '../../base/errors.js';
import type { Signature } from '../../native/addon.js';
import { integers, type PipelineMemberConfig, type PipelineTensor, strings } from './configs.js';
import { isFloats, pooledOutput, required, toTensor } from './onnx-tensors.js';
import type { PipelinePlanInputs } from './plan-inputs.js';
import type { Task } from './tasks.js';
import { findActivation, findLabels, positive } from './transformers.js';

/** The end of a pipeline. */
interface PostprocessingPlan {
  /** The outputs of the ONNX model that are used. */
  usedOutputs: PipelineTensor[];
  /** The step after the ONNX model, if there is one. */
  member?: PipelineMemberConfig;
  outputs: PipelineTensor[];
  labels?: string[];
  /** The ensemble's own parameters. */
  parameters?: PipelineMemberConfig['parameters'];
}

/** What an image's embedding is called, in order of preference. */
const IMAGE_EMBEDDINGS = ['image_embeds', 'pooler_output'];

const ANSWER_OUTPUTS = ['start_logits', 'end_logits'];
const DETR_OUTPUTS = ['logits', 'pred_boxes'];

export function planPostprocessing(spec: PipelinePlanInputs): PostprocessingPlan {
  return PLANNERS[spec.task](spec);
}

/** The output that a model lacks for answers, for detection or for embedding images, if it lacks one. */
export function findLackingOutput(task: Task, signature: Signature): string | undefined {
  if (task === 'embedding')
    return pooledOutput(signature, IMAGE_EMBEDDINGS) ? undefined : 'pooler_output with one FP32 vector for each image';
  const needed = task === 'answers' ? ANSWER_OUTPUTS : task === 'detection' ? DETR_OUTPUTS : [];
  return needed.find((wanted) => !signature.outputs.some(({ name }) => name === wanted));
}

const PLANNERS: Record<Task, (spec: PipelinePlanInputs) => PostprocessingPlan> = {
  embedding({ signature, config, pooling, preprocessing }) {
    const isText = preprocessing.kind === 'text';
    const count = isText ? [integers('token_count', [1])] : [];
    const pooled = pooledOutput(signature, isText ? undefined : IMAGE_EMBEDDINGS);
    if (pooled && !pooling) {
      const embedding = { ...toTensor(pooled), as: 'embedding' };
      return { usedOutputs: [embedding], outputs: [embedding, ...count] };
    }
    if (!isText) throw lacksOutput(signature, 'named pooler_output, with one vector for each image');
    const states = withWidth(choose(signature, 'last_hidden_state', 3), positive(config.hidden_size));
    const mask = required(signature).find(({ name }) => name === 'attention_mask');
    const truncateDim = preprocessing.sentences?.truncateDim;
    const dims = states.dims.slice(1).map((width) => Math.min(width, truncateDim ?? width));
    const embedding = { name: 'embedding', datatype: 'FP32', dims };
    const parameters = { ...pooling, truncate_dim: truncateDim };
    const inputs = [{ ...states, name: 'last_hidden_state' }, mask ? toTensor(mask) : integers('attention_mask', [-1])];
    const member = { role: 'pooling', backend: 'pooling', inputs, outputs: [embedding], parameters };
    return { usedOutputs: [states], member, outputs: [embedding, ...count] };
  },

  classification({ signature, config, activation }) {
    const { logits, labels } = labelled(choose(signature, 'logits', 2), config);
    const outputs = [
      { ...strings('label'), dims: [-1] },
      { name: 'score', datatype: 'FP32', dims: [-1] },
      { name: 'scores', datatype: 'FP32', dims: logits.dims, labels: LABELS_FILE },
    ];
    const inputs = [{ ...logits, name: 'logits' }];
    const parameters = { activation: activation?.(labels.length) ?? findActivation(config, labels.length) };
    const member = { role: 'classifier', backend: 'classifier', inputs, outputs, parameters };
    return {
      usedOutputs: [logits],
      member,
      outputs,
      labels,
      parameters: { 'nereid.generate_outputs': 'label, score' },
    };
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
    const step = { backend: 'entities', isUnbatched: hasWindows, inputs, parameters: { aggregation: 'simple' } };
    return { usedOutputs: [logits], labels, ...endWithJson('entities', step) };
  },

  answers({ signature }) {
    const logits = ANSWER_OUTPUTS.map((name) => named(signature, name, 2));
    const length = logits[0]?.dims[0] ?? -1;
    const tokens = [integers('offsets', [length, 2]), integers('word_ids', [length]), integers('pair_mask', [length])];
    const inputs = [strings('context'), ...logits, ...tokens, integers('text_index', [1])];
    const step = { backend: 'answers', isUnbatched: true, inputs, parameters: {} };
    return { usedOutputs: logits, ...endWithJson('answers', step) };
  },

  detection({ signature, config, yolo }) {
    const usedOutputs = yolo
      ? [{ ...yolo.output, as: 'predictions' }]
      : [named(signature, 'logits', 3), withWidth(named(signature, 'pred_boxes', 3), 4)];
    const inputs = usedOutputs.map((output) => ({ ...output, name: output.as ?? output.name }));
    const parameters = { format: yolo?.format ?? 'detr' };
    const step = { backend: 'detector', inputs: [...inputs, integers('placement', [8])], parameters };
    return { usedOutputs, labels: yolo?.labels ?? findLabels(config, undefined), ...endWithJson('detections', step) };
  },

  raw({ signature }) {
    const outputs = signature.outputs.filter(({ datatype, dims }) => datatype && dims?.length).map(toTensor);
    return { usedOutputs: outputs, outputs };
  },
};

/** Ends a pipeline with a step whose one output, `name`, is JSON. */
function endWithJson(
  name: string,
  step: Omit<PipelineMemberConfig, 'role' | 'outputs'>,
): Pick<PostprocessingPlan, 'member' | 'outputs' | 'parameters'> {
  const outputs = [strings(name)];
  return { member: { ...step, role: step.backend, outputs }, outputs, parameters: { 'nereid.json_outputs': name } };
}

/** Chooses the output named `usual`, or else the first of the right rank. The ensemble calls it `usual`. */
function choose(signature: Signature, usual: string, rank: number): PipelineTensor {
  const candidates = signature.outputs.filter((output) => isFloats(output, rank));
  const chosen = candidates.find(({ name }) => name === usual) ?? candidates[0];
  if (chosen) return { ...toTensor(chosen), as: usual };
  throw lacksOutput(signature, `of ${rank} axes to be its ${usual}`);
}

/** Finds an output that only its name tells from the others. */
function named(signature: Signature, name: string, rank: number): PipelineTensor {
  const found = signature.outputs.find((output) => output.name === name && isFloats(output, rank));
  if (found) return toTensor(found);
  throw lacksOutput(signature, `of ${rank} axes named ${name}`);
}

function lacksOutput({ outputs }: Signature, description: string): Error {
  const found = outputs.map(({ name, datatype, dims }) => `${name} ${datatype} [${dims ?? '?'}]`).join(', ');
  return invalid(`the model has no output ${description}, only ${found}; name another --task`);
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
