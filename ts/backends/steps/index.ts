import type { Backend } from '../backend.js';
import { image } from './image.js';
import { classifier, entities } from './labels.js';
import { pooling } from './pooling.js';
import { tokenizer } from './tokenizer.js';

export const STEPS: [string, Backend][] = Object.entries({ tokenizer, image, pooling, classifier, entities });
