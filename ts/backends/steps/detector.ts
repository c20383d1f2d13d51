import type { detector as native } from '../../native/addon.js';
import { readLabels } from './labels.js';
import { readChoice, readCount, readFraction, step } from './step.js';

/** The thresholds of each format's own library. An overlap of 1 suppresses nothing. */
const DEFAULTS: Record<native.DetectionFormat, { threshold: number; iouThreshold: number }> = {
  detr: { threshold: 0.5, iouThreshold: 1 },
  yolov5: { threshold: 0.25, iouThreshold: 0.45 },
  yolov8: { threshold: 0.25, iouThreshold: 0.7 },
  end_to_end: { threshold: 0.25, iouThreshold: 1 },
};

export const detector = step((context) => {
  const format = readChoice(context, 'format', ['detr', 'yolov5', 'yolov8', 'end_to_end']) ?? 'detr';
  const settings = {
    format,
    threshold: readFraction(context, 'threshold') ?? DEFAULTS[format].threshold,
    iouThreshold: readFraction(context, 'iou_threshold') ?? DEFAULTS[format].iouThreshold,
    topK: readCount(context, 'top_k', 3000) ?? 300,
  };
  return async ({ source, types, find }) => {
    const labels = await readLabels(context, find);
    return labels && context.engine.runtimes.open('detector', source, { types, settings: { ...settings, labels } });
  };
});
