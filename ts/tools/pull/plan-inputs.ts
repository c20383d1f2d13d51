/** What a pipeline is planned from. */

import type { ImageTransform } from '../../backends/steps/processors.js';
import type { Signature } from '../../native/addon.js';
import type { PoolingSettings, SentenceTransformersSettings } from './sentence-transformers.js';
import type { Task } from './tasks.js';
import type { TokenizerSettings } from './transformers.js';
import type { YoloExport } from './yolo.js';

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
  /** Set for a YOLO export, whose ONNX file holds its settings. */
  yolo?: YoloExport | undefined;
}
