/** Finds out what a model is for from its small files, and names the task if pull lacks it. */

import { isRecord } from '../../base/rules.js';
import type { ModulesJsonEntry } from './sentence-transformers.js';
import { isTimmModel } from './transformers.js';

export const TASKS = ['embedding', 'classification', 'entities', 'answers', 'detection', 'raw'] as const;

/** What a pulled model answers with. `raw` is the ONNX model's own tensors. */
export type Task = (typeof TASKS)[number];

/** What a model's small files say of it. */
export interface TaskEvidence {
  /** config.json. */
  config: Record<string, unknown>;
  /** preprocessor_config.json, or an empty object. */
  preprocessor: Record<string, unknown>;
  modules: ModulesJsonEntry[] | undefined;
  /** The model card's tag, such as `text-classification`. */
  tag: string | undefined;
}

export interface ModelPurpose {
  input: 'text' | 'image' | 'audio';
  /** `raw` if the task is not known, or is one that pull lacks. */
  task: Task;
  /** The name of the model's task, if pull lacks it. */
  lacking?: string;
}

const TAGS = new Map<string | undefined, Task>([
  ['feature-extraction', 'embedding'],
  ['sentence-similarity', 'embedding'],
  ['text-classification', 'classification'],
  ['text-ranking', 'classification'],
  ['zero-shot-classification', 'classification'],
  ['image-classification', 'classification'],
  ['token-classification', 'entities'],
  ['question-answering', 'answers'],
  ['image-feature-extraction', 'embedding'],
  ['object-detection', 'detection'],
]);

const IMAGE_TAGS = ['image-classification', 'image-feature-extraction', 'object-detection'];

/** The tasks for each kind of input. */
export const TASKS_BY_INPUT: Record<ModelPurpose['input'], Task[]> = {
  text: ['embedding', 'classification', 'entities', 'answers', 'raw'],
  image: ['embedding', 'classification', 'detection', 'raw'],
  audio: ['raw'],
};

export const MASKED_WORDS = 'filling in masked words';

/** The tasks that pull lacks, each with a pattern for its tags and architectures. */
const LACKING: [name: string, sign: RegExp][] = [
  ['speech recognition', /automatic-speech-recognition|ForCTC|^Whisper/],
  ['text to speech', /text-to-speech|ForTextToSpeech/],
  ['image segmentation', /image-segmentation|Segmentation$/],
  ['image to text', /image-to-text|^VisionEncoderDecoder/],
  [MASKED_WORDS, /fill-mask|ForMaskedLM|ForPreTraining/],
  ['text generation with an encoder', /text2text-generation|ForConditionalGeneration/],
  ['text generation from ONNX', /text-generation|ForCausalLM|LMHead/],
];

/** Whether a model is a decoder that generates text. One that also takes images counts, since it can do without. */
export function isCausalModel(config: TaskEvidence['config'], tag: TaskEvidence['tag']): boolean {
  const architecture = String([config.architectures].flat()[0]);
  const isMultimodal = architecture.endsWith('ForConditionalGeneration') && isRecord(config.text_config);
  return (
    !TAGS.has(tag) && !config.is_encoder_decoder && (isMultimodal || /(ForCausalLM|LMHeadModel)$/.test(architecture))
  );
}

export function findPurpose(evidence: TaskEvidence): ModelPurpose {
  const { config, preprocessor, tag } = evidence;
  const architecture = String([config.architectures].flat()[0] ?? '');
  const isImage =
    /ForImageClassification/.test(architecture) ||
    isTimmModel(config) ||
    IMAGE_TAGS.includes(tag ?? '') ||
    (Object.keys(preprocessor).length > 0 && !config.vocab_size && !config.text_config);
  const input = preprocessor.sampling_rate ? 'audio' : isImage ? 'image' : 'text';
  const task = findTask(architecture, evidence);
  // One tower of such a model may have an ONNX file of its own.
  const hasTwoTowers = isRecord(config.vision_config) && task !== 'classification';
  if (task && TASKS_BY_INPUT[input].includes(task)) {
    if (input === 'text' && isRecord(config.vision_config)) return { input, task, lacking: 'text with images' };
    if (!hasTwoTowers) return { input, task };
  }
  const lacking =
    LACKING.find(([, sign]) => sign.test(tag ?? '') || sign.test(architecture))?.[0] ??
    (task ? undefined : tag?.replaceAll('-', ' ')) ??
    (isRecord(config.vision_config) ? 'text with images' : input === 'audio' ? 'audio' : undefined);
  return { input, task: 'raw', ...(lacking && { lacking }) };
}

/** The architecture counts before the card's tag, since it says what the last layer is. */
function findTask(architecture: string, { config, modules, tag }: TaskEvidence): Task | undefined {
  if (isTimmModel(config)) return config.num_classes ? 'classification' : 'embedding';
  if (/For(Sequence|Image)Classification/.test(architecture)) return 'classification';
  if (/ForTokenClassification/.test(architecture)) return 'entities';
  // A model for tables or scanned pages takes more than a question and a text.
  if (/ForQuestionAnswering/.test(architecture)) return !tag || TAGS.has(tag) ? 'answers' : undefined;
  if (/ForObjectDetection/.test(architecture)) return 'detection';
  if (TAGS.has(tag)) return TAGS.get(tag);
  const isBare = !tag && /^(?!.*(For|LMHead|EncoderDecoder)).*Model$/.test(architecture);
  return isBare || modules?.some(({ kind }) => kind === 'Pooling') ? 'embedding' : undefined;
}
