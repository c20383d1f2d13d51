/** Reads the user's samples: JSON requests, a folder of images, or a file of texts. */

import { mkdir, readdir, readFile, writeFile } from 'node:fs/promises';
import { dirname, join, sep } from 'node:path';
import { invalid, messageOf } from '../../base/errors.js';
import { kindOf, readText } from '../../base/files.js';
import { STEP_FILES } from '../../config/platforms.js';
import type { InferRequest, InputTensor } from '../../protocol/types.js';
import { createServer } from '../../server/create.js';
import { fitRequest } from '../bench/fit-request.js';
import { readInputFile } from '../bench/input-file.js';
import type { BenchModelInfo, ModelInputInfo } from '../bench/model.js';
import { fits, type InputShapeOptions } from '../bench/shapes.js';

/** One sample, which is read only if it is used. */
export interface SampleSource {
  /** Where it is, for errors. */
  place: string;
  /** Its right class, by name or number. */
  label?: string | undefined;
  load(): Promise<InferRequest>;
}

export interface SampleFileOptions extends InputShapeOptions {
  /** `imagenet`, or a preprocessor_config.json, for a model that takes pixels. */
  preprocess: string | undefined;
  work: string;
}

const IMAGE_FILE = /\.(jpe?g|png|webp)$/i;

/** Reads the samples of one `--input-data`. The caller must call `close` once it has loaded those that it wants. */
export async function readSampleFile(
  path: string,
  model: BenchModelInfo,
  options: SampleFileOptions,
): Promise<{ samples: SampleSource[]; close?: () => Promise<void> }> {
  if ((await kindOf(path)) === 'folder') return readImages(path, model, options);
  if ((await kindOf(path)) === 'missing')
    throw invalid(`--input-data takes a JSON file, a file of texts or a folder of images, but ${path} does not exist`);
  if (/\.(txt|tsv)$/i.test(path)) return { samples: await readTexts(path, model) };
  const requests = (await readInputFile(path)).flat();
  return {
    samples: requests.map(({ outputs: _, ...request }) => ({
      place: request.place,
      load: async () => fitRequest(model, request, options),
    })),
  };
}

/** A line is one text. For a model of two, a tab parts them. */
async function readTexts(file: string, model: BenchModelInfo): Promise<SampleSource[]> {
  const inputs = model.inputs.filter(({ datatype }) => datatype === 'BYTES');
  const required = model.inputs.filter(({ isOptional }) => !isOptional);
  if (inputs.length === 0 || inputs[0]?.name === 'image' || required.some((input) => !inputs.includes(input)))
    throw invalid(
      `model '${model.name}' takes no texts; give it requests as JSON, or optimize the pipeline that has its tokenizer`,
    );
  return (await readText(file)).split('\n').flatMap((line, index) => {
    if (!line.trim()) return [];
    const place = `${file}:${index + 1}`;
    const texts = inputs.length > 1 ? line.trimEnd().split('\t').map(unquote) : [line.trimEnd()];
    if (texts.length < required.length || texts.length > inputs.length)
      throw invalid(
        `${place} has ${texts.length} texts; write ${inputs.map(({ name }) => name).join(' and ')}, with a tab between them`,
      );
    const tensors = texts.map((text, at) => [inputs[at]?.name, oneElement(inputs[at], text)]);
    return { place, load: async () => ({ inputs: Object.fromEntries(tensors) }) };
  });
}

/** A spreadsheet saves some cells in quotes, and doubles those within. */
function unquote(cell: string): string {
  return cell.replace(/^"((?:[^"]|"")*)"$/, (_, text: string) => text.replaceAll('""', '"'));
}

