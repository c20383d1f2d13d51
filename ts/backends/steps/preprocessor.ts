/** Hugging Face's preprocessor_config.json, as the image step's options. */

import { invalid, NereidError } from '../../base/errors.js';
import { given, isRecord, show } from '../../base/rules.js';
import type { image } from '../../native/addon.js';
import { COMMON, type ImageProcessorPreset, type ImageTransform, PROCESSORS } from './processors.js';

/** In the order of Pillow's numbers for them. */
export const FILTERS = ['nearest', 'lanczos', 'bilinear', 'bicubic', 'box', 'hamming'] as const;

export const MAX_EDGE = 8192;

/** The preprocessing for a model with no preprocessor file: bytes become values from 0 to 1. */
export const PLAIN: ImageTransform = {
  filter: 'bilinear',
  scale: 1 / 255,
  mean: [0, 0, 0],
  deviation: [1, 1, 1],
  blueFirst: false,
};

/** The keys that a file may have if it names no processor. Any other could stand for a rule that would be missed. */
const USUAL_KEYS = [
  ...Object.keys(COMMON),
  ...['do_resize', 'do_center_crop', 'do_rescale', 'rescale_factor', 'do_normalize', 'do_flip_channel_order'],
  ...['do_convert_rgb', 'do_pad', 'processor_class'],
];

/** The name of the processor class that a preprocessor file states, if any. */
export function processorType(file: Record<string, unknown>): string | undefined {
  const type = file.image_processor_type ?? file.feature_extractor_type;
  return type ? String(type) : undefined;
}

function findProcessor(written: Record<string, unknown>): ImageProcessorPreset {
  const refuse = (problem: string) => new NereidError('UNSUPPORTED', problem);
  const type = processorType(written);
  if (isRecord(written.auto_map) && (written.auto_map.AutoImageProcessor ?? written.auto_map.AutoFeatureExtractor))
    throw refuse("the processor is the model's own code, which the image step cannot run");
  if (type) {
    const processor = PROCESSORS.get(type.replace(/(ImageProcessor|FeatureExtractor)(Fast|Pil)?$/, ''));
    if (processor) return processor;
    throw refuse(`${type} is not one of the image processors that are known: ${[...PROCESSORS.keys()].join(', ')}`);
  }
  const unusual = Object.keys(written).find((key) => !USUAL_KEYS.includes(key));
  if (unusual) throw refuse(`the file has no 'image_processor_type', so it is not known what ${show(unusual)} means`);
  return { models: [], adjust: (_, { keys }) => ({ blueFirst: keys.do_flip_channel_order === true }) };
}

/**
 * Converts a preprocessor file to the image step's options. It throws on what the step cannot do, with the code
 * `UNSUPPORTED` for an unknown processor.
 */
export function readPreprocessor(file: unknown): ImageTransform {
  if (!isRecord(file)) throw invalid(`the file must be a JSON object, got ${show(file)}`);
  const written = Object.fromEntries(Object.entries(file).filter(([, value]) => value !== null));
  const { defaults, boundsEdges, adjust } = findProcessor(written);
  const keys: Record<string, unknown> = { ...COMMON, ...defaults, ...written };
  if (keys.do_pad && (keys.pad_size || !boundsEdges))
    throw invalid("'do_pad' is set, and this step does not pad images");

  const read = <T>(key: string, wanted: string, parse: (value: unknown) => T | undefined): T => {
    const value = parse(keys[key]);
    if (value === undefined) throw invalid(`'${key}' takes ${wanted}, got ${show(keys[key])}`);
    return value;
  };
  const fraction = (key: string) =>
    read(key, 'a number above 0 and up to 1', (value) =>
      typeof value === 'number' && value > 0 && value <= 1 ? value : undefined,
    );
  const sizes = `a size up to ${MAX_EDGE}, as a number or as height and width`;
  const transform = { ...PLAIN };
  transform.filter = read('resample', 'a number from 0 to 5', (value) => FILTERS.find((_, index) => index === value));
  if (keys.do_rescale === false) transform.scale = 1;
  else if ('rescale_factor' in keys) transform.scale = fraction('rescale_factor');
  if (keys.do_normalize !== false) {
    transform.mean = read('image_mean', 'one number or three', perChannel);
    transform.deviation = read('image_std', 'one number or three, above 0', (value) => positive(perChannel(value)));
  }
  if (keys.do_center_crop) transform.crop = read('crop_size', sizes, toSize);
  if (keys.do_resize !== false) {
    const isEdge = (value: unknown) => typeof value === 'number' && !keys.default_to_square;
    const toResize = (value: unknown) => {
      const isKeyed = isRecord(value) && Object.keys(value).some((key) => key.endsWith('_edge') && value[key]);
      const longest = isKeyed ? value.longest_edge : boundsEdges && keys.max_size;
      const longestEdge = boundsEdges ? toSize(longest)?.width : undefined;
      if (longest && !longestEdge) return undefined;
      const size = toSize(isKeyed ? value.shortest_edge : value);
      return size && (isKeyed || isEdge(value) ? { shortestEdge: size.width, ...given({ longestEdge }) } : { size });
    };
    Object.assign(transform, read('size', `${sizes}, or a shortest_edge alone`, toResize));
  }
  return { ...transform, ...adjust?.(transform, { keys, fraction }) };
}

export function toSize(value: unknown): image.Size | undefined {
  const [height, width] = isRecord(value) ? [value.height, value.width] : Array.isArray(value) ? value : [value, value];
  const isEdge = (edge: unknown): edge is number =>
    Number.isInteger(edge) && Number(edge) > 0 && Number(edge) <= MAX_EDGE;
  return isEdge(height) && isEdge(width) ? { width, height } : undefined;
}

export function perChannel(value: unknown): number[] | undefined {
  const values = [value].flat();
  const three = values.length === 1 ? Array(3).fill(values[0]) : values;
  return three.length === 3 && three.every(Number.isFinite) ? three : undefined;
}

export function positive(values: number[] | undefined): number[] | undefined {
  return values?.every((value) => value > 0) ? values : undefined;
}
