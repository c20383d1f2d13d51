import { codeOf, messageOf } from '../../base/errors.js';
import { readText } from '../../base/files.js';
import { given } from '../../base/rules.js';
import { STEP_FILES } from '../../config/platforms.js';
import { at } from '../../config/schema.js';
import type { image as native } from '../../native/addon.js';
import type { BackendConfigureContext } from '../backend.js';
import { FILTERS, MAX_EDGE, PLAIN, perChannel, positive, readPreprocessor, toSize } from './preprocessor.js';
import type { ImageTransform } from './processors.js';
import { readChoice, readCount, step } from './step.js';

/** Enough for a 64-megapixel photograph, which takes 200 MB once it is decoded. */
const DEFAULT_MAX_PIXELS = 2 ** 26;

/** About what the largest request holds in photographs, at one bit of JPEG for each pixel. */
const DEFAULT_MAX_REQUEST_PIXELS = 2 ** 29;

export const image = step((context) => {
  const { config, engine, report } = context;
  const overrides = readOverrides(context);
  const channelsLast = readChoice(context, 'layout', ['chw', 'hwc']) === 'hwc';
  const maxPixels = readCount(context, 'max_pixels') ?? DEFAULT_MAX_PIXELS;
  const maxRequestPixels =
    readCount(context, 'max_request_pixels', Number.MAX_SAFE_INTEGER) ??
    Math.max(DEFAULT_MAX_REQUEST_PIXELS, maxPixels);

  return async ({ source, types, find }) => {
    const name = config.default_model_filename || STEP_FILES.image;
    const file = await find(name, { required: name !== STEP_FILES.image });
    const base = file ? await readTransform(context, file) : PLAIN;
    if (!base || report.failed) return undefined;
    const {
      crop,
      roundsCrop = false,
      size,
      shortestEdge,
      longestEdge,
      letterbox,
      filter,
      ...values
    } = { ...base, ...overrides };
    const edge = shortestEdge ?? Number.POSITIVE_INFINITY;
    if (crop && (crop.width > (size?.width ?? edge) || crop.height > (size?.height ?? edge))) {
      const problem = `model '${config.name}' crops to ${crop.width}x${crop.height}, which is more than it resizes to`;
      return report.error(
        'invalid-parameter',
        at(config, 'parameters', 'crop'),
        problem,
        'resize to at least the crop',
      );
    }
    if (letterbox ? !size || crop : longestEdge && !shortestEdge) {
      const key = letterbox ? 'letterbox' : 'longest_edge';
      const fix = letterbox ? 'set resize to WIDTHxHEIGHT, and no crop' : 'set resize to the shortest edge';
      const problem = `model '${config.name}' sets ${key}, which does not go with its other sizes`;
      return report.error('invalid-parameter', at(config, 'parameters', key), problem, fix);
    }
    const geometry = { resize: toResize({ size, shortestEdge, longestEdge, letterbox }), filter, crop, roundsCrop };
    const settings = { ...values, geometry, channelsLast, maxPixels, maxRequestPixels };
    return engine.runtimes.open('image', source, { types, settings });
  };
});

function toResize({ size, shortestEdge, longestEdge, letterbox }: Partial<ImageTransform>): native.ResizeMode {
  if (size) return letterbox ? { letterbox: size } : { exact: size };
  if (shortestEdge === undefined) return 'none';
  return longestEdge ? { boundedEdges: { shortest: shortestEdge, longest: longestEdge } } : { shortestEdge };
}

async function readTransform({ report }: BackendConfigureContext, file: string): Promise<ImageTransform | undefined> {
  try {
    return readPreprocessor(JSON.parse(await readText(file)));
  } catch (error) {
    if (codeOf(error) === 'UNSUPPORTED') {
      const fix =
        "remove the file and give the step's parameters in its config, or prepare the input in a Python model";
      return report.error('unknown-processor', { file }, messageOf(error), fix);
    }
    const fix = "correct the file, or remove it and give the step's parameters in its config";
    return report.error('invalid-config', { file }, messageOf(error), fix);
  }
}

function readOverrides(context: BackendConfigureContext): Partial<ImageTransform> {
  const { parameters } = context;
  const numbers = (text: string) => text.split(',').map((part) => (part.trim() ? Number(part) : Number.NaN));
  const sides = (text: string) => toSize(/^(\d+)x(\d+)$/.exec(text)?.slice(1).reverse().map(Number));
  const resize = parameters.read('resize', `WIDTHxHEIGHT, the shortest edge or none, up to ${MAX_EDGE}`, (text) => {
    const resized = { size: sides(text), shortestEdge: toSize(Number(text))?.width, longestEdge: undefined };
    return text === 'none' || resized.size || resized.shortestEdge ? resized : undefined;
  });
  const crop = parameters.read('crop', `WIDTHxHEIGHT, one number or none, up to ${MAX_EDGE}`, (text) => {
    const size = sides(text) ?? toSize(Number(text));
    return text === 'none' || size ? { crop: size } : undefined;
  });
  const channels = readChoice(context, 'channels', ['rgb', 'bgr']);
  const values = given({
    filter: readChoice(context, 'filter', [...FILTERS, 'linear']),
    longestEdge: readCount(context, 'longest_edge', MAX_EDGE),
    letterbox: parameters.boolean('letterbox'),
    scale: parameters.read('scale', 'a number above 0', (text) => positive(perChannel(Number(text)))?.[0]),
    mean: parameters.read('mean', 'one number or three', (text) => perChannel(numbers(text))),
    deviation: parameters.read('std', 'one number or three, above 0', (text) => positive(perChannel(numbers(text)))),
    blueFirst: channels && channels === 'bgr',
  });
  return { ...resize, ...crop, ...values };
}