/** The folder that an image is in, below `folder`, is its label. */
async function readImages(folder: string, model: BenchModelInfo, options: SampleFileOptions) {
  const paths = await readdir(folder, { recursive: true });
  const files = paths
    .filter((path) => IMAGE_FILE.test(path) && !path.split(sep).some((part) => /^(\.|__MACOSX$)/.test(part)))
    .sort();
  if (files.length === 0) throw invalid(`${folder} has no JPEG, PNG or WebP file`);
  const [input, another] = model.inputs.filter(({ isOptional }) => !isOptional);
  if (!input || another || input.name === 'text')
    throw invalid(`model '${model.name}' does not take one image; give it other samples`);
  const preprocessor = input.datatype === 'BYTES' ? undefined : await openPreprocessor(input, options);
  const toTensor = preprocessor?.run ?? (async (bytes: Uint8Array) => oneElement(input, bytes));
  const samples = files.map((path) => ({
    place: join(folder, path),
    label: dirname(path) === '.' ? undefined : path.split(sep).at(-2),
    load: async () => ({ inputs: { [input.name]: await toTensor(await readFile(join(folder, path))) } }),
  }));
  return { samples, close: preprocessor?.close };
}

/** Serves the image step, for a model that takes pixels. */
async function openPreprocessor(input: ModelInputInfo, { preprocess, work }: SampleFileOptions) {
  if (!preprocess || input.datatype !== 'FP32') {
    const problem = `input '${input.name}' takes ${input.datatype} [${input.shape}], and only you know how an image becomes that`;
    const fix =
      input.datatype === 'FP32'
        ? "pass --preprocess=imagenet, or the path of the model's preprocessor_config.json"
        : 'give it requests as JSON';
    throw invalid(`${problem}; ${fix}`);
  }
  if (preprocess !== 'imagenet' && (await kindOf(preprocess)) !== 'file')
    throw invalid(`--preprocess takes imagenet or a preprocessor_config.json, but there is no file ${preprocess}`);
  const isChannelsLast = input.shape.at(-1) === 3;
  const [height = -1, width = -1] = isChannelsLast ? input.shape.slice(-3, -1) : input.shape.slice(-2);
  const repository = join(work, 'preprocessor');
  await mkdir(join(repository, 'image/1'), { recursive: true });
  const settings =
    preprocess === 'imagenet' ? JSON.stringify(imageNetSettings(height, width)) : await readText(preprocess);
  await writeFile(join(repository, 'image/1', STEP_FILES.image), settings);
  const layout = `parameters { key: "layout" value { string_value: "${isChannelsLast ? 'hwc' : 'chw'}" } }`;
  await writeFile(join(repository, 'image/config.pbtxt'), layout);
  const server = await createServer({ modelRepository: repository }).catch((error) => {
    throw invalid(`--preprocess=${preprocess} cannot be followed: ${messageOf(error)}`);
  });
  const run = async (bytes: Uint8Array): Promise<InputTensor> => {
    const pixels = (await server.infer('image', { inputs: { image: bytes } })).outputs.pixel_values as InputTensor;
    const shape = pixels.shape.slice(-input.shape.length);
    if (fits(shape, input.shape)) return { ...pixels, shape };
    throw invalid(`--preprocess makes the shape [${shape}], but the model takes [${input.shape}]`);
  };
  return { run, close: () => server.close() };
}

/** The evaluation transform of torchvision's classifiers. */
function imageNetSettings(height: number, width: number): object {
  const crop_size = height > 0 && width > 0 ? { height, width } : { height: 224, width: 224 };
  const size = { shortest_edge: Math.round(Math.max(crop_size.height, crop_size.width) / 0.875) };
  return {
    image_processor_type: 'TimmWrapperImageProcessor',
    size,
    crop_size,
    resample: 2,
    image_mean: [0.485, 0.456, 0.406],
    image_std: [0.229, 0.224, 0.225],
  };
}

function oneElement(input: ModelInputInfo | undefined, element: string | Uint8Array): InputTensor {
  return { datatype: 'BYTES', data: [element], shape: input?.shape.map(() => 1) ?? [1] };
}
