/** Reads the settings that YOLOv5's and Ultralytics' exporters store in an ONNX file. */

import { parseDocument } from 'yaml';
import { PLAIN, toSize } from '../../backends/steps/preprocessor.js';
import type { ImageTransform } from '../../backends/steps/processors.js';
import { isRecord } from '../../base/rules.js';
import type { detector, OnnxInspection } from '../../native/addon.js';
import type { PipelineTensor } from './configs.js';
import { isFloats, required, toTensor } from './onnx-tensors.js';
import { findLabels } from './transformers.js';

export interface YoloExport {
  format: detector.DetectionFormat;
  labels: string[];
  recipe: ImageTransform;
  /** The output that has the boxes. */
  output: PipelineTensor;
  /** The most images that the file's own suppression covers. It gives no boxes for any further one. */
  maxBatchSize: number | undefined;
  /** Set if the file does not say what size its images have. */
  isSizeAssumed: boolean;
}

/** The input size of a YOLOv5 export that leaves it free. */
export const DEFAULT_SIZE = 640;

/** Gives undefined for a file that is no YOLO export, and the reason for one that the detector step cannot follow. */
export function readYolo({ metadata, signature }: OnnxInspection): YoloExport | string | undefined {
  const { names, stride, task = 'detect', head = '', description = '', imgsz, end2end, args, batch } = metadata;
  if (!names || !stride) return undefined;
  if (task !== 'detect') return `this YOLO model's task is '${task.slice(0, 40)}', which pull lacks`;
  if (/rt-?detr/i.test(head + description)) return "Ultralytics' RT-DETR has its own outputs, which pull cannot follow";
  const [input] = required(signature);
  const [declared, another] = signature.outputs;
  if (input?.dims?.[1] !== 3) return 'this YOLO model does not take three colour channels';
  if (!declared || another || !isFloats(declared, 3)) return 'this YOLO model gives more than one tensor of boxes';

  const listed = parseLiteral(names);
  if (typeof listed !== 'object' || !listed) return "this YOLO model's class names cannot be read";
  const labels = findLabels({ id2label: { ...listed } }, undefined);
  const stated = toSize(input.dims.slice(2)) ?? toSize(parseLiteral(imgsz));

  const options = parseLiteral(args);
  const suppresses = isRecord(options) && options.nms === true;
  const isEndToEnd = end2end === 'True' || suppresses;
  const output = toTensor(declared);
  const format = findFormat(output.dims, labels.length, { isEndToEnd, isUltralytics: 'task' in metadata });
  if (!format) return `this YOLO model's output of [${output.dims}] does not fit its ${labels.length} classes`;
  // Exporters often leave this axis symbolic, though it never varies.
  const dims =
    format === 'yolov8'
      ? output.dims.with(0, 4 + labels.length)
      : output.dims.with(1, format === 'yolov5' ? 5 + labels.length : 6);
  return {
    format,
    labels,
    output: { ...output, dims },
    recipe: { ...PLAIN, size: stated ?? toSize(DEFAULT_SIZE), letterbox: true, filter: 'linear' },
    maxBatchSize: suppresses ? Number(batch) || 1 : undefined,
    isSizeAssumed: !stated,
  };
}

/** The shape alone does not decide, since a YOLOv5 model of one class has six values in a row too. */
function findFormat(
  [rows, columns]: number[],
  classes: number,
  { isEndToEnd, isUltralytics }: { isEndToEnd: boolean; isUltralytics: boolean },
): detector.DetectionFormat | undefined {
  const fits = (size: number | undefined, wanted: number) => size === wanted || size === -1;
  if (!isUltralytics) return fits(columns, 5 + classes) ? 'yolov5' : undefined;
  if (isEndToEnd || columns === 6) return fits(columns, 6) ? 'end_to_end' : undefined;
  return fits(rows, 4 + classes) ? 'yolov8' : undefined;
}

/** Parses what Python's `str` makes of a dict or a list. Such text is YAML, but for backslashes in single quotes. */
function parseLiteral(text = ''): unknown {
  const document = parseDocument(text);
  return document.errors.length === 0 ? document.toJS() : undefined;
}
