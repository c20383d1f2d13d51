/** Hugging Face's preprocessor_config.json, as the image step's options. */

import { invalid } from '../../../errors.js';
import type { ImageOptions, ImageSize } from '../../../native/addon.js';
import { isRecord, show } from '../../../rules.js';

export type Recipe = Omit<ImageOptions, 'channelsLast' | 'maxPixels'>;

/** In the order of Pillow's numbers for them. */
export const FILTERS = ['nearest', 'lanczos', 'bilinear', 'bicubic', 'box', 'hamming'] as const;

export const MAX_EDGE = 8192;

/** With no file, bytes become values from 0 to 1. */
export const PLAIN: Recipe = {
  filter: 'bilinear',
  scale: 1 / 255,
  mean: [0, 0, 0],
  deviation: [1, 1, 1],
  blueFirst: false,
};

const COMMON = { resample: 3, image_mean: 0.5, image_std: 0.5, default_to_square: true, crop_size: 224, size: 224 };
const CROPPED = { default_to_square: false, do_center_crop: true };
const CLIP = {
  ...CROPPED,
  image_mean: [0.48145466, 0.4578275, 0.40821073],
  image_std: [0.26862954, 0.26130258, 0.27577711],
};
const MOBILENET = { ...CROPPED, resample: 2, size: 256 };

/** What each class of processor assumes for the keys that a file leaves out, where that is not `COMMON`. */
const PROCESSORS = new Map<string, object>([
  ['ViT', { resample: 2 }],
  ['Beit', {}],
  ['Siglip', {}],
  ['DeiT', { size: 256, do_center_crop: true }],
  ['CLIP', CLIP],
  ['Bit', CLIP],
  ['MobileNetV1', MOBILENET],
  ['MobileNetV2', MOBILENET],
  ['ConvNext', { default_to_square: false, size: 384, crop_pct: 224 / 256 }],
]);

/** From this size on, ConvNeXt's processor stretches the image and does not crop it. */
const CONVNEXT_STRETCHES_FROM = 384;

/** `stranger` names the file's processor if it is none that is known here. It throws at what cannot be followed. */
export function readPreprocessor(file: unknown): { recipe: Recipe; stranger?: string } {
  if (!isRecord(file)) throw invalid(`the file must be a JSON object, got ${show(file)}`);
  const written = Object.fromEntries(Object.entries(file).filter(([, value]) => value !== null));
  const type = String(written.image_processor_type ?? written.feature_extractor_type ?? '');
  const family = type.replace(/(ImageProcessor|FeatureExtractor)(Fast|Pil)?$/, '');
  const keys: Record<string, unknown> = { ...COMMON, ...PROCESSORS.get(family), ...written };
  if (keys.do_pad) throw invalid("'do_pad' is set, and this step does not pad images");

  const read = <T>(key: string, wanted: string, parse: (value: unknown) => T | undefined): T => {
    const value = parse(keys[key]);
    if (value === undefined) throw invalid(`'${key}' takes ${wanted}, got ${show(keys[key])}`);
    return value;
  };
  const fraction = (value: unknown) => (typeof value === 'number' && value > 0 && value <= 1 ? value : undefined);
  const sizes = `a size up to ${MAX_EDGE}, as a number or as height and width`;
  const recipe = { ...PLAIN, blueFirst: keys.do_flip_channel_order === true };
  recipe.filter = read('resample', 'a number from 0 to 5', (value) => FILTERS.find((_, index) => index === value));
  if (keys.do_rescale === false) recipe.scale = 1;
  else if ('rescale_factor' in keys) recipe.scale = read('rescale_factor', 'a number above 0 and up to 1', fraction);
  if (keys.do_normalize !== false) {
    recipe.mean = read('image_mean', 'one number or three', perChannel);
    recipe.deviation = read('image_std', 'one number or three, above 0', (value) => positive(perChannel(value)));
  }
  if (keys.do_center_crop) recipe.crop = read('crop_size', sizes, toSize);
  if (keys.do_resize !== false) {
    const isEdge = (value: unknown) => typeof value === 'number' && !keys.default_to_square;
    const toResize = (value: unknown) => {
      const isKeyed = isRecord(value) && Object.keys(value).some((key) => key.endsWith('_edge') && value[key]);
      if (isKeyed && value.longest_edge) return undefined;
      const size = toSize(isKeyed ? value.shortest_edge : value);
      return size && (isKeyed || isEdge(value) ? { shortestEdge: size.width } : { size });
    };
    Object.assign(recipe, read('size', `${sizes}, or a shortest_edge alone`, toResize));
  }
  if (family === 'ConvNext' && recipe.shortestEdge) {
    const edge = recipe.shortestEdge;
    const [square, kept] = [{ width: edge, height: edge }, read('crop_pct', 'a number above 0 and up to 1', fraction)];
    const stretched = { shortestEdge: undefined, size: square };
    const cropped = { shortestEdge: Math.trunc(edge / kept), crop: square };
    Object.assign(recipe, edge < CONVNEXT_STRETCHES_FROM ? cropped : stretched);
  }
  return { recipe, stranger: type && !PROCESSORS.has(family) ? type : undefined };
}

export function toSize(value: unknown): ImageSize | undefined {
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
